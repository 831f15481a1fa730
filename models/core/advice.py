"""From the rules that fired to the words of one card."""

from itertools import islice

from msgspec import Struct

from models.core.assessment import URGENCY, Assessment, Concern, Indicator, Used
from models.core.chart import UNREADABLE, Draft
from models.core.phrases import could_not_check

SUMMARY_LIMIT = 139
MOST_POINTS = 4
MOST_DRIVERS = 6
UNCHECKED = "unchecked"


class Advice(Struct, frozen=True):
    """All of it is plain text."""

    summary: str  # the finding and the next step
    indicator: Indicator  # warning and critical are serious: they speak whatever is being ordered
    concerns: tuple[Concern, ...]  # the leading one first
    points: tuple[str, ...] = ()
    drivers: dict[str, Used] = {}  # the values to show, most important first
    orders: tuple[str, ...] = ()  # names from orders.csv; none that is done, on its way or unfit
    pending: tuple[str, ...] = ()
    drafts: tuple[Draft, ...] = ()  # to offer to remove
    source: str = ""

    @property
    def severity(self) -> int:
        """From 0 to 99, by the worst measure. Or MELD 40 would sink below 35 when a kidney injury leads."""
        return max(it.severity for it in self.concerns if it.worse_by or it is self.concerns[0])


def advise(assessment: Assessment) -> Advice | None:
    """The most urgent rule leads, and of equals the first. None where only notes fired."""
    if not assessment.rules:
        return None
    fired = [it for it in assessment.rules if not it.said_by]
    fired.sort(key=lambda it: -URGENCY[it.concern.urgency] if it.concern else 0)
    if not (concerns := tuple(it.concern for it in fired if it.concern)):
        return None
    lead, others = fired[0], [it for it in fired[1:] if it.mention]
    # Every concern is said, since answering the card answers each. Notes have what room is left,
    # and the one that says what could not be fetched, which has no source, goes first.
    # What the site has muted is said only where this card would otherwise make light of it.
    graver = [it for it in others if it.muted and URGENCY[it.muted] > URGENCY[concerns[0].urgency]]
    points = [*(it.mention for it in graver), *lead.points, *(it.mention for it in others if it.concern)]
    notes = [it for it in others if not it.concern and it not in graver and (it.summary or not it.muted)]
    notes.sort(key=lambda it: bool(it.source))
    points += [it.mention for it in notes[: max(MOST_POINTS - len(points), 1)]]
    drivers: dict[str, Used] = {}
    for it in fired:
        drivers |= {name: used for name, used in it.evidence.items() if name not in drivers}
    is_partly_changed = not lead.by_site and any(
        it.by_site and (it.concern or it.mention in points) for it in fired
    )
    return Advice(
        lead.summary if len(lead.summary) <= SUMMARY_LIMIT else lead.summary[: SUMMARY_LIMIT - 1] + "…",
        concerns[0].urgency,
        concerns,
        tuple(points),
        dict(islice(drivers.items(), MOST_DRIVERS)),
        tuple(dict.fromkeys(order for it in fired for order in it.orders)),
        tuple(dict.fromkeys(order for it in fired for order in it.pending)),
        tuple(dict.fromkeys(draft for it in fired for draft in it.drafts)),
        lead.source + (". Partly changed by this site" if is_partly_changed else ""),
    )


def unchecked_advice(*assessments: Assessment) -> Advice:
    """In place of silence, which would look like "no risk"."""
    names = sorted({name for it in assessments for name in it.unchecked})
    unread = {
        item.source
        for it in assessments
        for item in it.set_aside
        if item.reason in UNREADABLE and item.name in ("", *names)
    }
    return Advice(could_not_check(names), "info", (Concern(UNCHECKED, "info", (*names, *sorted(unread))),))
