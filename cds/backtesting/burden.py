"""How many cards there would have been, and a sample of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from heapq import nsmallest
from itertools import chain, zip_longest
from zlib import crc32

from msgspec import Struct, field

from cds.backtesting.replay import ShownCard
from models.core.advice import UNCHECKED
from models.core.assessment import URGENCY


class Burden(Struct):
    """Every rate is over all the patient-days of the replay, so that the parts add up to the whole."""

    patient_days: int = 0
    cards: int = 0
    repeats: int = 0  # cards with no news for the clinician
    again: int = 0  # cards whose rule had led one on that patient before
    could_not_check: int = 0  # cards that say only that
    patients_with_cards: int = 0
    cards_per_week: float | None = None
    cards_per_100_patient_days: float | None = None
    urgency: dict[str, int] = field(default_factory=lambda: dict.fromkeys(URGENCY, 0))

    def count(self, cards: list[ShownCard]) -> None:
        """One patient's."""
        self.patients_with_cards += bool(cards)
        for card in cards:
            self.cards += 1
            self.repeats += card.repeat
            self.again += card.again
            self.could_not_check += card.rule == UNCHECKED
            self.urgency[card.indicator] += 1

    def spread(self, patient_days: int, weeks: float) -> None:
        self.patient_days = patient_days
        if patient_days:
            self.cards_per_week = self.cards / weeks
            self.cards_per_100_patient_days = 100 * self.cards / patient_days


class Sample:
    """The same cards for the same input: one of each rule in turn, the most urgent rules first."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._kept: defaultdict[tuple[int, str, str], list[ShownCard]] = defaultdict(list)

    def add(self, cards: Iterable[ShownCard]) -> None:
        for card in cards:
            kept = self._kept[-URGENCY[card.indicator], card.model, card.rule]
            kept.append(card)
            if len(kept) > 2 * self._size:
                kept[:] = nsmallest(self._size, kept, key=_lot)

    def cards(self) -> list[ShownCard]:
        # A model with many rules must not crowd out one with few.
        place = Counter[str]()
        order = {}
        for key in sorted(self._kept):
            order[key] = place[key[1]], key
            place[key[1]] += 1
        drawn = zip_longest(
            *(sorted(self._kept[key], key=_lot) for key in sorted(order, key=order.__getitem__))
        )
        return [card for card in chain.from_iterable(drawn) if card][: self._size]


def _lot(card: ShownCard) -> tuple[int, str, str]:
    return crc32(f"{card.patient} {card.date}".encode()), card.patient, card.date
