"""When each fact came to be on the chart, and until when it stood so.

An export has each resource as it ended up. What came later (an end, an abatement, a withdrawal) is undone,
and the one reader then reads each earlier state. Days are ordinals, and local to where a time was written.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date, datetime

from msgspec.structs import astuple, replace

from cds.files.facts import ALWAYS, NEVER, DatedFact
from fhir_mappings.cache import Cache
from fhir_mappings.facts import Fact, Stage, patient_id
from fhir_mappings.history import status_codes
from fhir_mappings.narrow import Json
from fhir_mappings.observations import ALL_TIME, Since, time_text
from fhir_mappings.reader import Reader
from fhir_mappings.resources import Coding, Concept, Period, Resource
from fhir_mappings.shipped import OURS
from fhir_mappings.times import moment
from models.core.chart import DAY

AT_EXPORT = NEVER - 1  # on no day of the replay, though the outcomes may use it

# What the export leaves in doubt about a fact's days.
NOT_ISSUED, NOT_RECORDED, UNDATED = "not_issued", "not_recorded", "undated"
CHANGED_BY_STAMP, CHANGE_UNDATED = "changed_by_stamp", "change_undated"

_REPORTS = ("Observation", "DiagnosticReport")
_REVISED = ("amended", "corrected", "appended")
_NO_RESULT = ("registered", "cancelled", "entered-in-error")
_BEFORE_WITHDRAWAL = {
    "Observation": "final",
    "DiagnosticReport": "final",
    "QuestionnaireResponse": "completed",
    "Procedure": "completed",
    "MedicationAdministration": "completed",
    "Encounter": "finished",
}
_ORDERS = ("MedicationRequest", "MedicationStatement", "ServiceRequest")
_CLOSED = ("completed", "stopped", "revoked", "cancelled", "on-hold", "entered-in-error")
_NO_PERIOD = Period()
# To read a Condition that only an outcome names, it stands in as a finding that is kept once it has ended.
_ANY_DIAGNOSIS = Concept((Coding(OURS, "covid"),))


def _last_day(text: str) -> int:
    when = moment(text)
    return date.fromisoformat(when.date).toordinal() + max(round(when.span / DAY) - 1, 0) if when else ALWAYS


_DAYS = Cache(_last_day)


def day_of(text: str) -> int:
    """Of a FHIR date or time. A bare month or year gives its last day, and anything else ALWAYS."""
    return _DAYS[text[:10]]


def iso(day: int) -> str:
    return date.fromordinal(day).isoformat()


class DatingReader(Reader):
    """`codes` are diagnoses to keep besides those that models read. Each becomes a finding of that name."""

    def __init__(self, reader: Reader, codes: Collection[str] = ()) -> None:
        super().__init__(reader.terminology)
        self._plain, self._outcome_codes = reader, codes

    def read(self, resource: Resource, server: str | None = None, since: Since = ALL_TIME) -> Sequence[Fact]:
        kind, facts = resource.resourceType, self._read(resource, server)
        if kind == "Patient":
            return self._lifetime(resource, facts)
        if not facts and kind != "Observation" and resource.status not in _CLOSED:
            return ()
        began, doubt = _first_known(resource, facts)
        dated: list[DatedFact] = []
        until = NEVER
        while undone := _undo(resource, facts):
            earlier, when = undone
            changed = day_of(when or _stamp(resource))
            if not when and doubt != UNDATED and changed == ALWAYS:
                doubt = CHANGE_UNDATED
            if changed <= began:
                break
            if not when and doubt != UNDATED:
                doubt = CHANGED_BY_STAMP
            if changed < until:
                dated += _dated(facts, changed, until, doubt)
                until = changed
            resource, facts = earlier, self._read(earlier, server)
        dated += _dated(facts, began, until, doubt)
        if kind in _REPORTS and began != ALWAYS and resource.status not in _NO_RESULT:
            # Any result brings a look, whether or not a model reads it.
            if not dated and kind == "Observation" and resource.subject:
                patient = patient_id(resource.subject.reference, server)
                return [DatedFact(patient, "", "", Stage.PENDING, since=began, is_result=True)]
            for fact in dated:
                fact.is_result = fact.since == began
        return dated

    def read_many(
        self,
        texts: Sequence[Json],
        server: str | None = None,
        since: Since = ALL_TIME,
        met: set[str] | None = None,
    ) -> tuple[list[Fact], list[int]]:
        """Dating takes the whole of each resource."""
        return [], list(range(len(texts)))

    def _read(self, resource: Resource, server: str | None) -> Sequence[Fact]:
        facts = self._plain.read(resource, server)
        if self._outcome_codes and resource.resourceType == "Condition" and resource.code:
            named = [it for it in self._outcome_codes if any(_is(one, it) for one in resource.code.coding)]
            stand_in = self._plain.read(replace(resource, code=_ANY_DIAGNOSIS), server) if named else ()
            return [*facts, *(replace(fact, name=code) for fact in stand_in for code in named)]
        return facts

    def _lifetime(self, patient: Resource, facts: Sequence[Fact]) -> list[DatedFact]:
        if not any(fact.person and fact.person.deceased for fact in facts):
            return _dated(facts, ALWAYS, NEVER, "")
        died = day_of(patient.deceasedDateTime) or AT_EXPORT
        alive = self._plain.read(replace(patient, deceasedBoolean=False, deceasedDateTime=""))
        return _dated(alive, ALWAYS, died, "") + _dated(facts, died, NEVER, "")


def _is(coding: Coding, code: str) -> bool:
    """In ICD, a code covers those below it."""
    own, code = coding.code.upper().replace(".", ""), code.upper().replace(".", "")
    return own == code or ("icd" in coding.system.lower() and own.startswith(code))


def _dated(facts: Sequence[Fact], since: int, until: int, doubt: str) -> list[DatedFact]:
    dated = []
    for fact in facts:
        dated.append(it := DatedFact(*astuple(fact)))
        it.since, it.until, it.doubt = since, until, doubt
    return dated


def _stamp(resource: Resource) -> str:
    """When it was last changed. A first version never was: its stamp may be that of a bulk load."""
    meta = resource.meta
    return meta.lastUpdated if meta and meta.versionId not in ("1", 1) else ""


def _first_known(resource: Resource, facts: Sequence[Fact]) -> tuple[int, str]:
    """The latest of the days on which it happened, was written down and was reported."""
    kind, doubt = resource.resourceType, ""
    if kind in _REPORTS or kind == "QuestionnaireResponse":
        taken = time_text(resource)
        day = max(day_of(taken), day_of((resource.effectivePeriod or _NO_PERIOD).end))
        for it in (resource, *resource.contained):
            if it.issued and it.issued[:10] != taken[:10]:
                day = max(day, _local_day(it.issued, taken))
            # The value that a correction replaced is lost, and many systems leave `issued` as it was.
            if it.status in _REVISED:
                day = max(day, _local_day(_stamp(resource), taken))
        if not (resource.issued or resource.authored):
            doubt = NOT_ISSUED
    else:
        period = resource.period or resource.performedPeriod or resource.effectivePeriod or _NO_PERIOD
        happened = (
            resource.onsetDateTime,
            (resource.onsetPeriod or _NO_PERIOD).start,
            period.start or period.end,
        )
        written = resource.recordedDate, resource.authoredOn, resource.dateAsserted
        day = max(map(day_of, (*happened, *written)))
        if kind == "Condition" and not resource.recordedDate:
            doubt = NOT_RECORDED
        day = max(day, day_of(resource.performedDateTime), day_of(resource.effectiveDateTime))
    for fact in facts:
        if item := fact.result or fact.finding or fact.aside:
            day = max(day, day_of(item.date))
    # A record too broken to name may have held anything, on any day.
    is_named = not facts or any(fact.name or not fact.aside for fact in facts)
    return day, UNDATED if day == ALWAYS and is_named else doubt


def _local_day(time: str, beside: str) -> int:
    """Servers give instants in UTC, where an evening's report may bear the next day's date."""
    with suppress(ValueError, OverflowError):
        instant, zone = datetime.fromisoformat(time), datetime.fromisoformat(beside).tzinfo
        if instant.tzinfo and zone:
            return instant.astimezone(zone).toordinal()
    return day_of(time)


def _undo(resource: Resource, facts: Sequence[Fact]) -> tuple[Resource, str] | None:
    """The resource before its last change, and when that was if it says. None where it shows no change."""
    kind, status = resource.resourceType, resource.status
    if kind == "Condition":
        return _undo_condition(resource, facts[0].stage) if facts else None
    if status == "entered-in-error" and kind in _BEFORE_WITHDRAWAL:
        return replace(resource, status=_BEFORE_WITHDRAWAL[kind]), ""
    if kind in _REPORTS:
        return None
    for field in ("period", "performedPeriod", "effectivePeriod"):
        if (period := getattr(resource, field)) and period.end and facts and facts[0].stage < Stage.WITHDRAWN:
            return replace(resource, status="in-progress", **{field: Period(period.start)}), period.end
    return (replace(resource, status="active"), "") if kind in _ORDERS and status in _CLOSED else None


def _undo_condition(condition: Resource, stage: Stage) -> tuple[Resource, str] | None:
    if stage is Stage.WITHDRAWN:
        verification = status_codes(condition.verificationStatus)
        if "differential" in verification:
            return None
        return replace(
            condition, verificationStatus="" if "entered-in-error" in verification else "provisional"
        ), ""
    if stage is not Stage.ENDED:
        return None
    abated = condition.abatementPeriod or _NO_PERIOD
    active = replace(
        condition,
        clinicalStatus="active",
        abatementDateTime="",
        abatementPeriod=None,
        abatementString="",
        abatementAge=None,
        abatementRange=None,
    )
    return active, condition.abatementDateTime or abated.end or abated.start
