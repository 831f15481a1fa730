"""One model's view of a patient as the record now stands, and the form that tries and saves changes."""

from collections.abc import Mapping, Sequence
from math import inf

from cds.pages.amendments import with_current_entries, with_tried
from cds.pages.consistency import cross_check
from cds.pages.fields import Field, Typed, is_bedside, system_of
from cds.pages.report import TRIED, Report
from cds.pages.unused import unused
from cds.scoring.evaluate import evaluate_one
from cds.store.database import Connection
from cds.store.record import entries
from cds.store.record.audit import Viewer, record_access
from cds.store.record.evaluations import Evaluation
from models.core.advice import advise
from models.core.assessment import URGENCY, Assessment, Used
from models.core.chart import Chart, Entry, Finding, Result
from models.core.model import Model
from models.core.phrases import listed

# What was pressed and what came of it. Neither is carried on to the next page.
_SPENT = ("action", "withdraw", "once", "seen", "saved", "withdrawn", "clash", "asks")


class Case:
    def __init__(
        self, connection: Connection, model: Model, evaluation: Evaluation, recorded: Assessment
    ) -> None:
        self.model, self.recorded, self._evaluation = model, recorded, evaluation
        self._patient = evaluation.server, evaluation.chart.patient
        self.tried: dict[str, Typed] = {}
        self._answers: dict[str, float] = {}  # each finding that the user changed, new to the record or not
        self._form: Mapping[str, str] = {}
        stored, windows = evaluation.chart, model.windows
        entered = [it for it in entries.entries(connection, *self._patient) if it.name in windows]
        self.chart = with_current_entries(stored, entered)
        self.entries = [it for it in reversed(entered) if self.chart.as_of - it.time <= windows[it.name]]
        self.amended = _by_hand(self.chart.within(windows)) != _by_hand(stored.within(windows))
        self.assessment = self._assess(self.chart) if self.amended else self.recorded
        fields = [self._field(name) for name in dict.fromkeys(item.name for item in self.model.inputs)]
        self.bedside = [field for field in fields if is_bedside(field.name)]
        advice = advise(self.assessment)
        named = {*self.assessment.missing, *self.assessment.unchecked, *(advice.orders if advice else ())}
        named |= self.assessment.inputs.keys() & self.chart.results.keys()
        others = [field for field in fields if not is_bedside(field.name)]
        self.results = [it for it in others if not it.is_finding and it.name in named]
        self.more = [it for it in others if it.is_finding or it.name not in named]

    def _field(self, name: str) -> Field:
        field, used = Field.of(name, system_of(self.chart)), self.assessment.inputs.get(name)
        found = self.chart.finding(name)
        if used and found and found.entered_by and found.present != used.value:
            field.text = field.was = "yes" if found.present else "no"
            field.hint = "Entered by hand, and outranked"
        elif used is None and found:
            # It was not used, perhaps for its age, so it is told and not filled in.
            field.hint = f"Last recorded: {Used.of_finding(found).show()}" + (
                found.date and f", {found.date}"
            )
        elif used is None and self.model.explain.presumed.get(name) is False:
            field.hint = "Taken as no unless recorded"
        elif used and field.is_finding:
            field.text = field.was = "yes" if used.value else "no"
            field.hint = "Entered by hand" if used.entered_by else ""
        elif used:
            field.hint = f"Now {used.show()}"
            field.unit = next((unit for unit in field.units if used.show().endswith(f" {unit}")), field.unit)
        if name == self.assessment.next_test:
            field.hint = "Check this first"
        return field

    @property
    def fields(self) -> list[Field]:
        return [*self.bedside, *self.results, *self.more]

    @property
    def errors(self) -> list[Field]:
        return [field for field in self.fields if field.error]

    @property
    def doubts(self) -> list[Field]:
        return [field for field in self.fields if field.doubt]

    @property
    def seen(self) -> float:
        """Goes in the form, to tell later which entries the user had not seen."""
        return self.entries[0].time if self.entries else 0

    @property
    def typed(self) -> dict[str, str]:
        return {key: text for key, text in self._form.items() if text and key not in _SPENT}

    def read(self, form: Mapping[str, str]) -> None:
        """Only what the user changed counts: an untouched answer must not undo a colleague's newer one."""
        self._form = form
        for field in self.fields:
            if field.is_finding and form.get(field.key, "") in ("", form.get(f"{field.key}.was")):
                continue
            if not (typed := field.read(form, self.chart.age)):
                continue
            if is_bedside(field.name):
                self._answers[field.name] = typed.value
            used = self.assessment.inputs.get(field.name)
            is_saved = not field.is_finding and used and used.entered_by and used.value == typed.value
            if field.text != field.was and not is_saved:
                self.tried[field.name] = typed
        standing = {it.name: Typed(it.was == "yes") for it in self.fields if it.was and self.tried}
        fields = {field.name: field for field in self.fields}
        cross_check(fields, standing | self.tried, self.chart.sex)

    def act(self, connection: Connection, viewer: Viewer) -> dict[str, str]:
        """Do what the form that was read asks, and return the form for the next page."""
        form, typed = self._form, self.typed
        if "withdraw" in form:
            if entry := next((it for it in self.entries if it.id == form["withdraw"]), None):
                entries.withdraw(connection, entry.id, viewer.name)
                record_access(connection, viewer, "withdraw", [self._evaluation.id])
                typed.pop(entry.name, None)
            return typed | {"withdrawn": "yes"}
        if form.get("action") not in ("save", "save-anyway") or self.errors:
            return typed
        new = {name: value for name, value in self._answers.items() if name in self.tried}
        standing = {it.name: it for it in reversed(self.entries)}
        if clash := [
            it.id
            for name, value in new.items()
            if (it := standing.get(name)) and it.value != value and it.time > _number(form.get("seen", ""))
        ]:
            return typed | {"clash": " ".join(clash)}
        if form["action"] == "save" and self.quietens:
            return typed | {"asks": "yes"}
        saved = [
            it.id for name, it in standing.items() if name not in new and self._answers.get(name) == it.value
        ]
        if new:
            once = form.get("once", form["ticket"])
            saved += entries.enter(connection, *self._patient, new, viewer.name, once)
            record_access(connection, viewer, "save", [self._evaluation.id])
        return {key: text for key, text in typed.items() if key not in self._answers} | {
            "saved": " ".join(saved)
        }

    @property
    def quietens(self) -> str:
        """What saving the findings being tried would do to the card, if it would say less."""
        findings = {name: typed for name, typed in self.tried.items() if is_bedside(name)}
        if not (findings and (before := advise(self.assessment))):
            return ""
        after = advise(self._assess(with_tried(self.chart, self.assessment, findings)))
        return "stop" if after is None else "lower" * (URGENCY[after.indicator] < URGENCY[before.indicator])

    def named(self, outcome: str) -> list[Entry]:
        """Read from the record, so that a page reached by Back never claims what is no longer so."""
        return [it for it in self.entries if it.id in self._form.get(outcome, "").split()]

    @property
    def notice(self) -> str:
        if "withdrawn" in self._form:
            return "The entry was withdrawn, and no longer counts."
        if saved := self.named("saved"):
            authors = listed(sorted({it.by for it in saved}))
            return f"Saved {len(saved)} finding{'s' * (len(saved) > 1)}, as entered by {authors}."
        if self._form.get("saved"):
            return "What this form saved has since been withdrawn."
        return "No finding was changed, so nothing was saved." * ("saved" in self._form)

    def report(self) -> Report:
        chart, assessment = self.chart, self.assessment
        if self.tried and not self.errors:
            chart = with_tried(chart, assessment, self.tried)
            assessment = self._assess(chart)
        # An entry that is outranked always says so. One that has no bearing says so when it is saved.
        newest = {f"entered/{it.id}" for it in {it.name: it for it in reversed(self.entries)}.values()}
        fresh = {TRIED, *(f"entered/{it.id}" for it in self.named("saved"))}
        series: dict[str, Sequence[Result | Finding]] = {**chart.results, **chart.findings}
        given = [
            (name, it)
            for name, items in series.items()
            for it in items
            if it.source == TRIED or (it.source in newest and name not in self.tried)
        ]
        found = unused(self.model, self._assess, chart, given) if given else []
        told = [(Field.of(it.name, "us").label, it) for it in found if it.why or it.item.source in fresh]
        return Report(self.model, assessment, told)

    def _assess(self, chart: Chart) -> Assessment:
        return evaluate_one(self.model, chart).assessment


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return inf


def _by_hand(chart: Chart) -> set[str]:
    results = {it.source for series in chart.results.values() for it in series if it.entered_by}
    return results | {it.source for series in chart.findings.values() for it in series if it.entered_by}
