"""The patient's MELD on the risk curve."""

import numpy as np

from models.cirrhosis import formulas
from models.cirrhosis.parameters import CirrhosisParameters
from models.cirrhosis.rules import roughly
from models.core.assessment import Assessment
from models.core.figures import PATIENT, RANGE, WIDTH, Figure, mark_patient, stated
from models.core.plots import Axis, Plot
from models.core.scores import Score, percent

SCORES = {"meld3": Score("MELD 3.0"), "meld": Score("MELD"), "meld_na": Score("MELD-Na")}
SCORES |= {"child_pugh": Score("Child-Pugh"), "risk_90d": Score("90-day mortality", percent)}


def on_the_risk_curve(assessment: Assessment, p: CirrhosisParameters) -> Figure:
    least, most = assessment.span("meld")
    meld = np.linspace(formulas.LEAST, formulas.MOST, 69)
    plot = Plot(
        "MELD on the risk curve",
        Axis("MELD", formulas.LEAST, formulas.MOST),
        Axis("Mortality", 0, 1, percent=True),
        stated(SCORES, assessment, "meld"),
        WIDTH,
        280,
    )
    plot.line(meld, formulas.risk(meld, p.risk_90d), "At 90 days")
    if "risk_6w" in assessment.facts:
        plot.line(meld, formulas.risk(meld, p.risk_6w), "Six weeks after a bleed", 2)
    if least == most:
        mark_patient(plot, least, most, assessment.scores["risk_90d"])
    else:
        within = np.linspace(least, most, 40)
        risks = formulas.risk(within, p.risk_90d)
        plot.band(within, within * 0, risks, RANGE, PATIENT)
        for end in (0, -1):
            plot.segment((within[end], 0), (within[end], risks[end]), PATIENT)
    caption = "From one transplant centre. The tier follows MELD 3.0 and decompensation, not this curve."
    if roughly(assessment.span("risk_90d")[1]).startswith("over"):
        caption += " Few patients lay above 70%, so no finer figure is given there."
    return Figure.of(plot, caption)
