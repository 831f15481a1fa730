"""The conditions of rules.toml."""

from math import inf

from models.core.assessment import Assessment, Used
from models.core.chart import DAY, Chart, Finding, Result
from models.core.context import pending, taking
from models.core.phrases import in_sentence, listed, value_of
from models.core.reference import limit_for
from models.core.rules import Case, Match, on_record
from models.core.vocabulary import ORDERED
from models.kawasaki.illness import events_since, illness_of, is_fever, last_fever
from models.kawasaki.parameters import SIGNS, KawasakiParameters

_SITES = dict(zip(SIGNS, ("hands and feet", "eyes", "mouth", "skin", "neck nodes"), strict=True))
_TESTS = {"blood_count": "platelets", "urinalysis": "urine_wbc_per_hpf"}
_TESTS |= {name: name for name in ("crp", "esr", "alt", "albumin")}


class Child(Case[KawasakiParameters]):
    def __init__(self, chart: Chart, assessment: Assessment, p: KawasakiParameters) -> None:
        super().__init__(chart, assessment, p)
        self.illness = illness = illness_of(chart, p)
        self.facts, self.day, self.count = assessment.facts, illness.day, illness.present
        self.seen = {name: it for name, it in illness.signs.items() if it.present}
        self.unrecorded = [name for name in SIGNS if name not in illness.signs]
        self.events = events = events_since(chart, chart.as_of - p.history_days * DAY)
        self.doses = [
            it for it in chart.findings.get("ivig", ()) if "ivig" in events and it.present and it.time
        ]
        self.diagnosis = events.get("kawasaki_disease")
        echo = events.get("coronary_abnormality")
        self.aneurysm = echo if echo and echo.present else None
        self.infection = chart.confirmed(
            "other_infection", (chart.as_of - illness.began) / DAY + p.prodrome_days
        )
        self.fever = last_fever(chart, p)
        self.has_fever = illness.febrile and not (self.fever and self.fever.ended)
        self.verdict = self.facts.get("aha", "not met")
        self.limits |= self.facts.get("limits", {})
        self.done = {order for order, name in _TESTS.items() if chart.latest(name, p.panel_days)}
        if echo or "echocardiogram" in events:
            self.done.add("echocardiogram")

    @property
    def is_treated(self) -> bool:
        """Immunoglobulin has other uses."""
        return bool(self.doses and (self.diagnosis or self.aneurysm or self.count >= 2))

    @property
    def signs(self) -> str:
        seen = (
            f"{self.count} of 5 signs: {listed([in_sentence(it) for it in self.seen])}." if self.seen else ""
        )
        if not self.unrecorded or self.count >= self.p.aha.complete_signs:
            return seen or "No principal sign is present."
        return f"{seen} Not recorded: {listed([_SITES[it] for it in self.unrecorded])}.".lstrip()

    @property
    def support(self) -> str:
        inputs, met = self.assessment.inputs, self.facts.get("supplemental", [])
        markers = [f"{in_sentence(name)} {inputs[name].show()}" for name in ("crp", "esr") if name in inputs]
        if not self.facts.get("inflamed"):
            return ""
        named = f": {listed([in_sentence(name) for name in met])}" if met else ""
        return f"{listed(markers)}, with {len(met)} of 6 supporting results{named}."

    @property
    def next_step(self) -> str:
        if self.unrecorded:
            return f"examine {listed([_SITES[it] for it in self.unrecorded])}"
        return "re-examine within a day or two if fever persists"

    def least_tier(self) -> str:
        tier: str = self.facts.get("tiers", {}).get("combined", ["low"])[0]
        return tier if self.day else "low"

    def match(
        self,
        more: dict[str, Result | Finding | None] | None = None,
        level: float | None = None,
        orders: tuple[str, ...] = (),
        **words: object,
    ) -> Match:
        inputs = self.assessment.inputs
        results: dict[str, Used | None] = {it: inputs.get(it) for it in ("illness_day", "crp", "esr")}
        results |= {name: inputs[name] for name in self.facts.get("supplemental", ())}
        evidence = {**(more or {}), **results, **self.seen}
        began = self.illness.began - (self.p.prodrome_days + 1) * DAY if self.day else 0
        return Match(evidence, self.count if level is None else level, (), began, orders, **words)


