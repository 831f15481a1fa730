"""The liver scores in words, for pages."""

from collections.abc import Mapping
from copy import copy
from typing import TYPE_CHECKING

from msgspec.structs import replace

from models.cirrhosis.gather import MELD_LABS
from models.cirrhosis.history import SIGNS
from models.cirrhosis.rules import roughly
from models.core.assessment import Assessment
from models.core.chart import Chart
from models.core.explainer import Conclusion, Explainer, Total
from models.core.phrases import in_sentence

if TYPE_CHECKING:
    from models.cirrhosis import Cirrhosis  # noqa: F401


def _classes(assessment: Assessment) -> str:
    best, worst = assessment.facts["child_pugh_class"]
    return best if best == worst else f"{best} {'to' if best + worst == 'AC' else 'or'} {worst}"


def _unknown_signs(assessment: Assessment) -> str:
    return " or ".join(in_sentence(it) for it in SIGNS if it in assessment.missing)


def _class_note(assessment: Assessment) -> str:
    """Says so where the tier would be higher with a sign of which the chart says nothing."""
    tier = assessment.result or next(reversed(assessment.possible), "")
    could_rise = tier == "low" or (tier != "high" and assessment.facts["child_pugh_class"][1] == "C")
    unknown = could_rise and _unknown_signs(assessment)
    return f"Class {_classes(assessment)}" + (f". The tier assumes no {unknown}" if unknown else "")


class LiverExplainer(Explainer["Cirrhosis"]):
    @property
    def presumed(self) -> Mapping[str, bool]:
        return {**super().presumed, **dict.fromkeys(self.model.p.absent_unless_recorded, False)}

    def answer(self, typed: Chart) -> Assessment:
        model = copy(self.model)
        model.p = replace(model.p, absent_unless_recorded=frozenset(), compensated_unless_recorded=False)
        return model.assess([typed])[0]

    def conclusion(self, assessment: Assessment) -> Conclusion:
        if "child_pugh_class" not in assessment.facts:
            return super().conclusion(assessment)
        meld = self.score(assessment, "meld3")[0]
        said = f"MELD 3.0 of {meld}, Child-Pugh class {_classes(assessment)}."
        if assessment.result == "low":
            unknown = _unknown_signs(assessment)
            said += f" The risk is low if there is no {unknown}." if unknown else " The risk is low."
        return Conclusion(said)

    def score(self, assessment: Assessment, key: str) -> tuple[str, str]:
        if key == "risk_90d":
            return " to ".join(dict.fromkeys(map(roughly, assessment.span(key)))).replace(
                "to about", "to"
            ), ""
        return super().score(assessment, key)[0], _class_note(assessment) if key == "child_pugh" else ""

    def total(self, assessment: Assessment) -> Total:
        is_whole = len(assessment.contributions) == len(MELD_LABS)
        return Total(self.model.p.meld.constant, "MELD, before it is rounded and kept to 40" * is_whole)
