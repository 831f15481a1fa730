"""Results in the shapes that real servers give them. Each is read with its right value, or is unreadable."""

import json

import pytest

from fhir_mappings.as_of import AsOf
from fhir_mappings.coverage import Coverage
from fhir_mappings.reader import Reader
from fhir_mappings.shipped import is_loinc, rows
from fhir_mappings.site import load_terminology
from models.catalogue import shipped
from models.core.errors import LabcardsError
from tests.fhir_mappings.records import (
    CALCIUM,
    HAEMOGLOBIN,
    LOINC,
    NOW,
    READER,
    SNOMED,
    at,
    chart,
    concept,
    condition,
    decoded,
    observation,
    reasons,
    resource,
    values,
)

MODELS = shipped()
ICD = "http://hl7.org/fhir/sid/icd-10-cm"
ADULT = {"resourceType": "Patient", "id": "p", "birthDate": "1960-01-01", "gender": "male"}


def named(text, value=14.5, unit="mg/dL", coding=(), **fields):
    return observation(value=value, unit=unit, code={"text": text, "coding": list(coding)}, **fields)


def assessed(model, *entries, person=ADULT, **options):
    return MODELS[model].assess([chart(person, *entries, **options)])[0]


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        (named("Calcium"), {"calcium_total": [14.5]}),
        (named("CALCIUM, SERUM", 3.5, "mmol/L"), {"calcium_total": [14.0273]}),
        (named("Total calcium", 7.5), {"calcium_total": [7.5]}),
        (named("Calcium, ionized", 1.6, "mmol/L"), {"calcium_ionised": [1.6]}),
        (named("Hgb", 64, "g/L", [{"system": "urn:lab", "code": "9"}]), {"haemoglobin": [6.4]}),
        (named("Neutrophils", 70, "%"), {"neutrophils_pct": [70]}),
        (named("Neutrophils", 7, "K/uL"), {"neutrophils_abs": [7]}),
        (named("WBC", 30, "/hpf"), {"urine_wbc_per_hpf": [30]}),
        (named("INR", 2.1, None), {"inr": [2.1]}),
        (
            named(
                "",
                coding=[
                    {"system": LOINC, "code": "50001", "display": "Calcium [Mass/volume] in Serum or Plasma"}
                ],
            ),
            {"calcium_total": [14.5]},
        ),
        (observation(value=14.5, system="LN"), {"calcium_total": [14.5]}),
        (observation(value=14.5, system=""), {"calcium_total": [14.5]}),
        (observation(value=14.5, system="2.16.840.1.113883.6.1"), {"calcium_total": [14.5]}),
        (observation("777-3", 9.5, "10^4/μL"), {"platelets": [95]}),
        # Other tests, which are neither read nor unreadable.
        (named("Calcium, urine"), {}),
        (named("Calcium score", 400, None), {}),
        (named("Hemoglobin A1c", 6.5, "%"), {}),
        (named("Bilirubin, direct", 2), {}),
        (named("Bilirubin", None, valueString="Negative"), {}),
        (named("Creatinine clearance", 80, "mL/min"), {}),
        (named("CA 19-9", 30, "U/mL"), {}),
        (named("Calcium", coding=[{"system": LOINC, "code": "2345-7"}]), {}),
    ],
)
def test_what_is_read_without_a_known_code(sent, read):
    made = chart(sent)
    assert (values(made), reasons(made)) == (read, [])


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (named("Calcium", 1.9, "mmol/L"), "unsure-name"),  # it may be the ionised one
        (named("Calcium", 14.5, None), "unsure-name"),
        (named("Calcium", 14.5, "mg per cup"), "unsure-name"),
        (named("Calcium (St Mary's)"), "unsure-name"),
        (named("Calcium", "n/a"), "malformed"),
        (named("Calcium", None, valueString="Too high to measure"), "not-a-number"),
        (observation(value=None, dataAbsentReason=concept("masked")), "withheld"),
        (observation(value=None, dataAbsentReason=concept("error")), "withheld"),
        (observation(value=None, dataAbsentReason=concept("positive-infinity")), "withheld"),
        (observation(value=None, interpretation=[concept(">")]), "withheld"),
        (observation(valueQuantity={"value": None, "unit": "mg/dL"}), "withheld"),
        (observation(focus=[{"display": "Fetus"}]), "no-subject"),
        (observation(effectiveDateTime="2072-06-29T08:00:00Z"), "misdated"),
    ],
)
def test_what_is_unreadable_does_not_leave_an_older_normal_value_standing(sent, reason):
    older = observation(value=9.4, effectiveDateTime="2026-06-01T08:00:00Z")
    it = assessed("hypercalcaemia", older, sent, as_of=AsOf(NOW, live=True))
    assert ([item.reason for item in it.set_aside], it.unchecked, it.status) == (
        [reason],
        ["calcium_total"],
        "insufficient-data",
    )


