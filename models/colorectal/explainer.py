"""The blood-count trend in words, for pages."""

from typing import TYPE_CHECKING

from models.colorectal.history import during
from models.core.assessment import Assessment
from models.core.chart import DAY, Chart, Finding, Result
from models.core.explainer import Explainer, Total
from models.core.phrases import in_sentence

if TYPE_CHECKING:
    from models.colorectal import Colorectal  # noqa: F401


class TrendExplainer(Explainer["Colorectal"]):
    def score(self, assessment: Assessment, key: str) -> tuple[str, str]:
        note = "At its ceiling: some people without cancer have the same fall, so worse counts add nothing"
        is_capped = key == "likelihood_ratio" and "at_ceiling" in assessment.facts
        return super().score(assessment, key)[0], note * is_capped

    def total(self, assessment: Assessment) -> Total:
        if "score" in assessment.scores:  # of a site's trees
            return Total(assessment.scores["score"] - sum(assessment.contributions.values()), "Score")
        return super().total(assessment)

    def why_unused(self, chart: Chart, assessment: Assessment, name: str, item: Result | Finding) -> str:
        if not (isinstance(item, Result) and name in self.model.trended and assessment.inputs):
            return ""
        p, points = self.model.p, assessment.facts.get("series", {}).get(name)
        if cause := next((it for it in p.disturbances if during(chart, it, item.time, p)), None):
            return f"Left out of the trend: it was taken too near the {in_sentence(cause)}."
        if not points or [item.date, item.value] in points:
            return ""
        newest = next(it for it in reversed(chart.results[name]) if it.date == points[-1][0])
        if item.comparator:
            why = "only the newest count may be inexact"
        elif newest.time - item.time <= p.repeat_days * DAY:
            why = f"it is within {p.repeat_days:g} days of the newest"
        elif item.value < newest.value - p.rebound(name):
            why = "the count has since recovered"
        else:
            why = f"it takes one count from every {p.spacing_days:g} days, the first"
        return f"Left out of the trend: {why}."
