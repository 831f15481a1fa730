"""A model's blank form, and the chart that a filled one makes."""

from collections.abc import Mapping
from math import inf
from operator import attrgetter

from markupsafe import Markup, escape
from msgspec import Struct

from cds.pages.consistency import SEEN_AT, cross_check
from cds.pages.fields import Field, System, Typed, is_bedside, read_number
from cds.pages.retelling import retold
from cds.pages.unused import Unused, unused
from cds.pages.wording import day_of
from models.core.assessment import Assessment
from models.core.chart import DAY, YEAR, Chart, Finding, Result
from models.core.model import Model
from models.core.vocabulary import ANALYTES, LASTING, label

EARLIER_COUNTS = 4
OLDEST = 120 * YEAR
_SOURCE = "typed"
_SERIES_FROM = 2 * YEAR  # a model that reads blood counts this far back reads their trend
_FINDINGS, _TESTS = "Findings", "Tests"
_PANELS = dict.fromkeys(("", "examination", "temperature"), _FINDINGS)
_PANELS |= {"counts": "Blood count", "differential": "Differential"}
_SECONDS = {"days": DAY, "weeks": 7 * DAY, "months": YEAR / 12, "years": YEAR}
_PAST_AT_BEDSIDE = ("variceal_rebleeding", "fit_positive")  # other bedside findings are seen now
_SPELLS = {"inpatient_stay": 0.0, "chemotherapy": 0.0, "pregnancy": 280 * DAY}  # and how long each lasted
_HINTS = {"ivig": "Enter the results from before it"}


class Duration(Struct):
    """A field for a length of time."""

    key: str
    label: str
    unit: str
    notes: tuple[str, ...] = ()
    about: str = ""  # what it dates
    required: bool = False
    units: tuple[str, ...] = tuple(_SECONDS)
    text: str = ""
    error: str = ""
    doubt: str = ""

    @property
    def title(self) -> str:
        return f"{self.about}, {self.label.lower()}" if self.about else self.label

    @property
    def words(self) -> str:
        return f"{self.text} {self.unit.removesuffix('s') if self.text == '1' else self.unit} ago"

    def fill(self, form: Mapping[str, str]) -> None:
        self.text = form.get(self.key, "")
        if (unit := form.get(f"{self.key}.unit")) in self.units:
            self.unit = unit

    def read(self, form: Mapping[str, str], needed: bool, most: float) -> float | None:
        """In seconds. `most` is too."""
        self.fill(form)
        if not self.text:
            self.error = "This is needed." * needed
            return None
        number, seconds = read_number(self.text), _SECONDS[self.unit]
        if isinstance(number, str) or number.comparator or number.value * seconds > most:
            self.error = f"Enter 0 to {float(f'{most / seconds:.4g}'):g} {self.unit}."
            return None
        return number.value * seconds


class Group(Struct):
    title: str
    fields: list[Field]
    folded: bool = False
    ago: Duration | None = None  # for an earlier blood count
    note: str = ""

    @property
    def in_use(self) -> bool:
        return any(field.touched for field in self.fields) or bool(self.ago and self.ago.text)


