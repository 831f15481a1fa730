"""A site's own linear or logistic score, written as one file with no code."""

import math

from models.core.assessment import Assessment
from models.core.chart import Chart
from models.core.definition import Definition
from models.core.errors import LabcardsError
from models.core.model import bounds
from models.core.refitting import Refitting, Values
from models.core.shapes import Pair
from models.core.vocabulary import ANALYTES
from models.linear.explainer import SiteExplainer
from models.linear.parameters import DEMOGRAPHICS, LinearParameters, Term, check_threshold, conversion_for
from models.linear.reading import read_input
from models.linear.site_score import SiteScore


class Linear(SiteScore):
    p: LinearParameters
    explainer = SiteExplainer

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.p = self.parameters(LinearParameters)
        self.declare({term.input: term.days for term in self.p.terms})
        self.recorded = frozenset(term.input for term in self.p.terms if term.transform == "recorded")
        self.explained = [term.input for term in self.p.terms if term.typical is not None]

    def check(self) -> None:
        super().check()
        for term in self.p.terms:
            for value in {term.floor, term.cap} if term.input in ANALYTES else ():
                if value:
                    check_threshold(term.input, value, term.unit, f"terms, {term.input}")

    def refit(self, work: Refitting) -> Values:
        if work.whole:
            raise LabcardsError(f"To fit {self.id} afresh, use: cds fit logistic or discriminant.")
        x, group = work.complete("the fit", lambda one: [one.scores.get("score")])
        if self.p.link == "logistic":
            return {"intercept": self.p.intercept + work.logistic(group == 1, x[:, :0], x[:, 0])[0]}
        low_below, high_from = work.predictive_cuts(x[:, 0], group == 1)
        return {"cuts": {"low_below": low_below, "high_from": high_from}}

    def add_up(self, chart: Chart, assessment: Assessment) -> Pair:
        p = self.p
        least = most = p.intercept
        widest = 0.0
        for term in p.terms:
            name, days = term.input, self._days[term.input]
            found = read_input(chart, name, days)
            if found:
                value, assessment.inputs[name] = found
                limits = (value, value)
                if assessment.inputs[name].comparator:
                    limits = bounds(name, chart.latest(name, days or math.inf))
            else:
                limits = self.unknown(chart, name)
            if name in ANALYTES:
                back = conversion_for(name, term.unit).back
                limits = back(limits[0]), back(limits[1])
            low, high = sorted(_part(term, limit) for limit in limits)
            least, most = least + low, most + high
            if low == high:
                assessment.contributions[name] = low - (
                    0 if term.typical is None else _part(term, term.typical)
                )
            elif not found:
                wanted = "sex" if name in DEMOGRAPHICS else name
                assessment.missing.append(wanted)
                if high - low > widest:
                    widest, assessment.next_test = high - low, wanted
        return least, most


def _part(term: Term, value: float) -> float:
    if term.floor is not None:
        value = max(value, term.floor)
    if term.cap is not None:
        value = min(value, term.cap)
    if term.transform in ("log", "log10"):
        # A result of 0 stands for anything under half of the last digit that is reported.
        if value <= 0:
            value = 0.005
            if term.input in ANALYTES:
                value = conversion_for(term.input, term.unit).back(0.5 * 10.0 ** -ANALYTES[term.input].digits)
        value = math.log(value) if term.transform == "log" else math.log10(value)
    return term.weight * value


MODEL = Linear
