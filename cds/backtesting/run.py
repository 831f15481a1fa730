"""A whole back-test, from its options to its result."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from typing import get_args

import msgspec
from msgspec import Struct, field

from cds.backtesting import dating
from cds.backtesting.accuracy import Cohort, Performance
from cds.backtesting.burden import Burden, Sample
from cds.backtesting.dating import AT_EXPORT, day_of, iso
from cds.backtesting.outcomes import Outcome, choose_outcomes
from cds.backtesting.replay import Answer, Replayed, Replaying, Seen, ShownCard
from cds.backtesting.setups import File, Setup, choose_setups
from cds.files.facts import ALWAYS, NEVER
from cds.files.site import site_reader
from models.core.errors import LabcardsError

SAMPLE = 20
Day = str | date | None

_DOUBTS = {
    dating.UNDATED: "Records with no date at all, which were left out of every day",
    dating.NOT_ISSUED: "Results with no `issued`, taken as known on the day of the sample",
    dating.NOT_RECORDED: "Diagnoses with no `recordedDate`, taken as known from their onset",
    dating.CHANGED_BY_STAMP: "Ends and withdrawals dated by `meta.lastUpdated`, which any later write resets",
    dating.CHANGE_UNDATED: "Ends and withdrawals with no date, taken to have been so from the start",
}


class ModelBurden(Burden):
    title: str = "Could not check, for several models"
    version: str = ""
    held_back: int = 0  # days on which it had advice, and the quiet rules showed no card
    unchecked_days: int = 0  # on which it could not read an input, whether or not a card said so
    rules: dict[str, Burden] = field(default_factory=dict)
    outcome: Performance | None = None


class Side(Burden):
    """The result of one set-up."""

    name: str = ""
    models: dict[str, ModelBurden] = field(default_factory=dict)
    cards_by_week: dict[str, int] = field(default_factory=dict)  # by its Monday
    sample: list[ShownCard] = field(default_factory=list)


class Changes(Struct):
    """From the current set-up to the other. A card is a model's, on one patient and day."""

    gained: int = 0
    lost: int = 0
    altered: int = 0  # in its words, urgency or suggestions
    patients_gained: int = 0  # who had no card from that model before
    patients_lost: int = 0
    gained_sample: list[ShownCard] = []  # with those altered, as they would be
    lost_sample: list[ShownCard] = []


class Backtest(Side):
    """As JSON it is the output of `cds backtest --json`."""

    patients: int = 0  # with a day
    first_day: str | None = None
    last_day: str | None = None
    followed_to: str | None = None
    answer: Answer = "override"
    notes: list[str] = field(default_factory=list)
    against: Side | None = None
    changes: Changes | None = None


class Plan:
    """Checks every option before any file is read. Give `job` to a `Run`, and its outputs to `result`."""

    def __init__(
        self,
        *,
        models: Sequence[str] = (),
        model_files: Sequence[File] = (),
        against: Sequence[File] = (),
        outcome: Sequence[str] = (),
        outcomes: File | None = None,
        start: Day = None,
        end: Day = None,
        followed_to: Day = None,
        answer: Answer = "override",
        sample: int = SAMPLE,
    ) -> None:
        if answer not in get_args(Answer):
            raise LabcardsError(f"The answer must be one of: {', '.join(get_args(Answer))}.")
        period = range(_day(start) or ALWAYS, (_day(end) or NEVER) + 1)
        if not period:
            raise LabcardsError("The period ends before it starts.")
        setups = choose_setups(models, model_files, against)
        every = {it.id: it for setup in setups for it in setup.models}
        chosen = choose_outcomes(every, outcome, Path(outcomes) if outcomes else None)
        self.job = Replaying(site_reader(), setups, chosen, period, answer)
        self._followed_to, self._sample = _day(followed_to), max(sample, 0)

    def result(self, outputs: Iterable[bytes]) -> Backtest:
        job, result = self.job, Backtest(answer=self.job.answer)
        sides = [result, Side()][: len(job.setups)]
        tallies = [_Tally(*pair, job.outcomes, self._sample) for pair in zip(sides, job.setups, strict=True)]
        changes, doubts, days = _Changes(self._sample), Counter[str](), Counter[int]()
        listed = {patient for it in job.outcomes.values() for patient in it.listed or ()}
        unmatched, last_entry = set(listed), ALWAYS
        for patient in map(msgspec.msgpack.Decoder(Replayed).decode, outputs):
            result.patients += bool(patient.days)
            days.update(patient.days)
            doubts.update(patient.doubts)
            unmatched.difference_update(patient.ids)
            last_entry = max(last_entry, patient.last_entry)
            for tally, seen in zip(tallies, patient.seen, strict=True):
                tally.add(patient, seen)
            if len(sides) == 2:
                changes.add(*patient.seen)
        if listed and unmatched == listed:
            raise LabcardsError(
                "None of the patients in the list of outcomes is in the FHIR data. Give each one's FHIR id, "
                "not a record number, and check that a spreadsheet has not formatted it as a number."
            )

        first, last = min(days, default=ALWAYS), max(days, default=ALWAYS)
        followed_to = self._followed_to or _end_of_records(last, last_entry, job.outcomes.values())
        for tally in tallies:
            tally.close(days.total(), max((last - first + 1) / 7, 1), followed_to)
        if len(sides) == 2:
            result.against, result.changes = sides[1], changes.close()
        if days:
            result.first_day, result.last_day, result.followed_to = iso(first), iso(last), iso(followed_to)
        result.notes = [f"{words}: {doubts[doubt]:,}." for doubt, words in _DOUBTS.items() if doubts[doubt]]
        if unnamed := sorted({it.id for setup in job.setups for it in setup.models} - job.outcomes.keys()):
            result.notes.append(f"No outcome was named for {', '.join(unnamed)}, so only cards are counted.")
        if unmatched:
            result.notes.append(f"Listed patients who are not in the files: {len(unmatched):,}.")
        return result


