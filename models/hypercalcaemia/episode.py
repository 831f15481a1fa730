"""Which calcium results make up the present episode, and which other results belong with them."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from models.core.assessment import Used
from models.core.chart import DAY, Chart, Result
from models.core.model import bounds
from models.core.phrases import value_of
from models.core.reference import Limit, limit_for
from models.core.units import as_reported
from models.hypercalcaemia.parameters import TERMS, HypercalcaemiaParameters

CALCIUMS = ("calcium_total", "calcium_corrected", "calcium_ionised")
UREA_PER_NITROGEN = 2.144
# For each term, the analytes that can supply it, the preferred one first.
SOURCES = {term: (term,) for term in TERMS} | {
    "bicarbonate": ("bicarbonate", "total_co2"),
    "urea": ("urea", "urea_nitrogen"),
}
Panel = list[tuple[str, Result] | None]  # the analyte and its result, in the order of TERMS

# The upper limit in SI units, 2.60 mmol/L, converts to 10.42 mg/dL and must not read as above 10.4.
_CONVERSION_SLACK = 0.025
_MG_DL_PER_MMOL_L = 4.008
_time = attrgetter("time")


class Draw(Struct, gc=False):
    """The calcium results of one sample."""

    time: float
    results: dict[str, Result]  # by analyte, with the albumin where we made the adjustment
    lead: str = ""  # the analyte that shows the calcium to be highest; "" where none is high
    severity: int = 0  # 1 mild, 2 moderate, 3 severe
    overruled: bool = False  # the total is high, and the ionised calcium is not


class Episode(Struct, gc=False):
    draws: list[Draw]  # an unbroken run of high calcium, oldest first
    last_normal: float  # the time of the sample before the run, or 0


def draw_at(chart: Chart, until: float, p: HypercalcaemiaParameters) -> Draw | None:
    """The newest sample taken no later than `until`."""
    results = {}
    time = float("-inf")
    for name in CALCIUMS:
        series = chart.results.get(name)
        if series and series[0].time <= until:
            result = (
                series[-1] if series[-1].time <= until else series[bisect_right(series, until, key=_time) - 1]
            )
            results[name] = result
            time = max(time, result.time)
    if not results:
        return None
    if len(results) > 1:
        since = time - p.same_draw_hours * 3600
        results = {name: result for name, result in results.items() if result.time >= since}
    _adjust(chart, results, p)
    draw = Draw(time, results)
    _grade(chart, draw, p)
    return draw


def _adjust(chart: Chart, results: dict[str, Result], p: HypercalcaemiaParameters) -> None:
    """Add an adjusted calcium where the laboratory gave none, and it is at least the value worked out."""
    total = results.get("calcium_total")
    if total is None or total.comparator == "<" or "calcium_corrected" in results:
        return
    albumin = chart.nearest("albumin", total.time, p.albumin_days)
    if albumin is None or albumin.comparator == ">":
        return
    value = total.value + p.albumin_adjustment.slope * (p.albumin_adjustment.normal - albumin.value)
    results["albumin"] = albumin
    results["calcium_corrected"] = Result(
        total.time, total.date, value, total.source, ">" if total.comparator or albumin.comparator else ""
    )


def upper_limit(chart: Chart, draw: Draw, name: str, p: HypercalcaemiaParameters) -> Limit:
    """An adjusted calcium with no range of its own takes that of the total."""
    result = draw.results[name]
    if name == "calcium_ionised":
        return limit_for(chart, result, "upper limit", "ionised_above", p.ionised_above, p.site_set)
    ranged = result if result.normal else draw.results.get("calcium_total")
    return limit_for(chart, ranged, "upper limit", "calcium_above", p.calcium_above, p.site_set)


def _grade(chart: Chart, draw: Draw, p: HypercalcaemiaParameters) -> None:
    total, adjusted, ionised = map(draw.results.get, CALCIUMS)
    if (
        ionised
        and ionised.comparator != ">"
        and ionised.value <= upper_limit(chart, draw, CALCIUMS[2], p).value
    ):
        adjusted, draw.overruled = None, True
    # Our own adjustment of a calcium in mg/dL went through no conversion.
    adjusted_slack = 1e-9 if total and not total.reported and "albumin" in draw.results else _CONVERSION_SLACK
    for name, result, (moderate, severe), slack in (
        ("calcium_total", total, p.calcium_severity, _CONVERSION_SLACK),
        ("calcium_ionised", ionised, p.ionised_severity, _CONVERSION_SLACK / 8),
        ("calcium_corrected", adjusted, p.calcium_severity, adjusted_slack),
    ):
        if result is None or result.comparator == "<":
            continue
        limit = upper_limit(chart, draw, name, p).value
        if result.value > (limit - slack if result.comparator else limit + slack):
            severity = 1 + (result.value + slack >= moderate) + (result.value + slack >= severe)
            if severity > draw.severity:
                draw.lead, draw.severity = name, severity


def level_of(draw: Draw, p: HypercalcaemiaParameters) -> float:
    """The highest of a sample's calciums, with ionised calcium on the scale of the total."""
    scale = {"calcium_ionised": p.calcium_above / p.ionised_above}
    return max(it.value * scale.get(name, 1) for name, it in draw.results.items() if name in CALCIUMS)


