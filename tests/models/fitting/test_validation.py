import numpy as np
import pytest

from models.catalogue import shipped
from models.core.errors import LabcardsError
from models.fitting import Cohort, run_model, score_column, validate

# Risk 0.04 for 50 patients with 2 events, 0.5 for 40 with 20, and none for 10 with 3. One has no outcome.
TABLE = {
    "risk": [0.04] * 50 + [0.5] * 40 + [None] * 10 + [0.5],
    "y": [1] * 2 + [0] * 48 + [1] * 20 + [0] * 20 + [1] * 3 + [0] * 7 + [None],
    "sex": ["F", "M"] * 50 + ["F"],
    "age": list(range(101)),
}


def test_every_figure_by_hand():
    v = validate(score_column(TABLE, "risk", "y"))
    assert (v.patients, v.events, v.no_outcome, v.with_score) == (100, 25, 1, 90)
    assert [(count.patients, count.events) for count in (*v.tiers, *v.unscored)] == [
        (50, 2),
        (0, 0),
        (40, 20),
        (10, 3),
    ]
    assert v.auc.value == pytest.approx((20 * 48 + (20 * 20 + 2 * 48) / 2) / (22 * 68))
    high = v.rules[0]
    # The three events among the unscored count as missed.
    assert (high.sensitivity.value, high.ppv.value, high.alerts_per_1000.value) == (20 / 25, 0.5, 400)
    assert (high.specificity.value, high.npv.value) == (55 / 75, 55 / 60)
    assert v.calibration.observed_to_expected.value == pytest.approx(1)
    assert v.calibration.slope.value == pytest.approx(1)
    assert v.calibration.brier.value == pytest.approx((2 * 0.96**2 + 48 * 0.04**2 + 40 * 0.25) / 90)
    curve = v.net_benefit[0]
    assert curve.x[9] == pytest.approx(0.2)
    assert (curve.y[9].value, curve.y[-1].value) == pytest.approx(((20 - 20 * 0.25) / 100, 0))
    assert {group.name: group.patients for group in v.subgroups} == {
        "Female": 50,
        "Male": 50,
        "Under 25": 25,
        "25 to 49": 25,
        "50 to 74": 25,
        "75 and over": 25,
    }


def test_the_interval_of_auc_is_as_wide_as_theory_says():
    # With no signal, its variance is (n + 1) ÷ (12 × cases × controls).
    table = {"score": np.random.default_rng(0).normal(size=600), "y": np.arange(600) % 3 == 0}
    v = validate(score_column(table, "score", "y"))
    assert v.auc.high - v.auc.low == pytest.approx(2 * 1.96 * (601 / (12 * 200 * 400)) ** 0.5, rel=0.12)
    assert v.calibration is None


def test_a_share_of_nothing_has_an_honest_interval():
    v = validate(score_column({"score": range(40), "y": [0] * 30 + [1] * 10}, "score", "y", low_below=20))
    assert (v.tiers[0].rate.value, v.tiers[0].rate.high) == pytest.approx(
        (0, 1 - 0.025 ** (1 / 20)), rel=1e-5
    )


def test_a_model_is_run_as_in_service_and_the_unscored_are_explained():
    table = {
        "cirrhosis": [1] * 25 + [None] * 5,
        "inr": [1] * 10 + [3] * 10 + [None] * 10,
        "bilirubin (mg/dL)": [1] * 10 + [9] * 10 + [1] * 10,
        "creatinine (mg/dL)": [1] * 30,
        "sodium (mmol/L)": [140] * 30,
        "albumin (g/dL)": [4] * 30,
        "age": [50] * 30,
        "y": [0] * 10 + [1] * 12 + [0] * 8,
        "follow_up_days": [400] * 10 + [20] * 9 + [200] + [20] * 2 + [400] * 7 + [10],
    }
    model = shipped()["cirrhosis"]
    v = validate(run_model(model, Cohort.of_table(table, "y", model)))
    # One death came after day 90, and one patient was lost before it.
    assert (v.score, v.events, v.no_outcome) == ("risk_90d", 11, 1)
    assert [(count.patients, count.events) for count in v.unscored] == [(5, 2), (4, 0)]
    assert v.rules[0].sensitivity.value == 9 / 11


def test_several_rows_for_a_patient_need_a_day_of_scoring():
    model = shipped()["colorectal"]
    table = {
        "patient": "aa",
        "date": ["2020-01-01", "2021-01-01"],
        "haemoglobin (g/dL)": [14, 8],
        "y": "11",
        "age": [60, 61],
    }
    with pytest.raises(LabcardsError, match="as_of"):
        Cohort.of_table(table, "y", model)
    (chart,) = Cohort.of_table(table | {"as_of": ["2020-06-01"] * 2}, "y", model).charts
    assert [result.value for result in chart.results["haemoglobin"]] == [14]
