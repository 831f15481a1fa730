"""How each model is faring, from the daily counts."""

import time
from math import sqrt

from msgspec import Struct
from starlette.responses import Response

from cds.pages.site import PageError, Visit
from cds.pages.wording import result_name
from cds.store.database import Connection
from cds.store.record.audit import Viewer
from cds.store.reporting.daily_counts import (
    LATENCY_MS,
    DailyCounts,
    Sum,
    Sums,
    count_step,
    most_unread,
    read_counts,
    uncounted,
)
from cds.store.reporting.search_gaps import recent_gaps
from hooks.cards import OVERRIDE_REASONS
from models.core.assessment import TIERS
from models.core.vocabulary import ANALYTES, FINDINGS

PERIODS = (7, 30, 90)
BASELINE_DAYS = 90
FEWEST_VALUES = 30  # fewer show no drift, and the mean of very few could be one patient's
NOTABLE_SHIFT = 0.5  # standard deviations
NOTABLE_MISSING = 0.2
UNREAD_SHOWN = 20
COUNTING_SECONDS = 0.5  # by a page. The jobs worker counts the rest, each minute.
COUNTING_STEP = 500
MOST_BEHIND = 10_000

_REASONS = {reason.code: reason.display for reason in OVERRIDE_REASONS} | {"": "No reason given"}
_HELD = {"repeat": "Shown recently", "overridden": "Overridden before", "not-relevant": "Unrelated order"}
_HELD |= {"silent": "The model was silent"}


async def monitoring_page(visit: Visit, _: Viewer) -> Response:
    query = visit.request.query_params
    source, period = query.get("source", "hooks"), query.get("days", "30")
    if source not in ("hooks", "jobs") or period not in map(str, PERIODS):
        raise PageError(400, "There is no such view", "Choose hooks or jobs, over 7, 30 or 90 days.")
    days = int(period)

    def page(connection: Connection) -> Response:
        until = time.monotonic() + COUNTING_SECONDS
        while not count_step(connection, COUNTING_STEP) and time.monotonic() < until:
            pass
        counts = read_counts(connection, source, days, BASELINE_DAYS)
        titles = {model: model for model, _ in counts.recent if model} | visit.site.service.active.titles
        return visit.render(
            "monitoring.html",
            source=source,
            days=days,
            periods=PERIODS,
            baseline_days=BASELINE_DAYS,
            fewest=FEWEST_VALUES,
            counted_to=counts.counted_to,
            behind=uncounted(connection, counts.counted_to, source, MOST_BEHIND),
            most_behind=MOST_BEHIND,
            models=[ModelStatistics(counts, it, titles[it]) for it in sorted(titles, key=titles.__getitem__)],
            silent=visit.site.service.active.titles.keys() - visit.site.service.active.live.keys(),
            paths=_tally(counts.recent, "", "path"),
            latency=_latency(_tally(counts.recent, "", "latency")),
            gaps=recent_gaps(connection, days),
            codes=most_unread(connection, False, days, UNREAD_SHOWN),
            units=most_unread(connection, True, days, UNREAD_SHOWN),
        )

    return await visit.site.query(page)


def _tally(sums: Sums, model: str, measure: str) -> dict[str, int]:
    """The commonest first."""
    found = sums.get((model, measure), {})
    return {key: found[key].count for key in sorted(found, key=lambda key: (-found[key].count, key))}


def _latency(buckets: dict[str, int]) -> dict[str, str]:
    total, within = sum(buckets.values()), {}
    for name, share in (
        (("Median", 0.5), ("95th percentile", 0.95), ("99th percentile", 0.99)) if total else ()
    ):
        enough = (
            f"under {bound:,} ms"
            for bound in LATENCY_MS
            if sum(count for key, count in buckets.items() if float(key) <= bound) >= share * total
        )
        within[name] = next(enough, f"over {LATENCY_MS[-1]:,} ms")
    return within