def _as_reported(draw: Draw) -> None:
    """Put our own adjustment in the unit that the laboratory used for the total."""
    if "albumin" in draw.results and (total := draw.results["calcium_total"].reported):
        ours = draw.results["calcium_corrected"]
        in_moles = f"{ours.value / _MG_DL_PER_MMOL_L:.2f} mmol/L"
        reported = in_moles if "mmol" in total.lower() else as_reported("calcium_total", ours.value, total)
        draw.results["calcium_corrected"] = replace(ours, reported=reported)


def shown(draw: Draw) -> str:
    """The leading calcium."""
    lead = draw.results[draw.lead]
    if draw.lead == "calcium_corrected" and "albumin" in draw.results and not lead.reported:
        return f"{lead.comparator}{round(lead.value, 1 if lead.value >= 10.45 else 2):g} mg/dL"
    return value_of(draw.lead, lead)


def episode_of(chart: Chart, p: HypercalcaemiaParameters) -> Episode:
    """Follow high calcium back from the newest sample."""
    draws: list[Draw] = []
    since = chart.as_of - p.history_days * DAY
    draw = draw_at(chart, chart.as_of, p)
    while draw and draw.severity and (not draws or (draw.time >= since and not draw.overruled)):
        draws.append(draw)
        draw = draw_at(chart, draw.time - p.same_draw_hours * 3600 - 1, p)
    if draws:
        _as_reported(draws[0])
    return Episode(draws[::-1], draw.time if draw and draw.time >= since else 0)


def first_panel(chart: Chart, episode: Episode, p: HypercalcaemiaParameters) -> tuple[Draw, Panel]:
    """The episode's first results, which treatment has moved least. Later ones only if they are fuller."""
    since = episode.draws[-1].time - p.episode_days * DAY
    first, *later = (draw for draw in episode.draws if draw.time >= since)
    best, panel = first, _panel_at(chart, first.time, p)
    if later:
        never_measured = sum(chart.results.keys().isdisjoint(names) for names in SOURCES.values())
        for draw in later:
            if panel.count(None) == never_measured:
                break
            other = _panel_at(chart, draw.time, p)
            if other.count(None) < panel.count(None):
                best, panel = draw, other
    return best, panel


def _panel_at(chart: Chart, time: float, p: HypercalcaemiaParameters) -> Panel:
    panel: Panel = []
    for term, names in SOURCES.items():
        found = None
        for name in names:
            if name in chart.results:
                result = chart.nearest(name, time, p.esr_days if term == "esr" else p.panel_days)
                if result and (found is None or abs(result.time - time) < abs(found[1].time - time)):
                    found = name, result
        panel.append(found)
    return panel


def pth_of(chart: Chart, episode: Episode, p: HypercalcaemiaParameters) -> Result | None:
    """PTH tells the cause only if calcium was high when it was taken, and not much lower than now."""
    if (pth := chart.latest("pth", p.history_days)) is None:
        return None
    if any((it.time or 0) > pth.time for it in chart.findings.get("parathyroidectomy", ()) if not it.noted):
        return None
    start, same_draw = episode.draws[0].time, p.same_draw_hours * 3600
    then = draw_at(chart, pth.time + same_draw, p)
    is_stale = pth.time < episode.draws[-1].time - p.pth_lead_days * DAY
    if then and is_stale and level_of(episode.draws[-1], p) - level_of(then, p) >= p.pth_outgrown_by:
        return None
    in_run = pth.time >= start - same_draw
    just_before = pth.time > episode.last_normal + same_draw and pth.time >= start - p.pth_lead_days * DAY
    since = max(pth.time - p.pth_lead_days * DAY, chart.as_of - p.calcium_days * DAY)
    return pth if in_run or just_before or (then and then.severity and then.time >= since) else None


def limits_of(panel: Sequence[tuple[str, Result | Used] | None], p: HypercalcaemiaParameters) -> list[float]:
    """The least and the most of each term in turn."""
    limits: list[float] = []
    for term, found in zip(TERMS, panel, strict=True):
        name, result = found or (term, None)
        limits += (
            it * UREA_PER_NITROGEN if name == "urea_nitrogen" else it for it in bounds(name, result, p.usual)
        )
    return limits
