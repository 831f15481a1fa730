"""Each day's chart through the models and the quiet rules, as the `patient-view` hook has them."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from cds.backtesting.dating import DatingReader, iso
from cds.backtesting.outcomes import Outcome
from cds.backtesting.setups import Setup
from cds.backtesting.timeline import Timeline
from cds.files.facts import ALWAYS, NEVER, unpack
from cds.files.pipeline import FileJob
from cds.scoring.evaluate import BATCH, ModelResult, evaluate
from cds.scoring.windows import widest_windows
from cds.store.record.history import MOST_CARDS
from fhir_mappings.reader import Reader
from hooks.cards import Card, advice_card, unchecked_card
from hooks.quiet import Shown
from models.core.advice import Advice, unchecked_advice
from models.core.assessment import Indicator
from models.core.chart import Chart, Sex
from models.core.model import Model
from models.core.news import Known, is_news

Answer = Literal["override", "accept", "none"]
_FEEDBACK = {"override": ("overridden", "known"), "accept": ("accepted", None), "none": (None, None)}


class ShownCard(Struct, gc=False):
    """A card that the clinician would have had. `detail` is Markdown."""

    patient: str
    date: str
    model: str
    rule: str  # the one that leads it
    indicator: Indicator
    summary: str
    detail: str
    suggestions: list[str]
    repeat: bool  # it has no news for this clinician
    again: bool  # its rule has led a card on this patient before


class Seen(Struct):
    """One patient under one set-up. The counts are of days, by model."""

    cards: list[ShownCard] = []
    held_back: dict[str, int] = msgspec.field(default_factory=Counter)
    unchecked: dict[str, int] = msgspec.field(default_factory=Counter)


class Followed(Struct):
    """A patient among those on whom a model's outcome is counted."""

    outcome: int  # its day, as `Outcome.day` gives it
    first_look: int
    age: float | None  # then
    last_look: int = ALWAYS  # before the outcome


class Replayed(Struct):
    ids: list[str]  # the patient's own, then any retired
    days: list[int]
    died: int
    last_entry: int
    doubts: dict[str, int]
    seen: list[Seen]  # for each set-up
    sex: Sex | None
    had: list[str]  # the models whose outcome is on the record, at any time
    followed: dict[str, Followed] = {}


class Clinician:
    """Looks at one patient's chart, and answers each card."""

    def __init__(self, setup: Setup, answer: Answer) -> None:
        self._setup, self._feedback = setup, _FEEDBACK[answer]
        self._earlier: deque[tuple[str, Shown]] = deque(maxlen=MOST_CARDS)
        self._rules: set[tuple[str, str]] = set()
        self.seen = Seen()

    def look(self, day: int, chart: Chart, results: Sequence[ModelResult]) -> None:
        unchecked = []
        for it in results:
            is_shown = False
            if it.advice and (is_shown := self._is_due(it.model.id, it.advice, day, chart)):
                card = advice_card(
                    "", it.model, it.assessment, it.advice, set(), None, self._setup.order_codes
                )
                self._show(card, it.advice, day, chart)
            elif it.advice:
                self.seen.held_back[it.model.id] += 1
            if it.assessment.unchecked:
                self.seen.unchecked[it.model.id] += 1
                unchecked += [] if is_shown else [(it.model, it.assessment)]
        if unchecked:
            card, advice = unchecked_card("", unchecked), unchecked_advice(*(it for _, it in unchecked))
            if self._is_due(card.source.topic.code, advice, day, chart):
                self._show(card, advice, day, chart)

    def _cards_on(self, topic: str) -> list[Shown]:
        return [card for about, card in self._earlier if about == topic]

    def _is_due(self, topic: str, advice: Advice, day: int, chart: Chart) -> bool:
        return not self._setup.quiet.holds_back(
            advice,
            relevant=set(),
            hook="patient-view",
            hook_instance=str(day),
            now=chart.as_of,
            earlier=self._cards_on(topic),
        )

    def _show(self, card: Card, advice: Advice, day: int, chart: Chart) -> None:
        topic, rule = card.source.topic.code, advice.concerns[0].rule
        known = [Known(it.concerns) for it in self._cards_on(topic)]
        self.seen.cards.append(
            ShownCard(
                chart.patient,
                iso(day),
                topic,
                rule,
                card.indicator,
                card.summary,
                card.detail,
                [it.label for it in card.suggestions or ()],
                repeat=not any(is_news(it, known) for it in advice.concerns),
                again=(topic, rule) in self._rules,
            )
        )
        self._rules.add((topic, rule))
        self._earlier.append(
            (topic, Shown(chart.as_of, str(day), frozenset(), advice.concerns, *self._feedback))
        )


