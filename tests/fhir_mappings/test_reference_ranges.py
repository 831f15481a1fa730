"""A laboratory's own range, from the Observation to the card."""

import pytest

from cds.store.record.records import pack_chart, unpack_chart
from models.catalogue import shipped
from models.core.advice import advise
from models.core.chart import Normal
from tests.fhir_mappings.records import CALCIUM, SNOMED, chart, concept, observation
from tests.models import charts

MODELS = shipped()
WOMAN = {"resourceType": "Patient", "id": "p", "gender": "female", "birthDate": "1960-09-01"}  # 65
OURS, THEIRS = None, "laboratory's upper limit 10.2 mg/dL"


def between(low, high, unit="mg/dL", **more):
    return {"low": {"value": low, "unit": unit}, "high": {"value": high, "unit": unit}, **more}


def calcium_limit(*results, model=MODELS["hypercalcaemia"]):
    advice = advise(model.assess([chart(WOMAN, *results)])[0])
    return advice and next(iter(advice.drivers.values())).limit


@pytest.mark.parametrize(
    ("ranges", "limit"),
    [
        ([between(8.6, 10.2)], THEIRS),
        ([between(8.6, 10.2, "")], THEIRS),
        ([between("8.6", "10.2")], THEIRS),
        ([between(2.15, 2.55, "mmol/L")], THEIRS),
        ([{"text": "8,6 – 10,2 mg/dL"}], THEIRS),
        ([{"text": "<10.2"}], THEIRS),
        ([between(8.6, 10.2, type=concept("normal")), between(8, 9.8, type=concept("therapeutic"))], THEIRS),
        ([between(8.6, 10.2, age=between(18, 65, "a")), between(9, 11, age=between(0, 17, "years"))], THEIRS),
        ([between(8.6, 10.2, appliesTo=[concept("248152002", SNOMED)])], THEIRS),
        ([between(8.6, 10.2, appliesTo=[concept("248153007", SNOMED)])], OURS),
        ([between(8.6, 10.2, appliesTo=[{"text": "pregnant"}])], OURS),
        ([between(8.6, 10.2, age=between(18, 64, "a"))], OURS),
        ([between(8.6, 10.2), between(8.6, 10.0)], OURS),
        ([between(2.15, 2.55, "")], OURS),
        ([between(6, 10.2)], OURS),
        ([between(10.2, 8.6)], OURS),
        ([between(8.6, 10.2, "furlongs")], OURS),
        ([{"text": "adults 8.6-10.2, children 9-11"}], OURS),
        ("8.6-10.2", OURS),
    ],
)
def test_a_calcium_just_under_the_assumed_limit(ranges, limit):
    assert calcium_limit(observation(CALCIUM, 10.3, referenceRange=ranges)) == limit


def test_a_wider_range_quiets_a_mild_result_and_no_worse_one():
    assert calcium_limit(observation(CALCIUM, 10.5)) == "assumed upper limit 10.4 mg/dL"
    assert calcium_limit(observation(CALCIUM, 10.5, referenceRange=[between(8.5, 10.5)])) is None
    assert calcium_limit(observation(CALCIUM, 12.5, referenceRange=[between(8.5, 13)])).startswith("assumed")


def test_an_adjusted_calcium_takes_the_totals_range_and_unit():
    total = observation(CALCIUM, 2.47, "mmol/L", referenceRange=[{"text": "2.15-2.50"}])
    assert calcium_limit(total, observation("1751-7", 37, "g/L")) == "laboratory's upper limit 2.5 mmol/L"


def test_the_sites_limit_outranks_the_laboratorys():
    model = shipped({"hypercalcaemia": {"calcium_above": 10.4}})["hypercalcaemia"]
    assert calcium_limit(observation(CALCIUM, 10.3, referenceRange=[between(8.6, 10.2)]), model=model) is None


def test_the_range_is_stored_with_the_chart():
    made = chart(WOMAN, observation(referenceRange=[between(8.6, 10.2, age=between(18, 65, "a"))]))
    assert unpack_chart(pack_chart(made), 1).results["calcium_total"][0].normal == (
        Normal(8.6, 10.2, None, (18, 66)),
    )


@pytest.mark.parametrize(
    ("model", "name", "value", "normal", "others", "before", "after"),
    [
        ("hypercalcaemia", "pth", 45, (18, 88), {"calcium_total": 11}, "parathyroid", "low-normal-pth"),
        (
            "colorectal",
            "mcv",
            81,
            (83, 101),
            {"age": 55, "haemoglobin": 11.8, "platelets": 250},
            None,
            "microcytic",
        ),
    ],
)
def test_other_limits(model, name, value, normal, others, before, after):
    for ranges, expected in ((), before), ((Normal(*normal),), after):
        [assessment] = MODELS[model].assess(
            [charts.chart(**others, **{name: charts.result(value, normal=ranges)})]
        )
        assert [it.rule for it in assessment.rules] == [expected] * bool(expected)


def test_kawasakis_supporting_results_follow_the_laboratory_and_its_score_does_not():
    def assess(alt, haemoglobin):
        results = {
            "alt": charts.result(40, normal=alt),
            "haemoglobin": charts.result(11.2, normal=haemoglobin),
        }
        return MODELS["kawasaki"].assess(
            [charts.chart(age=3, fever=True, illness_day=6, rash=True, **results)]
        )[0]

    ours, theirs = assess((), ()), assess((Normal(5, 30),), (Normal(11.5, 14),))
    assert (ours.facts["supplemental"], theirs.facts["supplemental"]) == ([], ["haemoglobin", "alt"])
    assert ours.ranges == theirs.ranges
