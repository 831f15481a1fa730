"""A calculator for each model, with no EHR. Values come by POST and are not kept."""

from collections.abc import Mapping
from math import inf
from operator import attrgetter

from msgspec import Struct
from starlette.responses import Response

from cds.pages.fields import Field, System, is_bedside, read_number
from cds.pages.report import Report
from cds.pages.site import PageError, Visit
from cds.pages.wording import day_of
from cds.scoring.evaluate import evaluate_one
from models.core.chart import DAY, YEAR, Chart, Finding
from models.core.model import Model
from models.core.vocabulary import ANALYTES

EARLIER_COUNTS = 4
OLDEST = 120
_SOURCE = "typed"
_SERIES_FROM = 2 * YEAR  # a model that reads blood counts this far back reads their trend
_FINDINGS, _TESTS = "Findings", "Tests"
_PANELS = dict.fromkeys(("", "examination", "temperature"), _FINDINGS)
_PANELS |= {"counts": "Blood count", "differential": "Differential"}


async def calculators_page(visit: Visit) -> Response:
    models = sorted(visit.site.service.active.live.values(), key=attrgetter("definition.card.title"))
    return await visit.site.compute(lambda: visit.render("calculators.html", models=models))


async def calculator_page(visit: Visit) -> Response:
    model = visit.site.service.active.live.get(visit.request.path_params["model"])
    if model is None:
        raise PageError(404, "There is no such calculator", "The model may be silent or switched off here.")

    if visit.posted:
        kept = visit.here(form=visit.keep("calculator", {"units": ""} | visit.form))
        return visit.redirect(kept + ("#units" if "switch" in visit.form else "#answer"))
    visit.recall("calculator")

    def page() -> Response:
        form = visit.form
        asked = form.get("switch") or form.get("units") or visit.request.query_params.get("units")
        sheet = CalculatorForm(model, "si" if asked == "si" else "us")
        report = None
        if "switch" in form:
            # What has been typed keeps its unit, so that a switch never changes what a number means.
            sheet.chart(
                {key: text for key, text in form.items() if form.get(key.removesuffix(".unit"))}, visit.now
            )
            sheet.age.error = ""
        elif form:
            chart = sheet.chart(form, visit.now)
            report = None if sheet.errors else Report(model, evaluate_one(model, chart).assessment)
        status = 422 if sheet.errors else 200
        return visit.render("calculator.html", status, model=model, sheet=sheet, report=report)

    return await visit.site.compute(page)


class Duration(Struct):
    """A field for a length of time."""

    key: str
    label: str
    unit: str
    units: tuple[str, ...] = ("years", "months")
    text: str = ""
    notes: tuple[str, ...] = ()
    error: str = ""

    def read(self, form: Mapping[str, str], needed: bool, most: float) -> float | None:
        """In seconds. `most` is too."""
        self.text = form.get(self.key, "")
        if (unit := form.get(f"{self.key}.unit")) in self.units:
            self.unit = unit
        if not (self.text or needed):
            return None
        number, seconds = read_number(self.text), YEAR if self.unit == "years" else YEAR / 12
        if isinstance(number, str) or number.comparator or number.value * seconds > most:
            self.error = f"Enter 0 to {int(most / seconds)} {self.unit}."
            return None
        return number.value * seconds


class Group(Struct):
    title: str
    fields: list[Field]
    folded: bool = False
    ago: Duration | None = None  # for an earlier blood count

    @property
    def in_use(self) -> bool:
        return any(field.touched for field in self.fields) or bool(self.ago and self.ago.text)


class CalculatorForm:
    """A model's blank form, and the chart that a filled one makes."""

    def __init__(self, model: Model, system: System) -> None:
        self.model, self.system = model, system
        self.age, self.sex = Duration("age", "Age", "years"), ""
        self.asks_sex = "sex" in model.definition.card.demographics
        roles: dict[str, str] = {}
        for item in model.inputs:
            if roles.get(item.name, "context") == "context":
                roles[item.name] = item.role
        stand_ins = {name: it.second_to for name, it in ANALYTES.items() if it.second_in in ("", system)}
        groups = {title: Group(title, []) for title in (_FINDINGS, _TESTS, *_PANELS.values())}
        other, history = Group("Other forms of these results", [], True), Group("History", [], True)
        for name, role in roles.items():
            field = Field.of(name, system)
            if field.is_finding and (role == "context" or not is_bedside(name)):
                if role == "gate":  # whoever opens the cirrhosis calculator has such a patient
                    field.text = field.was = "yes"
                if name.endswith("_bleeding"):
                    field.hint = "Yes means a bleed today"
                history.fields.append(field)
            elif stand_ins.get(name) in roles:
                other.fields.append(field)
            else:
                panel = "" if field.is_finding else ANALYTES[name].panel
                groups[_PANELS.get(panel, _TESTS)].fields.append(field)
        self.groups = [it for it in (*groups.values(), *self._earlier(), other, history) if it.fields]

    def _earlier(self) -> list[Group]:
        trended = [
            name
            for name, seconds in self.model.windows.items()
            if _SERIES_FROM <= seconds < inf
            and name in ANALYTES
            and ANALYTES[name].panel in ("counts", "differential")
        ]
        return [
            Group(
                f"Earlier count {number}",
                [Field.of(name, self.system, f"{name}.{number}") for name in trended],
                number > 1,
                Duration(f"ago.{number}", "How long ago", "months"),
            )
            for number in range(1, EARLIER_COUNTS + 1)
        ]

    @property
    def errors(self) -> list[Field | Duration]:
        fields: list[Field | Duration | None] = [self.age]
        for group in self.groups:
            fields += [group.ago, *group.fields]
        return [field for field in fields if field and field.error]

    def chart(self, form: Mapping[str, str], now: float) -> Chart:
        age = self.age.read(form, True, OLDEST * YEAR)
        chart = Chart("", now, None if age is None else now - age)
        self.sex = form.get("sex", "")
        chart.sex = "female" if self.sex == "female" else "male" if self.sex == "male" else None
        for group in self.groups:
            typed = {field.name: value for field in group.fields if (value := field.read(form))}
            time = now
            if group.ago:
                ago = group.ago.read(form, bool(typed), self.model.windows[group.fields[0].name])
                if ago is not None and ago < DAY:
                    group.ago.error = "An earlier count is at least a day old."
                time -= ago or 0
            for name, value in typed.items():
                if name in ANALYTES:
                    chart.results.setdefault(name, []).append(value.result(time, day_of(time), _SOURCE))
                else:
                    chart.findings[name] = [Finding(time, day_of(time), bool(value.value), _SOURCE)]
        for series in chart.results.values():
            series.sort(key=attrgetter("time"))
        return chart