def _day(when: Day) -> int | None:
    if when is None:
        return None
    try:
        return (date.fromisoformat(when.strip()) if isinstance(when, str) else when).toordinal()
    except ValueError:
        raise LabcardsError(f"Write a date like 2026-06-30, not {when!r}.") from None


def _end_of_records(last_look: int, last_entry: int, outcomes: Iterable[Outcome]) -> int:
    """For everyone alike. An outcome itself brings a patient back, so their own last visit would flatter."""
    listed = (day for it in outcomes for day in (it.listed or {}).values() if day < AT_EXPORT)
    return max(last_look, min(max([last_entry, *listed]), datetime.now(UTC).toordinal()))


def _by_model(cards: Iterable[ShownCard]) -> dict[str, list[ShownCard]]:
    found = defaultdict(list)
    for card in cards:
        found[card.model].append(card)
    return found


class _Tally:
    def __init__(self, side: Side, setup: Setup, outcomes: Mapping[str, Outcome], sample: int) -> None:
        self._side, self._outcomes, self._sample = side, outcomes, Sample(sample)
        self._weeks = Counter[int]()
        side.name = setup.name
        for it in setup.models:
            side.models[it.id] = ModelBurden(title=it.definition.card.title, version=it.version)
        self._cohorts = {id: Cohort(id, it) for id, it in outcomes.items() if id in side.models}

    def add(self, patient: Replayed, seen: Seen) -> None:
        side, by_model = self._side, _by_model(seen.cards)
        side.count(seen.cards)
        self._sample.add(seen.cards)
        self._weeks.update((day_of(it.date) - 1) // 7 for it in seen.cards)
        for id, cards in by_model.items():
            model = side.models.setdefault(id, ModelBurden())
            model.count(cards)
            for rule in {it.rule for it in cards}:
                model.rules.setdefault(rule, Burden()).count([it for it in cards if it.rule == rule])
        for id, count in seen.held_back.items():
            side.models[id].held_back += count
        for id, count in seen.unchecked.items():
            side.models[id].unchecked_days += count
        for id, cohort in self._cohorts.items():
            cohort.add(patient, by_model.get(id, ()))

    def close(self, patient_days: int, weeks: float, followed_to: int) -> None:
        side = self._side
        side.spread(patient_days, weeks)
        for model in side.models.values():
            model.rules = dict(sorted(model.rules.items(), key=lambda it: (-it[1].cards, it[0])))
            for it in (model, *model.rules.values()):
                it.spread(patient_days, weeks)
        for id, cohort in self._cohorts.items():
            side.models[id].outcome = cohort.performance(followed_to)
        side.cards_by_week = {iso(7 * week + 1): count for week, count in sorted(self._weeks.items())}
        side.sample = self._sample.cards()


def _words(card: ShownCard) -> object:
    return card.indicator, card.summary, card.detail, card.suggestions


class _Changes:
    def __init__(self, sample: int) -> None:
        self._changes, self._gained, self._lost = Changes(), Sample(sample), Sample(sample)

    def add(self, current: Seen, other: Seen) -> None:
        old, new = ({(it.model, it.date): it for it in seen.cards} for seen in (current, other))
        altered = [it for key, it in new.items() if key in old and _words(it) != _words(old[key])]
        gained, lost = [new[key] for key in new.keys() - old], [old[key] for key in old.keys() - new]
        self._gained.add(gained + altered)
        self._lost.add(lost)
        changes, before, after = self._changes, {model for model, _ in old}, {model for model, _ in new}
        changes.gained += len(gained)
        changes.lost += len(lost)
        changes.altered += len(altered)
        changes.patients_gained += bool(after - before)
        changes.patients_lost += bool(before - after)

    def close(self) -> Changes:
        self._changes.gained_sample, self._changes.lost_sample = self._gained.cards(), self._lost.cards()
        return self._changes
