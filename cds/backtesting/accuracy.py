"""A model's cards against its outcome. A patient has the outcome once, and reviews do not overlap."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from cds.backtesting.dating import AT_EXPORT, day_of
from cds.backtesting.outcomes import Outcome
from cds.backtesting.replay import Replayed, ShownCard
from cds.files.facts import ALWAYS, NEVER
from models.core.advice import UNCHECKED
from models.estimates import UNKNOWN, Estimate, binomial, censoring_weights, proportion

_AGES = {f"Age {low} to {high - 1}": high for low, high in pairwise((0, 5, 18, 50, 65, 80))}
_AGES["Age 80 and over"] = NEVER
_GROUPS = ("Female", "Male", "Sex unknown", *_AGES, "Age unknown")
_NOT_RECORDED = "Nothing can be estimated: nobody in the files has this outcome. They may not record it."


class Accuracy(Struct):
    """Of some patients, or of some cards."""

    name: str
    patients: int
    outcomes: int  # with a look in the horizon before
    warned: int  # of those, with a card in that time
    with_cards: int
    reviews: int  # a card opens one, unless it falls in the horizon of that patient's last
    confirmed: int  # of those, with the outcome in that horizon
    still_open: int  # and those where the records end sooner, without it
    sensitivity: Estimate
    ppv: Estimate
    number_needed_to_review: Estimate
    median_lead_days: Estimate


class Performance(Struct):
    outcome: str
    horizon_days: int
    among: str
    recorded: bool  # whether anyone in the files has it
    already: int  # patients left out, who had it by their first look
    undated: int  # and those whose outcome has no date
    unseen: int  # outcomes with no look in the horizon before, which no card could have warned of
    overall: Accuracy
    groups: list[Accuracy]  # by sex, and by age at the first look
    urgent: Accuracy  # of warnings and critical cards alone
    rules: list[Accuracy]
    lead_days: list[int]
    cannot_estimate: list[str]


class _Card(NamedTuple):
    day: int
    rule: str
    urgent: bool


class _Subject(NamedTuple):
    groups: tuple[str, str]
    outcome: int
    was_seen: bool
    died: int
    cards: list[_Card]  # before the outcome


class Cohort:
    """Of patients with neither a card nor the outcome, it keeps only counts."""

    def __init__(self, model: str, outcome: Outcome) -> None:
        self._model, self._outcome = model, outcome
        self._subjects: list[_Subject] = []
        self._sizes = Counter[str]()
        self._patients = self._already = self._undated = 0
        self._is_recorded = outcome.listed is not None

    def add(self, patient: Replayed, cards: Sequence[ShownCard]) -> None:
        self._is_recorded |= self._model in patient.had
        if (followed := patient.followed.get(self._model)) is None:
            return
        outcome = followed.outcome
        if outcome <= followed.first_look or outcome == AT_EXPORT:
            self._already += outcome != AT_EXPORT
            self._undated += outcome == AT_EXPORT
            return
        age = followed.age
        band = "Age unknown" if age is None else next(name for name, below in _AGES.items() if age < below)
        groups = (patient.sex or "sex unknown").capitalize(), band
        self._patients += 1
        self._sizes.update(groups)
        before = [
            _Card(day, it.rule, it.indicator != "info")
            for it in cards
            if it.rule != UNCHECKED and (day := day_of(it.date)) < outcome
        ]
        if before or outcome != NEVER:
            was_seen = outcome - followed.last_look <= self._outcome.days
            self._subjects.append(_Subject(groups, outcome, was_seen, patient.died, before))

    def performance(self, followed_to: int) -> Performance:
        subjects, horizon = [_until(followed_to, it) for it in self._subjects], self._outcome.days
        # Files in which nobody ever has the outcome may not record it. That is no follow-up, not a PPV of 0.
        followed_to = followed_to if self._is_recorded else ALWAYS

        def of_cards(name: str, counts: Callable[[_Card], bool]) -> Accuracy:
            some = [it._replace(cards=list(filter(counts, it.cards))) for it in subjects]
            return _accuracy(name, self._patients, some, horizon, followed_to)

        def of_rule(rule: str) -> Accuracy:
            return of_cards(rule, lambda card: card.rule == rule)

        overall = _accuracy("All", self._patients, subjects, horizon, followed_to)
        return Performance(
            self._outcome.name,
            horizon,
            self._outcome.among,
            self._is_recorded,
            self._already,
            self._undated,
            sum(it.outcome != NEVER and not it.was_seen for it in subjects),
            overall,
            [
                _accuracy(name, size, [it for it in subjects if name in it.groups], horizon, followed_to)
                for name in _GROUPS
                if (size := self._sizes[name])
            ],
            of_cards("Warnings and critical", lambda card: card.urgent),
            [of_rule(rule) for rule in sorted({card.rule for it in subjects for card in it.cards})],
            _lead_days(subjects, horizon),
            _limits(overall, horizon) if self._is_recorded else [_NOT_RECORDED],
        )


def _until(end: int, it: _Subject) -> _Subject:
    """Past the end of follow-up, the outcomes that happen to be known would flatter."""
    it = it._replace(cards=[card for card in it.cards if card.day <= end])
    return it if it.outcome <= end else it._replace(outcome=NEVER, was_seen=False)


def _lead_days(subjects: Sequence[_Subject], horizon: int) -> list[int]:
    """From the first card in the horizon before each outcome."""
    leads = (
        max((d for it in one.cards if (d := one.outcome - it.day) <= horizon), default=0) for one in subjects
    )
    return sorted(filter(None, leads))


def _reviews(cards: Sequence[_Card], horizon: int) -> list[int]:
    opened: list[int] = []
    for card in cards:
        if not opened or card.day >= opened[-1] + horizon:
            opened.append(card.day)
    return opened


def _accuracy(name: str, patients: int, subjects: Sequence[_Subject], horizon: int, end: int) -> Accuracy:
    reviews = [(it, day) for it in subjects for day in _reviews(it.cards, horizon)]
    first = np.array([day for _, day in reviews], float)
    until_outcome = np.array([it.outcome for it, _ in reviews]) - first
    # A death settles a review too: the outcome can no longer come.
    settled = np.minimum(np.array([min(it.outcome, it.died) for it, _ in reviews]) - first, horizon)
    confirmed, still_open = until_outcome <= horizon, end - first < settled
    followed = np.minimum(settled, end - first)
    ppv = UNKNOWN
    # An open review needs another to stand in for it: one that ran its whole course with no outcome.
    can_weigh = not still_open.any() or (~confirmed & (followed == horizon)).any()
    if reviews and end != ALWAYS and can_weigh:
        ppv = proportion(confirmed, censoring_weights(followed, still_open, np.zeros(len(reviews), np.intp)))
    leads, outcomes = _lead_days(subjects, horizon), sum(it.was_seen for it in subjects)
    return Accuracy(
        name,
        patients,
        outcomes,
        len(leads),
        sum(bool(it.cards) for it in subjects),
        len(reviews),
        int(confirmed.sum()),
        int(still_open.sum()),
        binomial(len(leads), outcomes),
        ppv,
        Estimate(1 / ppv.value, 1 / ppv.high, 1 / ppv.low) if ppv.value > 0 else UNKNOWN,
        _median(leads),
    )


def _median(ordered: Sequence[int]) -> Estimate:
    """With the interval between two order statistics, which takes six values or more."""
    if not (size := len(ordered)):
        return UNKNOWN
    ways, below, rank = 1, 1, 0
    while 40 * below <= 1 << size:  # a binomial tail of at most 2.5%
        rank += 1
        ways = ways * (size - rank + 1) // rank
        below += ways
    low, high = (ordered[rank - 1], ordered[-rank]) if rank else (math.nan, math.nan)
    return Estimate(median(ordered), low, high)


def _limits(it: Accuracy, horizon: int) -> list[str]:
    limits = {}
    if not it.outcomes:
        limits["Sensitivity and lead time"] = f"nobody had the outcome within {horizon} days of a look"
    elif not it.warned:
        limits["Lead time"] = "no card came before an outcome"
    elif it.warned < 6:
        limits["The lead time's interval"] = "it takes six outcomes with a card before them"
    if not it.with_cards:
        limits["PPV"] = "nobody had a card while free of the outcome"
    elif math.isnan(it.ppv.value):
        limits["PPV"] = f"some reviews are open, and none has run its {horizon} days without the outcome"
    elif not it.confirmed:
        limits["The number needed to review"] = "no review was borne out"
    return [f"{what} cannot be estimated: {why}." for what, why in limits.items()]
