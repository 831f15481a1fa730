"""A raised calcium that brings no card, in words, for pages."""

from typing import TYPE_CHECKING

from models.core.assessment import Assessment
from models.core.explainer import Conclusion, Explainer
from models.hypercalcaemia.rules import DEGREES

if TYPE_CHECKING:
    from models.hypercalcaemia import Hypercalcaemia  # noqa: F401


class CalciumExplainer(Explainer["Hypercalcaemia"]):
    def conclusion(self, assessment: Assessment) -> Conclusion:
        if not assessment.facts:
            return super().conclusion(assessment)
        pattern = self.model.score_line(assessment) or "Too little chemistry is known to give a group"
        return Conclusion(f"{DEGREES[assessment.facts['severity'] - 1]} hypercalcaemia. {pattern}.")
