"""Model cards as Markdown. `python -m models.describe > docs/models.md` rewrites the page."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import inf

from models.catalogue import shipped
from models.core.chart import DAY
from models.core.model import Model
from models.core.rules import Rule
from models.core.thresholds import BY_NAME, measures_of, units_in
from models.core.vocabulary import ANALYTES, ORDERS

_INTRODUCTION = """\
# The models

None of these models is clinically validated for use at your site, and no clinician has reviewed them.
Their cards advise; they never rule a disease out. [Validation](validation.md) has what was measured.

A **gate** input decides whether a model applies, a **score** input moves its result, and **context** adds
to the advice. An input with no unit is a finding: yes or no. A missing input is scored over the `usual` range
of that model's patients, or else over all that is possible. A finding that is not recorded is unknown,
unless a parameter says otherwise.

Advice is a table of **rules**, tried from the top. The most urgent rule that holds leads the card, and of
equals the first. The others each add a line. A **note** raises no card. Of one **group**, only the first to
hold fires. A value that is worse by the amount under **News** brings the card back. Words in braces are
filled in from the chart. Most guidelines were read in excerpts or secondary copies. A site can
[change a rule or a threshold](own-model.md#change-a-shipped-model).

| Grade | The parameter or rule is |
|---|---|
| published | as its source gives it |
| reconstructed | worked out for Labcards from what the source does give; it is not the authors' figure |
| fitted here | estimated from data by a script in this project |
| assumed | a choice, which a site should review |

`cds models show MODEL` prints one of these cards, and `python -m models.describe` prints this page."""

_ROLES = ("gate", "score", "context")
_LONGEST_VALUE = 600  # characters: a tree ensemble's nodes are not for reading


def describe(model: Model, level: int = 2) -> str:
    """One model's card, with its title as a heading of that level."""
    return "\n\n".join(_blocks(model, "#" * level)) + "\n"


def page(models: Iterable[Model]) -> str:
    return "\n".join([_INTRODUCTION + "\n", *map(describe, models)])


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        return "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def _blocks(model: Model, heading: str) -> Iterator[str]:
    card = model.definition.card
    yield f"{heading} {card.title} (`{model.id}`)"
    yield card.use
    orders = sorted((ORDERS[order] for order in model.relevant_orders), key=str.lower)
    facts = {
        "Population": card.population,
        "Method": card.method,
        "Validation": card.validation,
        "Demographics used": ", ".join(card.demographics) or "none",
        "Relevant orders": ", ".join(orders) or "none",
        "Version": f"`{model.version}`",
    }
    yield "\n".join(f"- **{name}:** {text}" for name, text in facts.items())
    yield f"{heading}# Rules"
    yield table(
        ("Rule", "When", "Urgency", "Says", "Offers", "News", "Grade and source"),
        (_rule_row(rule, model) for rule in model.rules.rules.values()),
    )
    yield f"{heading}# Limits"
    yield "\n".join(f"- {limit}" for limit in card.limits)
    yield f"{heading}# Inputs"
    yield table(("Role", "Looks back", "Inputs"), _input_rows(model))
    yield f"{heading}# Parameters"
    yield table(
        ("Parameter", "Value", "Unit", "Grade", "Meaning and source"),
        (
            (f"`{name}`", _abridged(parameter.value), _units(model, name), parameter.grade, parameter.source)
            for name, parameter in model.graded.items()
        ),
    )
    yield f"{heading}# Sources"
    sources = [*(card.references or [card.source]), *([f"<{card.source_url}>"] if card.source_url else [])]
    yield "\n".join(f"- {source}" for source in sources)


def _units(model: Model, name: str) -> str:
    measures = measures_of(model.base_kind or model.definition.kind)
    value = model.graded[name].value
    if measures.get(name) == BY_NAME:
        return "each input's"
    units = dict(units_in(value, measures, (name,)))
    is_one = len({*units.values()}) == 1 and (not isinstance(value, dict) or len(units) >= len(value))
    return min(units.values()) if is_one else "; ".join(f"{key} {unit}" for key, unit in units.items())


def _rule_row(rule: Rule, model: Model) -> tuple[str, ...]:
    fill = partial(model.explain.filled, rule)
    when = (
        fill(rule.when) + "." + f" Not with {', '.join(f'`{it}`' for it in rule.unless)}." * bool(rule.unless)
    )
    says = [f"**{rule.summary}**", *rule.points] if rule.summary else [rule.mention]
    offers = ["to remove the draft"] * bool(rule.signing) + [ORDERS[order] for order in rule.orders]
    return (
        f"`{rule.id}`" + f" (group `{rule.group}`)" * bool(rule.group),
        when,
        "off" if rule.off else rule.urgency,
        fill(" ".join(says)),
        ", ".join(offers),
        f"{rule.worse_by:+g} {rule.measure}" * bool(rule.worse_by),
        f"{rule.grade}: {rule.source}",
    )


def _input_rows(model: Model) -> Iterator[tuple[str, ...]]:
    alike = defaultdict(list)
    for name, seconds in model.windows.items():
        role = min(_ROLES.index(it.role) for it in model.all_inputs if it.name == name)
        unit = f" ({ANALYTES[name].unit or 'a number'})" if name in ANALYTES else ""
        alike[role, seconds].append(f"`{name}`{unit}")
    for (role, seconds), names in sorted(alike.items()):
        yield _ROLES[role], "any time" if seconds == inf else f"{seconds / DAY:.0f} days", ", ".join(names)


def _abridged(value: object) -> str:
    text = _value(value, nested=False)
    return text if len(text) <= _LONGEST_VALUE else "too long to show; see the model's file"


def _value(value: object, nested: bool = True) -> str:
    if isinstance(value, dict):
        text = "; ".join(f"{name} {_value(item)}" for name, item in value.items())
    elif isinstance(value, list | tuple):
        text = ", ".join(map(_value, value))
    elif isinstance(value, bool):
        return "yes" if value else "no"
    else:
        return f"{value:.8g}" if isinstance(value, float) else str(value)
    return f"({text})" if nested else text


if __name__ == "__main__":
    print(page(shipped().values()), end="")
