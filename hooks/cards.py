"""From a model's advice to a card. https://cds-hooks.hl7.org/2.0/#card-attributes"""

import hashlib
import html
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import lru_cache
from itertools import starmap
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from fhir_mappings.order_codes import OrderCode
from fhir_mappings.outgoing import MODEL_SYSTEM, service_request
from hooks.feedback import REASON_SYSTEM, REASONS
from models.core.advice import SUMMARY_LIMIT, Advice
from models.core.assessment import Assessment, Indicator, Used
from models.core.chart import UNREADABLE, Draft, Reason, SetAside
from models.core.model import Model
from models.core.phrases import NOT_LOW_RISK, in_sentence
from models.core.text import in_order
from models.core.vocabulary import ORDERS, label

SET_ASIDE_SHOWN = 3
UNCHECKED_TOPIC = "unchecked"
_UNCHECKED_SOURCE = "Labcards"  # a model's own card adds its title


class CardCoding(Struct):
    system: str
    code: str
    display: str


class Source(Struct, omit_defaults=True):
    label: str
    topic: CardCoding
    url: str | None = None


class Action(Struct, omit_defaults=True):
    type: str
    description: str
    resource: dict[str, Any] | None = None
    resourceId: str | None = None


class Suggestion(Struct):
    label: str
    uuid: str
    actions: list[Action]


class CardLink(Struct):
    label: str
    url: str
    type: str


class Card(Struct, omit_defaults=True):
    uuid: str
    summary: str
    indicator: Indicator
    detail: str
    source: Source
    suggestions: list[Suggestion] | None = None
    selectionBehavior: str | None = None
    overrideReasons: list[CardCoding] | None = None
    links: list[CardLink] | None = None


OVERRIDE_REASONS = [CardCoding(REASON_SYSTEM, code, display) for code, display in REASONS.items()]

# What could start markup, HTML or a link that GitHub-flavoured Markdown makes by itself.
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&@]|:(?=//)|(?<=www)\.", re.IGNORECASE)
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}


@lru_cache(maxsize=8192)
def literal(text: str) -> str:
    """Markdown that shows `text` as it is, on one line."""
    return _MARKUP.sub(
        lambda match: _ENTITIES.get(match[0], "\\" + match[0]), " ".join(in_order(text).split())
    )


def derived_uuid(parent: str, name: str) -> str:
    """The same UUID wherever it is worked out, so that a card made twice is stored once."""
    digits = hashlib.blake2b(f"{parent}/{name}".encode(), digest_size=16).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"


def advice_card(
    uuid: str,
    model: Model,
    assessment: Assessment,
    advice: Advice,
    drafted: Set[str],
    encounter: str | None,
    order_codes: Mapping[str, OrderCode] = {},
) -> Card:
    about = model.definition.card
    removable = {draft.reference: draft for draft in advice.drafts if draft.reference}
    suggestions = [_removal(uuid, draft) for draft in removable.values()] + [
        _suggestion(uuid, order, assessment.patient, encounter, about.title, _code(order, model, order_codes))
        for order in advice.orders
        if order not in drafted
    ]
    return Card(
        uuid=uuid,
        summary=advice.summary,
        indicator=advice.indicator,
        detail="\n\n".join(_detail(model, assessment, advice, drafted)),
        source=Source(
            f"Labcards: {about.title}",
            CardCoding(MODEL_SYSTEM, model.id, about.title),
            about.source_url or None,
        ),
        suggestions=suggestions or None,
        selectionBehavior="any" if suggestions else None,  # the only behaviour that Epic takes
        overrideReasons=OVERRIDE_REASONS,
    )


def unchecked_card(uuid: str, unchecked: Sequence[tuple[Model, Assessment]]) -> Card:
    """One card for all the models that could not say whether this patient is at risk."""
    unchecked = sorted(unchecked, key=lambda pair: pair[0].id)
    titles = [model.definition.card.title for model, _ in unchecked]
    summary = f"Could not check: {'; '.join(titles)}. Review the results yourself."
    if len(summary) > SUMMARY_LIMIT:
        summary = f"Could not complete {len(titles)} laboratory checks. Review the results yourself."
    lines = []
    for title, (_, assessment) in zip(titles, unchecked, strict=True):
        cause = f"could not fetch or read {_labels(assessment.unchecked)}"
        lines.append(
            f"- **{literal(title)}:** {cause if assessment.unchecked else literal(assessment.reason)}"
        )
    set_aside = list(dict.fromkeys(item for _, assessment in unchecked for item in assessment.set_aside))
    detail = [NOT_LOW_RISK, "\n".join(lines), *_set_aside(set_aside)]
    topic = CardCoding(MODEL_SYSTEM, UNCHECKED_TOPIC, "Could not check")
    if len(unchecked) == 1:
        topic = CardCoding(MODEL_SYSTEM, unchecked[0][0].id, titles[0])
    return Card(uuid, summary, "info", "\n\n".join(detail), Source(_UNCHECKED_SOURCE, topic))


