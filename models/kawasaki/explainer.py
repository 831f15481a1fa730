"""The Kawasaki scores in words, for pages."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from models.core.assessment import Assessment
from models.core.chart import DAY, Chart, Finding, Result
from models.core.explainer import Conclusion, Explainer
from models.kawasaki import labs
from models.kawasaki.illness import events_since, illness_of, last_fever
from models.kawasaki.parameters import LABS

if TYPE_CHECKING:
    from models.kawasaki import Kawasaki  # noqa: F401


def _tier(assessment: Assessment, key: str) -> str:
    tiers = assessment.facts["tiers"][key]
    return " to ".join(dict.fromkeys((tiers[0], tiers[-1])))


class KawasakiExplainer(Explainer["Kawasaki"]):
    def answer(self, typed: Chart) -> Assessment:
        """Results are taken to be from before immunoglobulin, and signs are scored with no day of illness."""
        model, illness = self.model, illness_of(typed, self.model.p)
        if dose := events_since(typed, illness.began - DAY).get("ivig"):
            # A dose given as the fever began must still leave room for them.
            time = (dose.time or 0) - 1e-3
            before = {
                name: [replace(series[-1], time=time), *series]
                for name, series in typed.results.items()
                if name in labs.ANALYTES
            }
            typed = replace(typed, results=typed.results | before)
        [assessment] = model.assess([typed])
        if assessment.facts or illness.day or not illness.present or model.out_of_scope(typed):
            return assessment
        return replace(model.score([typed])[0], rules=assessment.rules)

    def conclusion(self, assessment: Assessment) -> Conclusion:
        echo = assessment.inputs.get("coronary_abnormality")
        if echo and echo.value and assessment.result == "high":
            return Conclusion("A positive echocardiogram makes the result high. The advice depends on fever.")
        if "tiers" in assessment.facts and {*LABS} <= {*assessment.missing}:
            tier = _tier(assessment, "clinical")
            return Conclusion(f"The clinical score is {tier}. Signs alone do not rule Kawasaki disease out.")
        if assessment.reason.startswith("No fever"):
            days = self.model.p.illness_days[0]
            return Conclusion(f"The score holds from day {days} of fever. Kawasaki disease is not excluded.")
        return super().conclusion(assessment)

    def score(self, assessment: Assessment, key: str) -> tuple[str, str]:
        note = _tier(assessment, key).capitalize() if "tiers" in assessment.facts else ""
        return super().score(assessment, key)[0], note

    def why_unused(self, chart: Chart, assessment: Assessment, name: str, item: Result | Finding) -> str:
        used = assessment.inputs.get(name)
        if not (isinstance(item, Finding) and not item.present and used and used.value):
            return ""
        if name == "coronary_abnormality":
            remedy = "withdraw it" if used.entered_by else "correct it in the EHR"
            return f"A positive echocardiogram outranks a later normal one. If it was wrong, {remedy}."
        if name == "fever" and any(it.source == used.source for it in chart.results.get("temperature", ())):
            said = f"A raised temperature in the last {self.model.p.fever_hours:g} hours outranks it"
            fever = last_fever(chart, self.model.p)
            return (
                said
                + " in the score, but the advice takes the fever as over" * bool(fever and fever.ended)
                + "."
            )
        return ""