@pytest.mark.parametrize(
    ("text", "value", "comparator"),
    [
        ("14.5 mg/dL H", 14.5, ""),
        ("14.5 mg/dL (HH)", 14.5, ""),
        ("6.1 mg/dL L", 6.1, ""),
        ("2.5 mmol / L", 10.0195, ""),
        ("14.5 mg/dL critical high", 14.5, ""),
        ("GT 15 mg/dL", 15, ">"),
        ("less than 5 mg/dL", 5, "<"),
    ],
)
def test_a_value_in_words(text, value, comparator):
    [read] = chart(observation(value=None, valueCodeableConcept={"text": text})).results["calcium_total"]
    assert (read.value, read.comparator) == (value, comparator)


@pytest.mark.parametrize(
    ("model", "test", "text", "unchecked"),
    [
        ("hypercalcaemia", CALCIUM, "10-14 mg/dL", ["calcium_total"]),
        ("hypercalcaemia", CALCIUM, "<5 mg/dL", []),
        ("hypercalcaemia", CALCIUM, ">15 mg/dL", []),
        ("colorectal", HAEMOGLOBIN, "6-13 g/dL", ["haemoglobin"]),
    ],
)
def test_a_range_that_may_be_dangerous_is_not_taken_for_safe(model, test, text, unchecked):
    assert assessed(model, observation(test, None, valueString=text)).unchecked == unchecked


@pytest.mark.parametrize(
    ("ahead", "live", "read"),
    [("12:00:03", True, [14.8]), ("23:00:00", True, [14.8]), ("12:00:03", False, [])],
)
def test_a_clock_that_is_ahead_of_ours_loses_nothing_and_a_past_time_sees_nothing_later(ahead, live, read):
    made = chart(
        observation(value=14.8, effectiveDateTime=f"2026-06-30T{ahead}Z"), as_of=AsOf(NOW, live=live)
    )
    assert values(made).get("calcium_total", []) == read


def test_latest_with_no_dated_result_is_not_at_birth():
    it = assessed("hypercalcaemia", observation(value=14.5, effectiveDateTime=None), as_of=None)
    assert (chart(ADULT, as_of=None).age > 60, it.unchecked) == (True, ["calcium_total"])


def test_unreadable_history_is_not_a_stable_count_or_a_short_fever():
    def count(day, unit):
        return observation(HAEMOGLOBIN, 14.5, unit, effectiveDateTime=f"{day}T08:00:00Z")

    newest = count("2026-06-29", "g/dL")
    assert assessed("colorectal", count("2024-06-01", "g?"), newest).unchecked == ["haemoglobin"]
    assert (
        assessed("colorectal", count("2024-06-01", "g?"), count("2024-06-09", "g/dL"), newest).unchecked == []
    )
    readings = [
        observation("8310-5", 39.5, unit, effectiveDateTime=f"2026-06-{day}T08:00:00Z")
        for day, unit in ((26, "?"), (28, "?"), (30, "Cel"))
    ]
    assert assessed("kawasaki", *readings, person=ADULT | {"birthDate": "2023-01-01"}).unchecked == [
        "temperature"
    ]


@pytest.mark.parametrize(
    "timing",
    [{"event": ["2026-06-29T08:00:00Z"]}, {"repeat": {"boundsPeriod": {"start": "2026-06-29T08:00:00Z"}}}],
)
def test_effective_timing_dates_a_result(timing):
    made = chart(observation(effectiveDateTime=None, effectiveTiming=timing, issued="2026-06-30T09:00:00Z"))
    assert made.results["calcium_total"][0].time == at("2026-06-29T08:00")


@pytest.mark.parametrize(
    ("focus", "read"),
    [("Patient/fetus", False), ("RelatedPerson/donor", False), ("Patient/p", True), ("Condition/c", True)],
)
def test_a_result_whose_focus_is_someone_else_is_not_the_patients(focus, read):
    assert bool(chart(observation(focus=[{"reference": focus}])).results) == read


@pytest.mark.parametrize(
    ("onset", "date", "noted"),
    [
        ("6 days ago", "2026-06-24", False),
        ("yesterday", "2026-06-29", False),
        ("in 2015", "2015-01-01", False),
        ("2026-03-04", "2026-03-04", False),
        ("recently", "2026-06-30", True),
    ],
)
def test_an_onset_in_words(onset, date, noted):
    sent = condition(
        "I85.11", ICD, onsetDateTime=None, onsetString=onset, recordedDate="2026-06-30T09:00:00Z"
    )
    [bleed] = chart(sent).findings["variceal_bleeding"]
    assert (bleed.date, bleed.noted) == (date, noted)


