"""A published score, written as a formula or as bands of points, with no code."""

import math
import re
from collections.abc import Mapping

from msgspec.structs import replace

from models.core.assessment import UNBOUNDED, Assessment, Used
from models.core.chart import Chart
from models.core.definition import Definition
from models.core.errors import LabcardsError
from models.core.figures import Figure
from models.core.model import bounds
from models.core.scores import Score
from models.core.shapes import Pair
from models.core.units import add_analyte
from models.core.vocabulary import ANALYTES, FINDINGS, OWN_NAME, SHIPPED, UNMAPPED, Analyte, did_you_mean
from models.formula.expression import Evaluator, Expression, hull
from models.formula.parameters import RECORDED, FormulaParameters, Variable, points_for
from models.linear.explainer import SiteExplainer
from models.linear.parameters import DEMOGRAPHICS, check_threshold, conversion_for
from models.linear.reading import read_input
from models.linear.site_score import SiteScore


class Formula(SiteScore):
    p: FormulaParameters
    explainer = SiteExplainer

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.p = p = self.parameters(FormulaParameters)
        self._variables = {name: Variable(it) if isinstance(it, str) else it for name, it in p.inputs.items()}
        try:
            self._formula = Expression(p.formula)
            self._rows = [(Expression(text), bands) for text, bands in p.points.items()]
            used = self._formula.names.union(*(it.names for it, _ in self._rows))
            for name, variable in self._variables.items():
                _take(name, variable)
            if unknown := used - self._variables.keys() - {*DEMOGRAPHICS}:
                hint = did_you_mean(min(unknown), [*self._variables, *DEMOGRAPHICS])
                raise ValueError(f"{min(unknown)} is not under `inputs`.{hint}")
            if unused := self._variables.keys() - used:
                raise ValueError(
                    f"{min(unused)} is under `inputs`, and neither `formula` nor `points` uses it."
                )
        except ValueError as error:
            raise LabcardsError(f"The parameters of {self.id} are not valid: {error}") from None
        self._variables |= {name: Variable() for name in DEMOGRAPHICS if name in used}
        self.declare({name: it.days for name, it in self._variables.items()}, p.name)
        self.recorded = frozenset(name for name, it in self._variables.items() if it.unit == RECORDED)
        self.scores = {**self.scores, "score": Score(p.name, self._number)}

    def check(self) -> None:
        super().check()
        for name, it in self._variables.items():
            bands = self.p.points.get(name)
            ends = [band.end for band in bands[:-1]] if isinstance(bands, tuple) else []
            for value in (*ends, *(it.range or ())) if name in ANALYTES and name not in UNMAPPED else ():
                if value:
                    check_threshold(name, value, it.unit, name)

    def add_up(self, chart: Chart, assessment: Assessment) -> Pair:
        values = {name: self._read(chart, assessment, name, it) for name, it in self._variables.items()}
        least, most = self._total(values)
        open_ = [name for name, (low, high) in values.items() if low < high and name not in assessment.inputs]
        assessment.missing = list(dict.fromkeys("sex" if it in DEMOGRAPHICS else it for it in open_))
        if open_ and least < most:
            # The one that moves the score most, with the others held at their middles.
            middles = values | {name: (sum(values[name]) / 2,) * 2 for name in open_ if name in ANALYTES}
            spans = {name: self._total(middles | {name: values[name]}) for name in open_}
            widest = max(spans, key=lambda name: spans[name][1] - spans[name][0])
            assessment.next_test = "sex" if widest in DEMOGRAPHICS else widest
        return least, most

    def _total(self, values: Mapping[str, Pair]) -> Pair:
        range_of = Evaluator(values).range_of
        parts = [range_of(self._formula), *(points_for(range_of(it), bands) for it, bands in self._rows)]
        least, most = hull(*map(sum, zip(*parts, strict=True)))
        return round(min(max(least, -UNBOUNDED), UNBOUNDED), 9), round(
            max(min(most, UNBOUNDED), -UNBOUNDED), 9
        )

    def _read(self, chart: Chart, assessment: Assessment, name: str, variable: Variable) -> Pair:
        """An input's range, in the formula's unit."""
        found = read_input(chart, name, self._days[name])
        if found:
            assessment.inputs[name] = found[1]
        if name == "age" and found:  # papers count completed years
            assessment.inputs[name] = Used(years := float(math.floor(found[0])), "years")
            return years, years
        if name not in ANALYTES:
            low, high = (found[0],) * 2 if found else self.unknown(chart, name)
            return float(low), float(high)
        conversion = conversion_for(name, variable.unit)
        usual = {name: hull(*(conversion.apply(it)[0] for it in variable.range))} if variable.range else {}
        low, high = bounds(name, found[1] if found else None, usual)
        return float(conversion.back(low)), float(conversion.back(high))

    def _unchecked(self, chart: Chart, names: frozenset[str]) -> list[str]:
        return sorted({*super()._unchecked(chart, names), *self._unmapped(chart, names)})

    def _may_be_unchecked(self, chart: Chart) -> bool:
        return super()._may_be_unchecked(chart) or bool(self._unmapped(chart, self._needed))

    @staticmethod
    def _unmapped(chart: Chart, names: frozenset[str]) -> frozenset[str]:
        """With no mapping, a result that the patient has would look like one never taken."""
        return names.intersection(UNMAPPED).difference(chart.results)

    def _number(self, value: float) -> str:
        """With more digits where fewer would put it across a cut."""
        if abs(value) >= UNBOUNDED:
            return "∞" if value > 0 else "−∞"
        shown = (round(value, digits) for digits in range(self.p.digits, 10))
        rounded = next((it for it in shown if self.tiers(it, it) == self.tiers(value, value)), value)
        return f"{rounded + 0.0:.10g}".replace("-", "−")

    def write(self, least: float, most: float) -> str:
        if self.p.link == "logistic":
            return super().write(least, most)
        if most >= UNBOUNDED or least <= -UNBOUNDED:
            if most < UNBOUNDED or least > -UNBOUNDED:
                return (
                    f"at least {self._number(least)}"
                    if most >= UNBOUNDED
                    else f"at most {self._number(most)}"
                )
            return "unknown"
        return self.scores["score"].show(least, most)

    def headline(self, assessment: Assessment) -> str:
        return f"{self.p.name} {self.write(*assessment.span(self.main_score))}"

    def high_tier(self) -> str:
        return super().high_tier() if self.p.link == "logistic" else f"high from {self._cuts[1]:g}"

    def figures(self, assessment: Assessment) -> list[Figure]:
        is_bounded = max(map(abs, assessment.span(self.main_score))) < UNBOUNDED
        return super().figures(assessment) if is_bounded else []


def _take(name: str, variable: Variable) -> None:
    """Check an input, and make it known if it is the site's own analyte."""
    if name in FINDINGS:
        if replace(variable, unit="", days=None) != Variable() or variable.unit not in (
            RECORDED,
            "yes or no",
        ):
            raise ValueError(f'{name} is a finding: give it as "{RECORDED}" or "yes or no".')
        return
    if name in DEMOGRAPHICS:
        raise ValueError(f"{name} needs no row under `inputs`.")
    if name not in SHIPPED or name not in ANALYTES:
        if not (variable.label and variable.range and re.fullmatch(OWN_NAME, name)) or name in SHIPPED:
            hint = did_you_mean(name, SHIPPED & {*ANALYTES, *FINDINGS})
            raise ValueError(
                f"{name!r} is not an analyte or a finding.{hint} One of your own needs a label and a range."
            )
        add_analyte(Analyte(name, variable.label, variable.unit, *variable.range, 2, "local"), mapped=False)
    conversion_for(name, variable.unit)


MODEL = Formula
