"""A site's own score in words, for pages."""

from collections.abc import Mapping
from copy import copy

from models.core.assessment import Assessment
from models.core.chart import Chart
from models.core.explainer import LOW, Conclusion, Explainer, Total
from models.linear.site_score import SiteScore


class SiteExplainer(Explainer[SiteScore]):
    @property
    def presumed(self) -> Mapping[str, bool]:
        model = self.model
        return dict.fromkeys(model.recorded, False) | dict.fromkeys(model.p.applies.findings, True)

    @property
    def reads_sex(self) -> bool:
        return super().reads_sex or self.model.reads_sex

    def answer(self, typed: Chart) -> Assessment:
        model = copy(self.model)
        model.recorded = frozenset()
        return model.assess([typed])[0]

    def conclusion(self, assessment: Assessment) -> Conclusion:
        model = self.model
        if not (assessment.scores or assessment.ranges):
            return super().conclusion(assessment)
        score = f"{model.scores[model.main_score].label} {self.score(assessment, model.main_score)[0]}"
        tier = " to ".join(dict.fromkeys(assessment.possible[:1] + assessment.possible[-1:]))
        said = f"{score}: {assessment.result or tier} risk of {model.p.advice.outcome}."
        return Conclusion(f"{said} {LOW}" if assessment.result == "low" else said)

    def score(self, assessment: Assessment, key: str) -> tuple[str, str]:
        if key == self.model.main_score:
            return self.model.write(*assessment.span(key)), ""
        return super().score(assessment, key)

    def total(self, assessment: Assessment) -> Total:
        if "score" not in assessment.scores:
            return Total()
        return Total(round(assessment.scores["score"] - sum(assessment.contributions.values()), 9), "Score")