def test_a_report_holds_its_results_and_takes_them_with_it():
    inner = observation(value=14.5, id="ca", subject=None, effectiveDateTime=None)
    outer = observation("2951-2", 140, "mmol/L", id="na")
    report = resource(
        "DiagnosticReport",
        status="final",
        effectiveDateTime="2026-06-28",
        contained=[inner],
        result=[{"reference": "#ca"}, {"reference": "Observation/na"}],
    )
    made = chart(report, outer)
    assert (values(made), made.results["calcium_total"][0].date) == (
        {"calcium_total": [14.5], "sodium": [140]},
        "2026-06-28",
    )
    assert reasons(chart(report | {"status": "entered-in-error"}, outer)) == [
        ("calcium_total", "withdrawn"),
        ("sodium", "withdrawn"),
    ]


@pytest.mark.parametrize(("code", "is_stay"), [("3", True), ("4", False)])
@pytest.mark.parametrize("site", ["72.1.7", "13.301.2"])
def test_epics_encounter_classes(site, code, is_stay):
    kind = {"system": f"urn:oid:1.2.840.114350.1.{site}.7.10.696784.13260", "code": code}
    stay = resource("Encounter", status="in-progress", period={"start": "2026-06-20"}, **{"class": kind})
    assert chart(stay).has("inpatient_stay") == is_stay


def test_an_unconfirmed_diagnosis_opens_a_model_and_closes_none():
    def status(model, *diagnoses):
        sent = [
            condition(code, ICD, verification=said, onsetDateTime="2026-06-01") for code, said in diagnoses
        ]
        return assessed(model, observation(HAEMOGLOBIN, 14, "g/dL"), *sent).status

    assert status("cirrhosis", ("K74.60", "provisional")) != "not-applicable"
    assert status("cirrhosis", ("K74.60", None), ("Z94.4", "unconfirmed")) != "not-applicable"
    assert status("colorectal", ("C18.9", "unconfirmed")) != "not-applicable"
    assert status("colorectal", ("C18.9", "confirmed")) == "not-applicable"


def test_every_shipped_loinc_code_has_its_check_digit():
    codes = [row["code"] for row in rows("analyte_codes") if row["system"] == "loinc"]
    assert [it for it in (*codes, *(row["code"] for row in rows("panels"))) if not is_loinc(it)] == []
    assert not is_loinc("17861-5")


def test_the_summary_proposes_the_mapping_row_and_is_not_a_hundred_percent():
    coverage = Coverage()
    for sent in decoded(named("Calcium", coding=[{"system": "urn:lab", "code": "CA"}]), named("Calcium POC")):
        coverage.add(READER.explain(sent))
    assert (coverage.share, coverage.by_name, coverage.needed) == (0, 1, 2)
    assert coverage.site_rows() == [
        ("text", "Calcium POC", "", "", "seen 1: Calcium POC (mg/dL); perhaps calcium_total"),
        ("urn:lab", "CA", "calcium_total", "", "seen 1: Calcium (mg/dL)"),
    ]


def value_set(path, total=2):
    inner = [{"system": ICD, "code": "R18.8"}]
    expansion = {"total": total, "contains": [{"system": SNOMED, "code": "1234567", "contains": inner}]}
    path.write_text(json.dumps({"resourceType": "ValueSet", "expansion": expansion}))
    return load_terminology([path])


def test_a_value_set_adds_a_meaning_to_each_of_its_codes(tmp_path):
    reader = Reader(value_set(tmp_path / "Cirrhosis.json"))
    assert list(chart(condition("1234567"), reader=reader).findings) == ["cirrhosis"]
    assert list(chart(condition("R18.8", ICD), reader=reader).findings) == ["ascites", "cirrhosis"]


@pytest.mark.parametrize(
    ("name", "total", "cause"), [("cirrhosis", 900, "only 2 of its 900"), ("codes", 2, "name the file")]
)
def test_a_value_set_that_is_cut_short_or_unnamed_is_refused(tmp_path, name, total, cause):
    with pytest.raises(LabcardsError, match=cause):
        value_set(tmp_path / f"{name}.json", total)


def test_a_bare_name_is_not_taken_for_blood_while_its_specimen_is_elsewhere():
    """A bulk export has its Specimens in another file, and this may be a urine calcium."""
    elsewhere = {"reference": "Specimen/s"}
    unsure = chart(ADULT, named("Calcium", specimen=elsewhere))
    assert (values(unsure), reasons(unsure)) == ({}, [("calcium_total", "unsure-name")])
    assert assessed("hypercalcaemia", named("Calcium", specimen=elsewhere)).status == "insufficient-data"
    for known in (
        named("Serum calcium", specimen=elsewhere),
        named("Calcium", specimen=elsewhere | {"display": "Serum"}),
        named("Calcium", coding=[{"system": LOINC, "code": CALCIUM}], specimen=elsewhere),
    ):
        assert values(chart(ADULT, known)) == {"calcium_total": [14.5]}
