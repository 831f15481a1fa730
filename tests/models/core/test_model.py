"""The rules that hold for every model."""

import pytest

from models.catalogue import shipped
from models.core.advice import advise
from models.core.chart import DAY, YEAR, Chart, Entry, Finding, Reason, Result, SetAside

NOW = 60 * YEAR
MODELS = shipped()


def result(value, days_ago=1):
    return Result(NOW - days_ago * DAY, "2030-01-01", value, "Observation/1")


def aside(name, reason, days_ago):
    return SetAside(name, f"Observation/{days_ago}", reason, "why", NOW - days_ago * DAY)


def assess(model, **fields):
    chart = Chart("p", NOW, **{"birth": 0.0, "sex": "male"} | fields)
    [assessment] = MODELS[model].assess([chart])
    assert MODELS[model].concerns(chart) == (assessment.status != "not-applicable")
    return assessment


@pytest.mark.parametrize(
    ("item", "status"),
    [
        (aside("calcium_total", Reason.UNKNOWN_UNIT, 1), "insufficient-data"),
        (aside("calcium_total", Reason.UNKNOWN_UNIT, 9), "not-applicable"),  # a normal one came after it
        (aside("calcium_total", Reason.WITHDRAWN, 1), "not-applicable"),
        (aside("haemoglobin", Reason.UNKNOWN_UNIT, 1), "not-applicable"),
    ],
)
def test_an_unreadable_newest_result_is_not_a_normal_one(item, status):
    assert (
        assess("hypercalcaemia", results={"calcium_total": [result(9.4, 5)]}, set_aside=[item]).status
        == status
    )


def test_a_low_tier_is_withdrawn_when_what_could_raise_it_was_not_fetched():
    chart = {
        "results": {name: [result(1.0)] for name in ("bilirubin_total", "inr", "creatinine")}
        | {"sodium": [result(140)], "albumin": [result(4)]},
        "findings": {"cirrhosis": [Finding(None, "", True, "Condition/1")]},
    }
    assert assess("cirrhosis", **chart).result == "low"
    unsure = assess("cirrhosis", **chart, unavailable=frozenset({"variceal_rebleeding"}))
    assert (unsure.status, unsure.result, unsure.unchecked) == (
        "insufficient-data",
        None,
        ["variceal_rebleeding"],
    )


def test_a_damaged_record_may_have_held_anything():
    item = SetAside("", "Observation/1", Reason.MALFORMED, "why")
    assert assess("hypercalcaemia", set_aside=[item], gaps=("damaged_record",)).unchecked == [
        "damaged_record"
    ]


def test_an_unknown_age_is_reported_and_the_dead_are_left_alone():
    raised = {"results": {"calcium_total": [result(13)]}}
    assert assess("hypercalcaemia", **raised, birth=None).unchecked == ["age"]
    assert assess("hypercalcaemia", **raised, deceased=True).status == "not-applicable"


def test_only_the_first_future_result_of_an_input_is_listed():
    future = [aside("calcium_total", Reason.FUTURE, -days) for days in (1, 2, 3)]
    assert assess("hypercalcaemia", set_aside=future).set_aside == future[:1]


def test_severe_anaemia_is_serious_whatever_its_cause():
    counts = {"haemoglobin": [result(14.5, 900), result(7.0)], "mcv": [result(98, 900), result(99)]}
    assert advise(assess("colorectal", results=counts)).indicator == "warning"


def test_a_typed_in_finding_counts_until_the_ehr_says_otherwise():
    entries = [
        Entry(NOW - 2 * DAY, "rash", 1, "1", "Practitioner/1"),
        Entry(NOW + 1, "fever", 1, "2", "Practitioner/1"),
    ]
    for days_ago, rash in ((3, True), (1, False)):
        chart = Chart(
            "p", NOW, findings={"rash": [Finding(NOW - days_ago * DAY, "", False, "Observation/1")]}
        )
        merged = chart.with_entries(entries)
        assert (merged.has("rash"), merged.has("fever"), len(chart.findings["rash"])) == (rash, False, 1)


@pytest.mark.parametrize(
    ("name", "last_read", "unchecked"),
    [("mcv", 3, []), ("mcv", 30, ["mcv"]), ("haemoglobin", 3, ["haemoglobin"])],
)
def test_a_recent_mcv_stands_in_for_an_unreadable_one_and_a_haemoglobin_does_not(name, last_read, unchecked):
    counts = {"haemoglobin": [result(15, last_read)], "mcv": [result(90, last_read)]}
    lost = [aside(name, Reason.NOT_A_NUMBER, 1)]
    assert assess("colorectal", results=counts, set_aside=lost).unchecked == unchecked


@pytest.mark.parametrize("model", ["cirrhosis", "varices"])
def test_a_refuted_diagnosis_is_listed_once(model):
    refuted = [aside(name, Reason.REFUTED, 1) for name in ("chronic_liver_disease", "cirrhosis")]
    assert assess(model, set_aside=refuted).set_aside == refuted[1:]