def _low_pressure(case: Child) -> Result | Finding | None:
    years, pressure = case.chart.age or 0, case.chart.latest("systolic_pressure", 1)
    limit = 60 if years < 28 / 365 else 70 if years < 1 else min(70 + 2 * int(years), 90)
    return pressure if pressure and pressure.value < limit else case.chart.active("shock", 1)


def shock(case: Child) -> Match | None:
    if not (case.has_fever and (case.count or case.diagnosis) and (low := _low_pressure(case))):
        return None
    if isinstance(low, Result):
        return case.match({"systolic_pressure": low}, low.value)
    return case.match({"shock": low}, 0)


def mis_c(
    case: Child, covid_days: float, troponin: float, platelets: float, lymphocytes: float
) -> Match | None:
    chart, days = case.chart, case.p.panel_days
    crp = chart.latest("crp", days)
    if not (case.has_fever and crp and crp.value >= case.p.aha.crp) or case.is_treated:
        return None
    covid = chart.active("covid", covid_days, covid_days) or chart.active("mis_c", case.p.history_days)
    heart, count, cells = (chart.latest(it, days) for it in ("troponin", "platelets", "lymphocytes_abs"))
    limit = limit_for(chart, heart, "upper limit", "mis-c.troponin", troponin, case.p.site_set)
    case.limits["troponin"] = limit.show("troponin", heart.reported if heart else "")
    heart = heart if heart and heart.comparator != "<" and heart.value > limit.value else None
    count = count if count and count.value < platelets else None
    features = {
        "shock": _low_pressure(case),
        "raised troponin": heart,
        "low platelets" if count else "low lymphocytes": count or (cells and cells.value < lymphocytes),
        "skin or mucosal signs": case.count,
    }
    met = [name for name, found in features.items() if found]
    if len(met) < (2 if covid else 3):
        return None
    return case.match(
        {"covid": covid, "troponin": heart, "platelets": count}, len(met), features=", ".join(met)
    )


def resistant(case: Child, hours: float) -> Match | None:
    if not (case.is_treated and case.has_fever):
        return None
    due = max(it.end or it.time or 0 for it in case.doses) + hours * 3600
    since = max(due, case.chart.as_of - case.p.afebrile_days * DAY)
    hot = [
        it for it in case.chart.results.get("temperature", ()) if it.time >= since and is_fever(it, case.p)
    ]
    said = [it for it in case.chart.findings.get("fever", ()) if it.present and (it.time or 0) >= since]
    if not (hot or said):
        return None
    evidence = {"temperature": hot[-1] if hot else None, "fever": said[-1] if said else None}
    return Match({**evidence, "ivig": case.doses[-1]}, began=due)


def treated_aneurysm(case: Child) -> Match | None:
    if not (case.is_treated and case.aneurysm):
        return None
    return Match(
        {"coronary_abnormality": case.aneurysm, "ivig": case.doses[-1]}, echo_date=case.aneurysm.date
    )


def treated(case: Child) -> Match | None:
    imaged = "echocardiogram" in case.done or pending(case.chart, "echocardiogram")
    return None if imaged else treated_and_imaged(case)


def treated_and_imaged(case: Child) -> Match | None:
    return (
        Match({"ivig": case.events["ivig"]}, dose_date=case.events["ivig"].date) if case.is_treated else None
    )


def aneurysm(case: Child) -> Match | None:
    if not (case.aneurysm and case.fever):
        return None
    return case.match({"coronary_abnormality": case.aneurysm}, echo_date=case.aneurysm.date)


def complete(case: Child) -> Match | None:
    return case.match() if case.verdict == "complete" else None


def supported(case: Child) -> Match | None:
    return case.match() if case.verdict == "supported" else None


def high_score(case: Child) -> Match | None:
    return case.match() if case.least_tier() == "high" else None


