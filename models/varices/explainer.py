"""Why no endoscopy or prophylaxis is advised, for pages."""

from typing import TYPE_CHECKING

from models.core.assessment import Assessment
from models.core.explainer import LOW, Conclusion, Explainer
from models.core.phrases import brief

if TYPE_CHECKING:
    from models.varices import Varices  # noqa: F401


class VaricesExplainer(Explainer["Varices"]):
    def conclusion(self, assessment: Assessment) -> Conclusion:
        facts, inputs, p = assessment.facts, assessment.inputs, self.model.p
        if not facts:
            return super().conclusion(assessment)
        if protected := next((it for it in assessment.rules if it.rule == "protected"), None):
            by = "a beta-blocker" if "beta_blocker" in protected.evidence else "banding"
            return Conclusion(
                f"The patient has prophylaxis by {by}, so no screening is advised.",
                "" if assessment.result else "On prophylaxis",
            )
        if spared := next((it for it in assessment.rules if it.rule in ("tips", "goals-of-care")), None):
            return Conclusion(spared.mention, "" if assessment.result else "No screening is advised")
        if assessment.result == "low":
            return Conclusion(f"Endoscopy showed no finding that raises the risk of bleeding. {LOW}")
        is_tested = "platelets" in inputs and "liver_stiffness" in inputs
        if facts["endoscopy_date"] is None and is_tested and not facts["endoscopy_reasons"]:
            return Conclusion(
                f"No criterion for screening is met: platelets of {brief(inputs['platelets'])} are above "
                f"{p.platelets_at_most:g}, and stiffness of {brief(inputs['liver_stiffness'])} is below "
                f"{p.stiffness_from:g}. Repeat both yearly.",
                "Endoscopy can wait",
            )
        return super().conclusion(assessment)
