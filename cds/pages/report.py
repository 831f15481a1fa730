"""One assessment as a page shows it: the answer, its picture, and what it rests on."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from cds.pages.unused import Unused
from cds.pages.wording import result_name
from models.core.advice import advise
from models.core.assessment import TIERS, Assessment, Used
from models.core.chart import UNREADABLE
from models.core.explainer import Conclusion, Total
from models.core.model import Model
from models.core.phrases import NOT_LOW_RISK, could_not_check, in_sentence, listed
from models.core.vocabulary import ORDERS, label

TRIED = "entered/tried"  # the source of a value that is only being tried


class Verdict:
    """The answer in a few words."""

    def __init__(self, model: Model, assessment: Assessment) -> None:
        self.model, self.assessment, self.card = model, assessment, model.definition.card
        self.advice = advice = advise(assessment)
        self.level: str = advice.indicator if advice else "unchecked" if assessment.unchecked else "none"
        self.headline, self._settled = (
            Conclusion(advice.summary) if advice else _conclusion(model, assessment)
        )
        self.result = self._settled or _result(assessment)
        self.unchecked = could_not_check(assessment.unchecked) if assessment.unchecked else ""
        if advice and self.unchecked:
            self.unchecked = self.unchecked.replace(NOT_LOW_RISK, "Something newer or worse may be missing.")
        self.unread = [
            it for it in assessment.set_aside if it.reason in UNREADABLE and it.name in assessment.unchecked
        ]


def _result(assessment: Assessment) -> str:
    possible = assessment.possible
    if assessment.result:
        return result_name(assessment.result)
    if not possible:
        return "Could not check" if assessment.unchecked else result_name(assessment.status)
    if possible[0] in TIERS:
        return f"Not settled: {possible[0]} {'or' if len(possible) == 2 else 'to'} {possible[-1]}"
    return f"Not settled: group {', '.join(possible[:-1])} or {possible[-1]}"


def _conclusion(model: Model, assessment: Assessment) -> Conclusion:
    if muted := next((it for it in assessment.rules if it.muted and it.mention), None):
        return Conclusion(muted.mention)
    if said := next((it for it in assessment.rules if it.said_by), None):
        return Conclusion(said.summary)
    if assessment.unchecked:
        return Conclusion("The model could not give its answer.")
    return model.explain.conclusion(assessment)


class FiredRule(Struct):
    id: str
    level: str  # an indicator, or "none" for a note
    says: str
    when: str
    grade: str
    source: str


class Row(Struct):
    label: str
    used: Used | None  # None for a term that stands for no one result
    contribution: float | None
    bar: tuple[float, float] = (0, 0)  # its start and width, of 100

    @property
    def tried(self) -> bool:
        return self.used is not None and self.used.source == TRIED


class Report(Verdict):
    def __init__(
        self, model: Model, assessment: Assessment, unused: Sequence[tuple[str, Unused]] = ()
    ) -> None:
        """`unused` has each value with its title."""
        super().__init__(model, assessment)
        known, explain = assessment.scores | assessment.ranges, model.explain
        self.scores = [
            (it.label, *explain.score(assessment, key)) for key, it in model.scores.items() if key in known
        ]
        notes = (it.mention for it in assessment.rules if it.mention not in ("", self.headline))
        self.points = self.advice.points if self.advice else tuple(notes)
        self.passed_over = [(title, it) for title, it in unused if it.why]
        self.idle = [(title, it) for title, it in unused if not it.why]
        self.rules = _fired(model, assessment)
        self.constant, self.sum_label = explain.total(assessment) if assessment.contributions else Total()
        self.sum = self.constant + sum(assessment.contributions.values())
        self.orders = (
            listed([ORDERS[name] for name in self.advice.orders])
            if self.advice and self.advice.orders
            else ""
        )
        self.figures = model.figures(assessment) if known else []
        self.rows = _rows(assessment)
        self.meaning = f"A contribution is {model.contribution}." if assessment.contributions else ""
        self.missing = _names([name for name in assessment.missing if name not in assessment.unchecked])
        self.next_test = "" if self._settled else _next_test(assessment)
        self.set_aside = sorted(
            assessment.set_aside, key=lambda item: (item.reason not in UNREADABLE, -(item.time or 0))
        )


def _fired(model: Model, assessment: Assessment) -> list[FiredRule]:
    """A stored card may be older than the table, and then has only its own words and source."""
    rows = []
    for it in assessment.rules:
        if it.source:
            rule = model.rules.rules.get(it.rule) if assessment.rule_set == model.rules.digest else None
            when, grade = (model.explain.filled(rule, rule.when), rule.grade) if rule else ("", "")
            level = it.concern.urgency if it.concern else "none"
            rows.append(FiredRule(it.rule, level, it.mention, when, grade, it.source))
    return rows


def _next_test(assessment: Assessment) -> str:
    if not (name := assessment.next_test):
        return ""
    used = assessment.inputs.get(name)
    return ("" if not used else "an exact " if used.comparator else "a later ") + in_sentence(name).partition(
        " ("
    )[0]


def _names(names: list[str]) -> str:
    return listed([in_sentence(name) for name in names]) if names else ""


def _rows(assessment: Assessment) -> list[Row]:
    """In the model's own order, so that rows stay put while values are tried."""
    parts = assessment.contributions
    low, high = min([0, *parts.values()]), max([0, *parts.values()])
    scale = 100 / ((high - low) or 1)
    rows = []
    evidence = {name: used for fired in assessment.rules for name, used in fired.evidence.items()}
    # Only evidence knows the limit that a result was held against.
    inputs = assessment.inputs | {
        name: used
        for name, used in evidence.items()
        if assessment.inputs.get(name, used) in (used, replace(used, limit=""))
    }
    for name in dict.fromkeys((*inputs, *parts)):
        part = parts.get(name)
        bar = ((min(part, 0) - low) * scale, abs(part) * scale) if part else (0, 0)
        rows.append(Row(label(name), inputs.get(name), part, bar))
    return rows
