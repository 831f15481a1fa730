"""The American Heart Association's 2017 criteria for complete and incomplete Kawasaki disease."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from models.core.chart import Chart, Result
from models.core.reference import Limit, limit_for
from models.kawasaki.parameters import SIGNS, KawasakiParameters

Verdict = Literal["not met", "suspected", "supported", "complete"]
TIER_OF: dict[Verdict, int] = {"not met": 0, "suspected": 1, "supported": 2, "complete": 2}


class Setting(NamedTuple):
    """What the criteria read beside the score's own inputs."""

    infant: bool
    late_platelets: bool  # counted after the day from which a high count is a criterion
    others: list[str]  # the supplemental criteria met by albumin and urine
    echocardiogram: bool
    alt_above: float
    anaemia_below_z: float


class Reading(NamedTuple):
    verdict: Verdict
    inflamed: bool
    supplemental: list[str]


def other_criteria(results: Mapping[str, Result], p: KawasakiParameters) -> list[str]:
    met = []
    if (albumin := results.get("albumin")) and albumin.comparator != ">" and albumin.value <= p.aha.albumin:
        met.append("albumin")
    urine = results.get("urine_wbc_per_hpf")
    if urine and urine.comparator != "<" and urine.value >= p.aha.urine_wbc_per_hpf:
        met.append("urine_wbc_per_hpf")
    return met


def limits(chart: Chart, results: Mapping[str, Result], p: KawasakiParameters) -> dict[str, Limit]:
    """The AHA leaves a raised ALT and anaemia for age undefined. Only a laboratory's anaemia is in g/dL."""
    found = {"alt": limit_for(chart, results.get("alt"), "upper limit", "alt_above", p.alt_above, p.site_set)}
    anaemia = limit_for(chart, results.get("haemoglobin"), "lower limit", "anaemia_below_z", 0, p.site_set)
    return found | ({"haemoglobin": anaemia} if anaemia.value else {})


def read(
    values: Mapping[str, float], z: float, fever_days: float, setting: Setting, p: KawasakiParameters
) -> Reading:
    """Apply the criteria to the score's inputs, with haemoglobin as the z-score `z`."""
    aha = p.aha
    signs = sum(values[sign] for sign in SIGNS)
    inflamed = values["crp"] >= aha.crp or values["esr"] >= aha.esr
    tests = (
        ("haemoglobin", z < setting.anaemia_below_z),
        ("platelets", setting.late_platelets and values["platelets"] >= aha.platelets),
        ("alt", values["alt"] > setting.alt_above),
        ("wbc", values["wbc"] >= aha.wbc),
    )
    supplemental = [name for name, met in tests if met] + setting.others
    verdict: Verdict = "not met"
    if signs >= aha.complete_signs and fever_days >= aha.complete_days:
        verdict = "complete"
    elif (signs >= aha.incomplete_signs and fever_days >= aha.incomplete_days) or (
        setting.infant and fever_days >= aha.infant_days
    ):
        supported = setting.echocardiogram or (inflamed and len(supplemental) >= aha.supplemental)
        verdict = "supported" if supported else "suspected"
    return Reading(verdict, inflamed, supplemental)