class InputSummary(Struct):
    """An input over some days. For a finding, the mean is the share in whom it was present."""

    mean: float | None
    variance: float
    missing: float | None

    @classmethod
    def of(cls, sums: Sums, model: str, name: str) -> "InputSummary":
        values = sums.get((model, "input"), {}).get(name, Sum())
        lacking = sums.get((model, "missing"), {}).get(name, Sum()).count
        assessed = sum(
            count for key, count in _tally(sums, model, "result").items() if key != "not-applicable"
        )
        missing = lacking / assessed if assessed >= FEWEST_VALUES else None
        if values.count < FEWEST_VALUES:
            return cls(None, 0, missing)
        mean = values.total / values.count
        return cls(mean, max(values.squares / values.count - mean**2, 0), missing)


class Drift:
    def __init__(self, name: str, before: InputSummary, now: InputSummary) -> None:
        self.name, self.before, self.now = name, before, now
        self.is_finding = name in FINDINGS
        self.unit = ANALYTES[name].unit if name in ANALYTES else ""
        self.shift: float | None = None
        if before.mean is not None and now.mean is not None:
            # The floor, a thousandth of the mean, gives a finite shift between two constants.
            floor = max(abs(before.mean), abs(now.mean), 1e-6) / 1000
            self.shift = (now.mean - before.mean) / max(sqrt((before.variance + now.variance) / 2), floor)
        both = before.missing is not None and now.missing is not None
        self.notable = abs(self.shift or 0) >= NOTABLE_SHIFT or (
            both and abs((now.missing or 0) - (before.missing or 0)) >= NOTABLE_MISSING
        )


class SilentComparison:
    """A silent version against the live one, on the same charts."""

    def __init__(self, met: dict[tuple[str, str], int]) -> None:
        self.met, self.charts = met, sum(met.values())
        self.agreed = sum(count for (live, silent), count in met.items() if live == silent)
        self.live, self.silent = (_in_order({pair[side] for pair in met}) for side in (0, 1))


def _in_order(results: set[str]) -> list[str]:
    return sorted(results, key=lambda it: (TIERS.index(it) if it in TIERS else len(TIERS), it))


class RuleStatistics(Struct):
    id: str
    held: int
    fired: int
    accepted: int
    overridden: int


class ModelStatistics:
    def __init__(self, counts: DailyCounts, model: str, title: str) -> None:
        self.id, self.title, recent = model, title, counts.recent
        results = _tally(recent, model, "result")
        self.results = [(result_name(result), results[result]) for result in _in_order(set(results))]
        self.assessed = sum(results.values())
        self.unchecked = sum(_tally(recent, model, "unchecked").values())
        self.fired = sum(_tally(recent, model, "fired").values())
        outcomes = _tally(recent, model, "outcome")
        self.accepted, self.overridden = outcomes.get("accepted", 0), outcomes.get("overridden", 0)
        self.reasons = [(_REASONS.get(key, key), n) for key, n in _tally(recent, model, "reason").items()]
        by_rule = [_tally(recent, model, it) for it in ("rule", "carded", "accepted", "overridden")]
        self.rules = [
            RuleStatistics(rule, *(tally.get(rule, 0) for tally in by_rule))
            for rule in by_rule[1] | by_rule[0]
        ]
        self.held = [(_HELD.get(key, key), n) for key, n in _tally(recent, model, "held").items()]

        names = {
            name
            for sums in (recent, counts.earlier)
            for kind in ("input", "missing")
            for name in sums.get((model, kind), ())
        }
        drifts = [
            Drift(name, InputSummary.of(counts.earlier, model, name), InputSummary.of(recent, model, name))
            for name in names
        ]
        self.drifts = sorted(
            (it for it in drifts if it.now.mean is not None or it.now.missing or it.before.mean is not None),
            key=lambda it: (not it.notable, it.name),
        )
        self.drifted = sum(it.notable for it in self.drifts)

        met: dict[str, dict[tuple[str, str], int]] = {}
        for key, count in _tally(recent, model, "trial").items():
            version, live, silent = key.split(" ", 2)
            met.setdefault(version, {})[live, silent] = count
        self.trials = {version: SilentComparison(pairs) for version, pairs in sorted(met.items())}