class CalculatorForm:
    def __init__(self, model: Model, system: System) -> None:
        self.model, self.system = model, system
        self.age, self.sex = Duration("age", "Age", "years", ("Required",), required=True), ""
        self.asks_sex = model.explain.reads_sex
        self.when: dict[str, Duration] = {}  # for each finding that a Yes does not place in time
        self._days: dict[str, str] = {}
        self._given: list[tuple[Field, Result | Finding]] = []
        roles: dict[str, str] = {}
        for item in model.inputs:
            if roles.get(item.name, "context") == "context":
                roles[item.name] = item.role
        presumed = model.explain.presumed
        stand_ins = {name: it.second_to for name, it in ANALYTES.items() if it.second_in in ("", system)}
        groups = {title: Group(title, []) for title in (_FINDINGS, _TESTS, *_PANELS.values())}
        other, history = Group("Other forms of these results", [], True), Group("History", [])
        procedures = {SEEN_AT[name] for name, role in roles.items() if name in SEEN_AT and role != "context"}
        for name, role in roles.items():
            field = Field.of(name, system)
            field.hint = _HINTS.get(name, "")
            if name in presumed:
                field.text = field.was = "yes" if presumed[name] else "no"
            if field.is_finding and (when := self._when(name)):
                self.when[name] = when
            if name in procedures:
                found = groups[_FINDINGS].fields
                found.insert(next((at for at, it in enumerate(found) if it.name in SEEN_AT), 0), field)
            elif field.is_finding and field.was != "no" and (role == "context" or not is_bedside(name)):
                history.fields.append(field)
                if role == "context":
                    history.folded, history.note = True, "The advice takes Unknown here as No."
            elif stand_ins.get(name) in roles:
                other.fields.append(field)
            else:
                panel = "" if field.is_finding else ANALYTES[name].panel
                groups[_PANELS.get(panel, _TESTS)].fields.append(field)
        self.groups = [it for it in (*groups.values(), *self._earlier(), other, history) if it.fields]

    def _when(self, name: str) -> Duration | None:
        if name in SEEN_AT or (is_bedside(name) and name not in _PAST_AT_BEDSIDE):
            return None
        unit = "days" if self.model.windows[name] < YEAR / 4 else "months"
        if name in LASTING:
            return Duration(f"when.{name}", "How long ago", "years", ("It began; optional",), label(name))
        note = "It ended; 0 if it goes on" if name in _SPELLS else "The latest; 0 if now"
        return Duration(f"when.{name}", "How long ago", unit, (note,), label(name), True)

    def _earlier(self) -> list[Group]:
        trended = [
            name
            for name, seconds in self.model.windows.items()
            if _SERIES_FROM <= seconds < inf
            and name in ANALYTES
            and ANALYTES[name].panel in ("counts", "differential")
        ]
        groups = []
        for number in range(1, EARLIER_COUNTS + 1):
            title = f"Earlier count {number}"
            fields = [Field.of(name, self.system, f"{name}.{number}", title) for name in trended]
            ago = Duration(f"ago.{number}", "How long ago", "months", about=title)
            groups.append(Group(title, fields, number > 1, ago))
        return groups

    @property
    def _fields(self) -> list[Field | Duration]:
        fields: list[Field | Duration | None] = [self.age]
        for group in self.groups:
            fields += [group.ago, *(it for one in group.fields for it in (one, self.when.get(one.key)))]
        return [field for field in fields if field]

    @property
    def errors(self) -> list[Field | Duration]:
        return [field for field in self._fields if field.error]

    @property
    def doubts(self) -> list[Field | Duration]:
        return [field for field in self._fields if field.doubt]

    def chart(self, form: Mapping[str, str], now: float) -> Chart:
        age = self.age.read(form, True, OLDEST)
        chart, lived = Chart("", now, None if age is None else now - age), OLDEST if age is None else age
        self.sex = form.get("sex", "")
        chart.sex = "female" if self.sex == "female" else "male" if self.sex == "male" else None
        present = [field for group in self.groups if not group.ago for field in group.fields]
        typed = _read(present, form, chart)
        if "illness_day" in typed and (typed["illness_day"].value - 1) * DAY > lived:
            self.age.error = "The illness cannot have begun before birth. Check this unit, and the day."
        for when in self.when.values():
            when.fill(form)  # kept for when its answer is Yes again
        agos = {
            name: when.read(form, when.required, lived)
            for name, when in self.when.items()
            if name in typed and typed[name].value
        }
        for field in present:
            if not (value := typed.get(field.name)):
                continue
            if field.is_finding:
                dated_by = SEEN_AT.get(field.name, field.name)
                finding = self._finding(field.name, bool(value.value), now, agos.get(dated_by), dated_by)
                chart.findings[field.name] = [finding]
                self._given.append((field, finding))
            else:
                self._add(chart, field, value, now)
        for group in self.groups:
            if group.ago:
                self._add_earlier(chart, group, group.ago, form, lived)
        self._days[day_of(now)] = ""
        return chart

    def _finding(self, name: str, present: bool, now: float, ago: float | None, dated_by: str) -> Finding:
        if ago is None and present and name in LASTING and self.model.windows[name] == inf:
            return Finding(None, "", True, _SOURCE)
        if not ago:
            return Finding(now, day_of(now), present, _SOURCE)
        time, end = (now - ago - _SPELLS[name], now - ago) if name in _SPELLS else (now - ago, None)
        return Finding(time, self._day(now - ago, self.when[dated_by]), present, _SOURCE, end)

    def _day(self, time: float, ago: Duration) -> str:
        day = day_of(time)
        self._days[day] = ago.words
        return day

    def _add(self, chart: Chart, field: Field, value: Typed, time: float) -> None:
        series = chart.results.setdefault(field.name, [])
        series.append(result := value.result(time, day_of(time), _SOURCE))
        series.sort(key=attrgetter("time"))
        self._given.append((field, result))

    def _add_earlier(
        self, chart: Chart, group: Group, when: Duration, form: Mapping[str, str], lived: float
    ) -> None:
        typed = _read(group.fields, form, chart)
        ago = when.read(form, bool(typed), min(self.model.windows[group.fields[0].name], lived))
        if ago is not None and ago < DAY:
            when.error = "An earlier count is at least a day old."
        for field in group.fields:
            if ago and field.name in typed:
                self._day(chart.as_of - ago, when)
                self._add(chart, field, typed[field.name], chart.as_of - ago)

    def unused(self, chart: Chart) -> list[tuple[str, Unused]]:
        """Each with its field's title. A No that changes nothing is no surprise."""
        titles = {id(item): field.title for field, item in self._given}
        given = [(field.name, item) for field, item in self._given if field.touched]
        return [
            (titles[id(it.item)], it)
            for it in unused(self.model, self.model.explain.answer, chart, given)
            if it.why or isinstance(it.item, Result) or it.item.present
        ]

    def retold(self, html: Markup, assessment: Assessment) -> Markup:
        days = {day: str(escape(words)) for day, words in self._days.items()}
        # Advice may give only the month of an input, which a count that was left out can share.
        dates = [it.date for it in reversed(assessment.inputs.values()) if it.date in days]
        return Markup(retold(str(html), days | {day[:7]: days[day] for day in dates}))


def _read(fields: list[Field], form: Mapping[str, str], chart: Chart) -> dict[str, Typed]:
    typed = {field.name: value for field in fields if (value := field.read(form, chart.age))}
    cross_check({field.name: field for field in fields}, typed, chart.sex)
    return typed