def diagnosed_untreated(case: Child, days: float) -> Match | None:
    first = next((it for it in case.chart.findings.get("kawasaki_disease", ()) if it.present), None)
    if not (first and first.time and case.chart.is_recent(first, days)):
        return None
    return Match({"kawasaki_disease": first}, since=first.date)


def peeling(case: Child, fever_days: float, from_day: float) -> Match | None:
    if not case.fever or case.fever.days < fever_days or "echocardiogram" in case.done:
        return None
    late = case.fever.began + (from_day - 1) * DAY
    hands = next((it for it in case.chart.findings.get("extremity_changes", ())[::-1] if it.present), None)
    platelets = case.chart.latest("platelets", (case.chart.as_of - late) / DAY)
    if hands and (hands.time or 0) >= late:
        sign = "Peeling or changed hands or feet"
    elif platelets and platelets.value >= case.p.aha.platelets and case.count:
        sign = f"Platelets of {value_of('platelets', platelets)}"
    else:
        return None
    return case.match({"platelets": platelets}, late_sign=sign, days_of_fever=case.fever.days)


def many_signs(case: Child) -> Match | None:
    if case.count < case.p.aha.complete_signs or not case.illness.febrile:
        return None
    step = (
        "seek paediatric review today"
        if case.day
        else "ask how long the fever has lasted, and seek review today"
    )
    return case.match(duration_step=step)


def suspected_calm(case: Child) -> Match | None:
    measured = sum(name in case.assessment.inputs for name in ("crp", "esr"))
    calm = not case.facts.get("inflamed") and measured >= (1 if case.infection else 2)
    return case.match() if case.verdict == "suspected" and calm else None


def suspected(case: Child) -> Match | None:
    if case.verdict != "suspected":
        return None
    if case.facts["inflamed"]:
        return case.match(orders=("echocardiogram",), step="consider an echocardiogram")
    return case.match(
        step=f"check {listed([it.upper() for it in ('crp', 'esr') if it not in case.assessment.inputs])}"
    )


def long_infant_fever(case: Child, months: float) -> Match | None:
    is_long = case.illness.fever_days >= case.p.aha.infant_days and 12 * (case.chart.age or inf) < months
    return case.match() if is_long and case.has_fever and case.facts.get("inflamed") else None


def intermediate_score(case: Child) -> Match | None:
    return case.match() if case.least_tier() == "intermediate" and not case.infection else None


def duration_unknown(case: Child) -> Match | None:
    return case.match() if case.facts and case.day is None else None


def live_question(case: Child, supporting: float, years: float) -> Match | None:
    facts, p = case.facts, case.p
    if not (facts and case.day and case.has_fever) or case.assessment.result == "low":
        return None
    is_calm = not facts["inflamed"] and not case.assessment.inputs.keys().isdisjoint(("crp", "esr"))
    is_live = (
        case.count >= 2
        or facts["infant"]
        or (
            facts["inflamed"] and len(facts["supplemental"]) >= supporting and (case.count or case.unrecorded)
        )
        or (
            case.illness.fever_days >= p.aha.incomplete_days
            and not case.infection
            and case.count + len(case.unrecorded) >= p.aha.incomplete_signs
            and (case.count or ((case.chart.age or 0) < years and not is_calm))
        )
    )
    return case.match() if is_live else None


def signing_nsaid(case: Child) -> Match | None:
    diagnosis, aspirin = case.chart.active("kawasaki_disease"), taking(case.chart, "antiplatelet")
    return Match({"kawasaki_disease": diagnosis, "antiplatelet": aspirin}) if diagnosis and aspirin else None


def ordered_not_given(case: Child) -> Match | None:
    order = case.chart.finding(ORDERED["ivig"], case.p.history_days)
    if not order or case.doses:
        return None
    return Match({}, state=f" on {order.date}" + " and is on hold or stopped" * (order.end is not None))


def other_infection(case: Child) -> Match | None:
    return on_record("other_infection", case.infection)


def fever_unconfirmed(case: Child) -> Match | None:
    if not (case.has_fever and case.fever) or case.is_treated:
        return None
    is_old = case.chart.as_of - (case.fever.newest.time or 0) > case.p.afebrile_days * DAY
    return Match({}, last=case.fever.newest.date) if is_old else None
