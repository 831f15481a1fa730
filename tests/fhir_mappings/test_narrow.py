"""Observations read in bulk say just what they say one at a time."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs
from msgspec.msgpack import encode

from fhir_mappings.narrow import Observation, observations_in, widened
from fhir_mappings.reader import Reader
from fhir_mappings.resources import Valued, decode
from tests.fhir_mappings.records import CALCIUM, NOW, READER, concept, observation

_PART = {"code": concept(CALCIUM), "valueQuantity": {"value": 12, "unit": "mg/dL"}}
# The first of each is the ordinary one.
FIELDS = {
    "status": ["final", "preliminary", "corrected", "entered-in-error", "registered", "unknown", None],
    "code": [
        *(concept(it) for it in (CALCIUM, "718-7", "2823-3", "17862-4")),
        concept("fever", "urn:labcards:finding"),
        concept(CALCIUM) | {"text": "Urine calcium"},
        {"text": "Calcium"},
        {"coding": {"system": "http://loinc.org", "code": CALCIUM}},
        None,
    ],
    "subject": [
        *(
            {"reference": it}
            for it in ("Patient/p", "Patient/q", "https://other.example/Patient/p", "Group/1")
        ),
        {"identifier": {"system": "urn:oid:1.2", "value": "42"}},
        None,
    ],
    "effectiveDateTime": ["2026-06-29T08:00:00Z", "2026-06-29", "2026-06", "2019-01-01T08:00:00", "x", None],
    "valueQuantity": [
        *({"value": it, "unit": "mg/dL"} for it in (9.5, 14.5, 950)),
        {"value": 3.1, "unit": "mmol/L", "code": "mmol/L"},
        {"value": 15, "unit": "mg/dL", "comparator": ">"},
        {"value": 9.5, "unit": "furlongs"},
        {"value": 9.5},
        {"unit": "mg/dL"},
        None,
    ],
    "referenceRange": [None, [{"low": {"value": 8.4}, "high": {"value": 10.2}}], "8-10"],
    "specimen": [None, {"display": "Serum"}, {"display": "Urine"}, {"reference": "#s"}],
    "contained": [None, [{"resourceType": "Specimen", "id": "s", "type": {"text": "Pleural fluid"}}]],
    "component": [None, [_PART]],
    "focus": [None, [{"reference": "Patient/fetus"}]],
    "modifierExtension": [None, [{"url": "urn:x"}]],
    "valueString": [None, "12.5 mg/dL"],
    "valueBoolean": [None, True],
    "dataAbsentReason": [None, concept("masked")],
    "interpretation": [None, [concept("HH")]],
    "effectivePeriod": [None, {"start": "2026-06-20"}],
    "issued": [None, "2026-06-29T10:00:00Z"],
    "encounter": [None, {"reference": "Encounter/1"}],
    "meta": [None, {"lastUpdated": "2026-06-29T10:00:00Z"}],
}
_CHANGES = st.sampled_from([(name, it) for name, values in FIELDS.items() for it in values[1:]])


def ndjson(resources):
    return b"".join(json.dumps(it).encode() + b"\n" for it in resources)


@settings(max_examples=400)
@given(st.lists(st.lists(_CHANGES, max_size=3), min_size=1, max_size=6), st.booleans())
def test_the_facts_and_the_unmapped_are_the_same(changes, is_bounded):
    # Twice, since the first of a kind teaches the reader its unit.
    lines = ndjson([observation(**dict(some)) for some in changes] * 2)
    since, server = {"calcium_total": NOW - 1e7} if is_bounded else {}, "https://ehr.example"
    in_bulk, alone = Reader(READER.terminology), Reader(READER.terminology)
    facts = in_bulk.read_many(narrow := observations_in(lines), server, since)
    facts += in_bulk.read_many(narrow, server, since)
    expected = [fact for line in lines.splitlines() * 2 for fact in alone.read(decode(line), server, since)]
    assert sorted(map(encode, facts)) == sorted(map(encode, expected))
    assert in_bulk.take_unmapped() == alone.take_unmapped()


def test_an_ordinary_result_has_its_value_in_our_unit():
    lines = ndjson([observation(value=2.5, unit="mmol/L")] * 2)
    READER.read_many(observations_in(lines))
    [fact, _] = READER.read_many(observations_in(lines))
    assert (fact.patient, fact.name, round(fact.result.value, 2)) == ("p", "calcium_total", 10.02)


def test_nothing_is_lost_in_widening():
    assert {it.name for it in structs.fields(Valued)} <= {it.name for it in structs.fields(Observation)}
    line = ndjson([observation(**{name: values[1] for name, values in FIELDS.items()})])
    assert encode(widened(*observations_in(line))) == encode(decode(json.dumps(json.loads(line)).encode()))


def test_lines_of_any_other_kind_are_left_to_the_whole_decoder():
    for other in b'{"resourceType":"OperationOutcome"}', b'{"id":"1"}', b'{"resourceType":"Patient"}', b"{":
        assert observations_in(ndjson([observation()]) + other) == []


def test_one_that_is_nested_too_deeply_is_a_gap_on_its_patients_chart():
    inner = {"resourceType": "Observation", "status": 1}
    for _ in range(20):
        inner = {"resourceType": "Observation", "contained": [inner]}
    made = READER.chart("p", [], NOW, observations=observations_in(ndjson([observation(contained=[inner])])))
    assert made.gaps == ("damaged_record",)
