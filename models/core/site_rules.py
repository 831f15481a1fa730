"""A site's changes to a model's rules, and its own orders. They are stored as two of its parameters."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from string import Formatter
from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import replace

from models.core.advice import SUMMARY_LIMIT
from models.core.errors import LabcardsError
from models.core.rules import Rule, RuleTable, Urgency
from models.core.shapes import Strict
from models.core.text import plain
from models.core.vocabulary import ORDERED, ORDERS, SHIPPED, did_you_mean

Line = Annotated[str, Meta(pattern=r"\S", max_length=400)]
Token = Annotated[str, Meta(pattern=r"^\S+( \S+)*\Z", max_length=200)]


class RuleChange(Strict, frozen=True):
    """What is left out stays as it was."""

    summary: Line | None = None
    points: Annotated[tuple[Line, ...], Meta(max_length=6)] | None = None
    mention: Line | None = None
    urgency: Urgency | None = None
    orders: Annotated[tuple[str, ...], Meta(max_length=10)] | None = None
    limits: dict[str, float] = field(default_factory=dict)
    off: bool = False


class OwnOrder(Strict, frozen=True):
    system: Annotated[str, Meta(pattern=r"^\S+:\S+\Z", max_length=200)]
    code: Token


class SiteRules(Strict, frozen=True):
    rules: dict[str, RuleChange] = field(default_factory=dict)
    # By the words that a card has for each, so that no two versions can disagree on those.
    orders: dict[Token, OwnOrder] = field(default_factory=dict)

    def applied_to(self, table: RuleTable, source: str, words: Collection[str]) -> RuleTable:
        """A stored version may name a rule that a later release lacks, and must still open."""
        ORDERS.update({name: name for name in self.orders.keys() - ORDERS.keys()})
        if not self.rules:
            return table
        return RuleTable(
            (_changed(rule, self.rules[rule.id], source, words) if rule.id in self.rules else rule, condition)
            for rule, condition in table.rows
        )

    def check(self, shipped: RuleTable, words: Collection[str]) -> None:
        """`words` are the placeholders that every rule of this model can fill."""
        for name in self.orders:
            if name in SHIPPED or len(name) > 60 or not name.isprintable():
                raise LabcardsError(f"orders: {name!r} needs a name of its own, of up to 60 characters.")
        for id, change in self.rules.items():
            if id not in shipped.rules:
                hint = did_you_mean(id, shipped.rules) or f" There are: {', '.join(shipped.rules)}."
                raise LabcardsError(f"there is no rule {id!r}.{hint}")
            try:
                self._check(shipped.rules[id], change, words)
            except ValueError as error:
                raise LabcardsError(f"rules.{id}: {error}") from None

    def _check(self, rule: Rule, change: RuleChange, words: Collection[str]) -> None:
        if change.off and change != RuleChange(off=True):
            raise ValueError("a rule that is off takes no other change.")
        raises_card = (change.urgency or rule.urgency) != "note"
        if raises_card and not (change.summary or rule.summary):
            raise ValueError("a note needs a summary to raise a card.")
        if not raises_card and (change.summary or change.points):
            raise ValueError("a note has no summary or points. Give its line as `mention`.")
        for text in (change.summary or "", change.mention or "", *(change.points or ())):
            check_placeholders(text, {*placeholders(rule), *words})
        if sum(len(text) for text, *_ in Formatter().parse(change.summary or "")) > SUMMARY_LIMIT:
            raise ValueError(f"a summary may have {SUMMARY_LIMIT} characters.")
        known = {*ORDERED, *self.orders} - {"ivig"}  # a card suggests no drug
        for name in change.orders or ():
            if name not in known:
                hint = did_you_mean(name, known) or " Define your own under [orders]."
                raise ValueError(f"{name!r} is not an order that a card can suggest.{hint}")


def _fields(text: str) -> Iterator[tuple[str, str]]:
    """Each placeholder's name, and all that stands between its braces."""
    for _, name, spec, conversion in Formatter().parse(text):
        if name is not None:
            yield name, name + f"!{conversion}" * bool(conversion) + f":{spec}" * bool(spec)


def placeholders(rule: Rule) -> dict[str, str]:
    """Those that a rule is known to fill, each as the rule writes it."""
    texts = (rule.when, rule.summary, rule.mention, *rule.points)
    drug = {"drug": "drug"} if rule.signing else {}
    return drug | dict(it for text in texts for it in _fields(text))


def check_placeholders(text: str, known: Collection[str]) -> None:
    try:
        unknown = [it for name, it in _fields(text) if name not in known or it not in (name, f"{name}:g")]
    except ValueError:
        raise ValueError(f"{text!r} has a brace with no partner. Write {{{{ or }}}} to show one.") from None
    if unknown:
        offered = ", ".join(f"{{{name}}}" for name in sorted(known)) or "none"
        raise ValueError(f"{{{unknown[0]}}} is not a placeholder here. There are: {offered}.")


def rewritten(text: str, fields: Mapping[str, str]) -> str:
    """With each known placeholder in the format that its value needs. Any other stays as plain text."""
    try:
        parts = list(Formatter().parse(plain(text)))
    except ValueError:
        parts = [(plain(text), None, None, None)]
    return "".join(
        _escaped(literal)
        + ("" if name is None else f"{{{fields[name]}}}" if name in fields else _escaped(f"{{{name}}}"))
        for literal, name, *_ in parts
    )


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _changed(rule: Rule, change: RuleChange, source: str, shared_words: Collection[str]) -> Rule:
    words = partial(rewritten, fields={name: name for name in shared_words} | placeholders(rule))
    # The shipped mention must not stand in for words that the site has replaced.
    mention = change.mention or ("" if change.summary else None)
    return replace(
        rule,
        summary=rule.summary if change.summary is None else words(change.summary),
        points=rule.points if change.points is None else tuple(map(words, change.points)),
        mention=rule.mention if mention is None else words(mention),
        urgency="note" if change.off else change.urgency or rule.urgency,
        orders=() if change.off else rule.orders if change.orders is None else change.orders,
        limits={name: change.limits.get(name, value) for name, value in rule.limits.items()},
        grade="assumed",
        source=f"{source.rstrip('.')}. Changed from: {rule.source}",
        shipped_urgency=rule.urgency,
        off=change.off,
        only_orders=change.orders is not None,
    )
