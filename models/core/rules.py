"""A model's advice, as an ordered table of rules that a clinical committee can read.

Each rule is a row of a TOML file and a function of the same name in the module beside it. The
function says whether the rule holds; all else is in the row.
"""

import hashlib
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from models.core.assessment import URGENCY, Assessment, Concern, Fired, Indicator, Used
from models.core.chart import Chart, Draft, Finding, Result
from models.core.context import pending
from models.core.definition import Grade
from models.core.phrases import listed
from models.core.shapes import Strict
from models.core.vocabulary import ORDERS

P = TypeVar("P")
Urgency = Indicator | Literal["note"]
Evidence = Mapping[str, Result | Finding | Used | None]


class Rule(Strict, frozen=True):
    """Words may name, in braces, a word of the rule's `Match` or an attribute of its `Case`."""

    id: str
    when: str  # the condition in words. It may name a limit, or a parameter as {p.name}.
    urgency: Urgency  # a note raises no card, and adds a line to one
    grade: Grade
    source: str
    summary: str = ""  # the headline, where it leads the card
    points: tuple[str, ...] = ()  # below that headline
    mention: str = ""  # its line where another rule leads; by default, the summary
    orders: tuple[str, ...] = ()
    limits: Mapping[str, float] = MappingProxyType({})  # passed to the condition by name
    group: str = ""  # only the first rule of a group to hold fires
    unless: tuple[str, ...] = ()  # rules or groups above it that stop it
    signing: tuple[str, ...] = ()  # it holds only while one of these drugs is being signed
    measure: str = ""  # what `Match.level` is, with its unit
    worse_by: float = 0  # the change in that which brings the card back
    normal: float = 0  # where a measure runs far above 50, the level from which to rank patients
    shared: bool = False  # another model has the same rule, and only one card says it
    # Where a site has changed it:
    shipped_urgency: Urgency | None = None
    off: bool = False
    only_orders: bool = False  # its condition adds none


class Match:
    """A condition that holds, with what it rests on."""

    def __init__(
        self,
        evidence: Evidence,
        level: float = 0,
        series: Iterable[tuple[float, float]] = (),
        began: float = 0,
        orders: Sequence[str] = (),
        **words: object,
    ) -> None:
        """`series` has the time and level of earlier results, and `began` is when this episode did."""
        self.evidence = {name: item for name, item in evidence.items() if item is not None}
        self.time = max((getattr(it, "time", 0) or 0 for it in self.evidence.values()), default=0)
        self.level, self.series, self.began, self.orders, self.words = level, series, began, orders, words


def on_record(name: str, finding: Finding | None) -> Match | None:
    """A condition that is only that a finding is there. Its word `on` gives the date, if there is one."""
    return Match({name: finding}, on=finding.date and f" on {finding.date}") if finding else None


class Case(Generic[P]):
    """What conditions read. A model's subclass adds what several of them share."""

    def __init__(self, chart: Chart, assessment: Assessment, p: P) -> None:
        self.chart, self.assessment, self.p = chart, assessment, p
        self.done: set[str] = set()  # orders not to suggest, because they are done or unfit
        self.drafts = chart.drafts  # those that a rule may warn against
        self.limits: dict[str, str] = {}  # for some results, the limit of normal that was used


Condition = Callable[..., Match | Literal[False] | None]