class _Heading(Struct):
    indicator: str
    source: Source


_decode_headings = Decoder(dict[str, list[_Heading]]).decode


def levels_in(response: bytes) -> list[tuple[str, str]]:
    """The topic of each card in a hook's response, with its indicator or else "unchecked"."""
    return [
        (it.source.topic.code, "unchecked" if it.source.label == _UNCHECKED_SOURCE else it.indicator)
        for it in _decode_headings(response)["cards"]
    ]


def points_of(card: Card) -> tuple[str, ...]:
    """The points of a card that was sent, as plain text again."""
    return tuple(html.unescape(re.sub(r"\\(.)", r"\1", it)) for it in re.findall(r"(?m)^- (.*)", card.detail))


def _removal(card: str, draft: Draft) -> Suggestion:
    drug = draft.text or ORDERS[draft.order]
    action = Action("delete", f"Remove the draft order for {drug}", resourceId=draft.reference)
    return Suggestion(f"Remove {drug}", derived_uuid(card, draft.reference), [action])


def _code(order: str, model: Model, order_codes: Mapping[str, OrderCode]) -> OrderCode | None:
    own = model.site.orders.get(order)
    return OrderCode(own.system, own.code) if own else order_codes.get(order)


def _suggestion(
    card: str, order: str, patient: str, encounter: str | None, reason: str, own: OrderCode | None
) -> Suggestion:
    request = service_request(order, patient, encounter, reason, own)
    action = Action("create", f"Draft an order for {ORDERS[order]}", request)
    return Suggestion(f"Order {ORDERS[order]}", derived_uuid(card, order), [action])


def _detail(model: Model, assessment: Assessment, advice: Advice, drafted: Set[str]) -> Iterable[str]:
    points = [f"- {literal(point)}" for point in advice.points]
    if assessment.unchecked:
        points.insert(
            0,
            f"- **Could not fetch or read:** {_labels(assessment.unchecked)}. "
            "Something newer or worse may be missing.",
        )
    if points:
        yield "\n".join(points)
    if already := [ORDERS[order] for order in advice.orders if order in drafted]:
        yield f"**Already in your orders:** {', '.join(already)}."
    if advice.pending:
        yield f"**Already ordered:** {', '.join(ORDERS[order] for order in advice.pending)}."
    if advice.drivers:
        yield "\n".join(
            ["| Based on | Value | Date |\n|---|---|---|", *starmap(_row, advice.drivers.items())]
        )
    if by_hand := [
        f"{in_sentence(name)}, {it.show()} ({it.entered_by})"
        for name, it in assessment.inputs.items()
        if it.entered_by and name not in advice.drivers
    ]:
        yield f"**Entered by hand:** {literal('; '.join(by_hand))}."
    about = model.definition.card
    if (assessment.scores or assessment.ranges) and (scores := model.score_line(assessment)):
        yield f"**Score:** {literal(scores)}. *{literal(about.trust)}*"
    if assessment.possible and (
        missing := [it for it in assessment.missing if it not in assessment.unchecked]
    ):
        yield f"**Missing for the score:** {_labels(missing)}."
    yield from _set_aside(assessment.set_aside)
    yield f"Source: {literal(advice.source)}"


def _row(name: str, used: Used) -> str:
    by_hand = f" (entered by hand, {literal(used.entered_by)})" if used.entered_by else ""
    limit = f" ({literal(used.limit)})" if used.limit else ""
    return f"| {literal(label(name))} | {literal(used.show())}{by_hand}{limit} | {literal(used.date)} |"


def _labels(names: Iterable[str]) -> str:
    return literal(", ".join(map(in_sentence, names)))


def _set_aside(items: Sequence[SetAside]) -> Iterable[str]:
    if not (items := [item for item in items if item.reason is not Reason.RESOLVED]):
        return
    # What could not be read comes first: it may hide a real result.
    ranked = sorted(items, key=lambda item: (item.reason not in UNREADABLE, -(item.time or 0)))
    phrases = [
        literal(f"{label(item.name) or 'A record'}{item.date and ' of ' + item.date} ({item.detail[:120]})")
        for item in ranked[:SET_ASIDE_SHOWN]
    ]
    if len(ranked) > SET_ASIDE_SHOWN:
        phrases.append(f"and {len(ranked) - SET_ASIDE_SHOWN} more")
    yield f"**Set aside:** {'; '.join(phrases)}."