class _Patient:
    def __init__(self, timeline: Timeline, job: "Replaying") -> None:
        self.clinicians = [Clinician(it, job.answer) for it in job.setups]
        record, exported = timeline.record, timeline.as_exported()
        self._outcomes = {id: (it, it.day(timeline, exported)) for id, it in job.outcomes.items()}
        self.replayed = Replayed(
            [record.patient, *record.merged],
            [day for day in timeline.days if day in job.period],
            timeline.died,
            timeline.last_entry,
            timeline.doubts,
            [it.seen for it in self.clinicians],
            exported.sex,
            [id for id, (_, day) in self._outcomes.items() if day != NEVER],
        )

    def follow(self, day: int, chart: Chart, models: Sequence[Model], results: Sequence[ModelResult]) -> None:
        """Every set-up adds to one population, so that both sides are judged on the same patients."""
        for model in models:
            if model.id not in self._outcomes:
                continue
            outcome, when = self._outcomes[model.id]
            if outcome.among == "ages":
                counts = model.out_of_scope(chart) is None
            else:
                counts = any(it.model is model and it.assessment.applies for it in results)
            if counts:
                if (followed := self.replayed.followed.get(model.id)) is None:
                    followed = self.replayed.followed[model.id] = Followed(when, day, chart.age)
                if day < when:
                    followed.last_look = day


class Replaying(FileJob):
    def __init__(
        self,
        reader: Reader,
        setups: Sequence[Setup],
        outcomes: Mapping[str, Outcome],
        period: range = range(NEVER),
        answer: Answer = "override",
    ) -> None:
        super().__init__(DatingReader(reader, {code for it in outcomes.values() for code in it.codes}))
        self.setups, self.outcomes, self.period, self.answer = setups, outcomes, period, answer

    def finish(self, pieces: list[bytes], damaged: bool) -> Iterator[tuple[str, bytes]]:
        """Models score many charts at once, so a batch runs on from one patient's days into the next's."""
        waiting: list[Replayed] = []
        batch: list[tuple[_Patient, int, Chart]] = []
        for record in unpack(pieces):
            patient = _Patient(timeline := Timeline(record, damaged), self)
            for day, chart in timeline.charts(patient.replayed.days):
                batch.append((patient, day, chart))
                if len(batch) == BATCH:
                    self._look(batch)
                    yield from map(_packed, waiting)
                    batch, waiting = [], []
            waiting.append(patient.replayed)
        self._look(batch)
        yield from map(_packed, waiting)

    def _look(self, batch: list[tuple[_Patient, int, Chart]]) -> None:
        by_setup = [evaluate([_case(chart, it.models) for *_, chart in batch]) for it in self.setups]
        for (patient, day, chart), *own in zip(batch, *by_setup, strict=True):
            for setup, clinician, results in zip(self.setups, patient.clinicians, own, strict=True):
                clinician.look(day, chart, results)
                patient.follow(day, chart, setup.models, results)


def _case(chart: Chart, models: Sequence[Model]) -> tuple[Chart, tuple[Model, ...]]:
    concerned = tuple(it for it in models if it.concerns(chart))
    return chart.within(widest_windows(concerned)) if concerned else chart, concerned


def _packed(replayed: Replayed) -> tuple[str, bytes]:
    return replayed.ids[0], msgspec.msgpack.encode(replayed)
