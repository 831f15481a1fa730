"""Observations read in bulk say just what they say one at a time."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.msgpack import encode

from fhir_mappings.reader import Reader
from fhir_mappings.resources import decode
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


def texts(resources):
    return [json.dumps(it).encode() for it in resources]


@settings(max_examples=400)
@given(st.lists(st.lists(_CHANGES, max_size=3), min_size=1, max_size=6), st.booleans())
def test_the_facts_and_the_unmapped_are_the_same(changes, is_bounded):
    lines = texts(observation(**dict(some)) for some in changes)
    since, server = {"calcium_total": NOW - 1e7} if is_bounded else {}, "https://ehr.example"
    in_bulk, alone, facts = Reader(READER.terminology), Reader(READER.terminology), []
    for _ in range(2):  # the first of a kind teaches the reader its unit
        ordinary, left = in_bulk.read_many(lines, server, since)
        facts += ordinary + [fact for at in left for fact in in_bulk.read(decode(lines[at]), server, since)]
    expected = [fact for line in lines * 2 for fact in alone.read(decode(line), server, since)]
    assert sorted(map(encode, facts)) == sorted(map(encode, expected))
    assert in_bulk.take_unmapped() == alone.take_unmapped()


def test_an_ordinary_result_is_read_in_our_unit_and_anything_else_is_left():
    result = observation(value=2.5, unit="mmol/L")
    READER.read(decode(*texts([result])))
    others = [result | {"resourceType": "Condition"}, result | {"id": ""}, {"id": "1"}, None]
    [fact], left = READER.read_many([*texts([result, *others]), b"{"])
    assert (fact.patient, fact.name, round(fact.result.value, 2)) == ("p", "calcium_total", 10.02)
    assert left == [1, 2, 3, 4, 5]
