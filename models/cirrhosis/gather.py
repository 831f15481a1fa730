"""From a chart to the limits that the liver scores are worked out over."""

from math import inf

from msgspec import Struct

from models.cirrhosis.formulas import COLUMNS
from models.cirrhosis.history import SIGNS, bleeds, decompensation, newest_word
from models.cirrhosis.parameters import CirrhosisParameters
from models.core.assessment import Used
from models.core.chart import DAY, Chart, Result
from models.core.context import on_dialysis
from models.core.model import bounds
from models.core.shapes import Pair

LABS = COLUMNS[:5]
MELD_LABS = COLUMNS[:3]

_MALE = {"male": (1, 1), "female": (0, 0), None: (0, 1)}


class LiverInputs(Struct, gc=False):
    limits: list[float]  # the least and the most of each of COLUMNS in turn, then of the two SIGNS
    inputs: dict[str, Used]
    missing: list[str]
    rebleeding: tuple[bool, bool]  # at the least and at the most
    on_dialysis: bool
    anticoagulated: bool
    acute_bleed: bool
    bleeds: int
    decompensation: list[str]

    def may_be_decompensated(self, absent: list[str]) -> bool:
        worst = self.limits[2 * len(COLUMNS) + 1 :: 2]
        return any(grade > 0 and sign not in absent for sign, grade in zip(SIGNS, worst, strict=True))


def gather(chart: Chart, p: CirrhosisParameters) -> LiverInputs:
    inputs: dict[str, Used] = {}
    missing: list[str] = []
    limits = _labs(chart, p, inputs, missing)
    limits += _MALE[chart.sex]
    if chart.sex:
        inputs["sex"] = Used(chart.sex)
    else:
        missing.append("sex")
    for sign, grade in SIGNS.items():
        limits += _grade(chart, sign, grade, p, inputs, missing)

    dialysis = on_dialysis(chart, p.treatment_days, p.dialysis_creatinine_from, p.treatment_ended_days)
    if dialysis:
        limits[2:4] = inf, inf
        if "creatinine" in missing:
            missing.remove("creatinine")
    elif "dialysis" not in chart.findings and "dialysis" not in p.absent_unless_recorded:
        limits[3] = inf
        missing.append("dialysis")

    history = bleeds(chart, p.bleed_gap_days, p.rebleeding_days)
    rebled = bool(history.rebleeding and history.rebleeding.present)
    unknown = history.rebleeding is None and "variceal_rebleeding" not in p.absent_unless_recorded
    if unknown:
        missing.append("variceal_rebleeding")
    bleed = history.newest
    acute = bool(bleed and bleed.time is not None and chart.as_of - bleed.time <= p.acute_bleed_days * DAY)

    anticoagulant = chart.active("anticoagulant", ended_days=p.treatment_ended_days)
    signs = decompensation(chart, p.sign_days)
    if bleed and chart.is_recent(bleed, p.rebleeding_days):
        signs["variceal_bleeding"] = bleed
    for name, finding in (
        ("cirrhosis", chart.current("cirrhosis")),
        ("dialysis", dialysis),
        ("variceal_rebleeding", history.rebleeding),
        ("anticoagulant", anticoagulant),
        *(item for item in signs.items() if item[0] not in SIGNS),
    ):
        if finding:
            inputs[name] = Used.of_finding(finding)
    return LiverInputs(
        limits,
        inputs,
        missing,
        (rebled, rebled or unknown),
        bool(dialysis),
        bool(anticoagulant),
        acute,
        history.episodes,
        list(signs),
    )


def _labs(chart: Chart, p: CirrhosisParameters, inputs: dict[str, Used], missing: list[str]) -> list[float]:
    """The newest of each, unless it is much older than the newest of MELD's three."""
    results = [chart.latest(name, p.lab_days) for name in LABS]
    since = max([result.time for result in results[:3] if result], default=-inf) - p.spread_days * DAY
    limits: list[float] = []
    for name, result in zip(LABS, results, strict=True):
        if result and result.time >= since:
            inputs[name] = Used.of_result(name, result)
            limits += bounds(name, result, p.usual)
        else:
            missing.append(name)
            limits += bounds(name, None, p.usual)
    return limits


def _grade(
    chart: Chart, sign: str, grade: str, p: CirrhosisParameters, inputs: dict[str, Used], missing: list[str]
) -> Pair:
    """A sign that is recorded without a grade may have any grade but none."""
    word = newest_word(chart, sign, p.sign_days)
    if isinstance(word, Result):
        inputs[grade] = Used.of_result(grade, word)
        return bounds(grade, word)
    if word is None:
        missing.append(sign)
        return bounds(grade, None)
    inputs[sign] = Used.of_finding(word)
    return (1, bounds(grade, None)[1]) if word.present else (0, 0)