class RuleTable:
    def __init__(self, rules: Iterable[tuple[Rule, Condition]]) -> None:
        self.rows = list(rules)
        self.rules = {rule.id: rule for rule, _ in self.rows}
        self._bound = [(rule, partial(condition, **rule.limits)) for rule, condition in self.rows]
        self.shared = frozenset(it.id for it in self.rules.values() if it.shared and it.urgency != "note")
        self._is_reranked = any(it.shipped_urgency not in (None, it.urgency) for it in self.rules.values())
        plain = msgspec.to_builtins(self.rules, enc_hook=dict)
        self.digest = hashlib.sha256(msgspec.json.encode(plain)).hexdigest()[:8]

    def run(self, case: Case[Any]) -> list[Fired]:
        fired: list[Fired] = []
        taken: set[str] = set()
        signed = {it.order for it in case.drafts}
        for rule, condition in self._bound:
            if rule.group in taken or (rule.unless and not taken.isdisjoint(rule.unless)):
                continue
            if not (rule.signing and signed.isdisjoint(rule.signing)) and (match := condition(case)):
                drafts = tuple(it for it in case.drafts if it.order in rule.signing)
                taken |= {rule.id, rule.group or rule.id}
                fired.append(_fire(rule, match, case, drafts))
        return self._in_shipped_order(fired) if self._is_reranked else fired

    def _in_shipped_order(self, fired: list[Fired]) -> list[Fired]:
        """A graver finding is never less urgent than a milder one beside it, whose words would then lead."""
        concerns = [it.concern for it in fired if it.concern]
        gravity = {it.id: URGENCY.get(it.shipped_urgency or it.urgency, 0) for it in self.rules.values()}

        def raised(concern: Concern) -> Concern:
            milder = [it.urgency for it in concerns if gravity[it.rule] < gravity[concern.rule]]
            return replace(concern, urgency=max([concern.urgency, *milder], key=URGENCY.__getitem__))

        return [replace(it, concern=raised(it.concern)) if it.concern else it for it in fired]


@cache
def rules_of(*modules: ModuleType) -> RuleTable:
    """The rows beside each module of conditions, in turn."""
    rows = []
    for module in modules:
        table = tomllib.loads(Path(module.__file__ or "").with_suffix(".toml").read_text("utf-8"))
        for id, fields in table.items():
            rows.append((msgspec.convert(fields | {"id": id}, Rule), getattr(module, id.replace("-", "_"))))
    return RuleTable(rows)


class _Words(dict[str, object]):
    def __init__(self, words: Mapping[str, object], case: Case[Any]) -> None:
        super().__init__(words)
        self._case = case

    def __missing__(self, name: str) -> object:
        return getattr(self._case, name)

    def fill(self, text: str) -> str:
        return text.format_map(self)


def _fire(rule: Rule, match: Match, case: Case[Any], drafts: tuple[Draft, ...]) -> Fired:
    words = _Words({**rule.limits, **match.words}, case)
    names = tuple(dict.fromkeys(draft.text or ORDERS[draft.order] for draft in drafts))
    if names:
        words["drug"] = names[0] if len(listed(names)) > 45 else listed(names)
    evidence = {name: Used.of(name, item) for name, item in match.evidence.items()}
    for name in evidence.keys() & case.limits:
        evidence[name] = replace(evidence[name], limit=case.limits[name])
    was = rule.shipped_urgency
    muted = was if was != "note" and rule.urgency == "note" else None
    if rule.off:
        line = f"Turned off at this site, but true of this patient: {words.fill(rule.summary)}"
        return Fired(rule.id, rule.source, line if muted else "", by_site=True, muted=muted)
    # A result that could not be read wants reading, not repeating.
    unread = {item.name for item in case.assessment.set_aside if item.name in case.assessment.unchecked}
    orders = dict.fromkeys(rule.orders if rule.only_orders else (*rule.orders, *match.orders))
    wanted = [it for it in orders if it not in case.done and it not in unread]
    on_its_way = tuple(it for it in wanted if pending(case.chart, it))
    concern = None
    if rule.urgency != "note":
        better = (
            time for time, level in match.series if round((match.level - level) / rule.worse_by, 6) >= 1
        )
        better_at = max([match.began, *(better if rule.worse_by else ())])
        concern = Concern(
            rule.id,
            rule.urgency,
            tuple(sorted({f"{it.source} {it.date} {it.show()}" for it in evidence.values() if it.source})),
            rule.group,
            max(match.time, better_at),
            match.level,
            rule.worse_by,
            better_at,
            names,
            rule.normal,
        )
    return Fired(
        rule.id,
        rule.source,
        words.fill(rule.mention or rule.summary),
        words.fill(rule.summary),
        tuple(filter(None, map(words.fill, rule.points))),
        concern,
        evidence,
        tuple(it for it in wanted if it not in on_its_way),
        on_its_way,
        drafts,
        by_site=was is not None,
        muted=muted,
    )
