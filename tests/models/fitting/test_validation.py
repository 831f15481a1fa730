import math
import re

import numpy as np
import pytest

from cds.report import render
from models.catalogue import shipped
from models.core.errors import LabcardsError
from models.fitting import Cohort, run_model, score_column, validate
from models.fitting.equations import equation
from tests.models.charts import chart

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
    assert (v.score, v.events, v.censored, v.no_outcome) == ("risk_90d", 11, 1, 0)
    assert [(count.patients, count.events) for count in v.unscored] == [(5, 0), (5, 2)]
    # Of the 20 with no alert, 2 of the 19 still followed on day 20 died.
    assert v.rules[0].sensitivity.value == pytest.approx(9 / (9 + 20 * 2 / 19))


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


# The figures below are from R 4.5.3, with survival, pROC, splines and sandwich, on these made-up patients.
N = np.arange(1, 201)
RISK = (N * 37 % 101 + 1) / 103
DIED = (N * N * 7 + N * 3) % 97 / 97 < RISK**2
MADE_UP = {"risk": RISK, "other": RISK + N * 29 % 17 / 30, "y": DIED}
DAYS = np.where(DIED, N * 13 % 110 + 1, N * 31 % 300 + 1)


def three(estimate):
    return estimate.value, estimate.low, estimate.high


def test_auc_calibration_and_their_intervals_agree_with_r():
    v = validate(score_column(MADE_UP, "risk", "y"), score_column(MADE_UP, "other", "y"))
    # var(roc), taken to the log-odds; roc.test; binom.test ÷ the mean risk; glm on ns() with the same knots.
    assert three(v.auc) == pytest.approx((0.868322, 0.800234, 0.915649), abs=1e-6)
    assert three(v.comparison.auc) == pytest.approx((0.030015, -0.009209, 0.069239), abs=1e-6)
    assert three(v.calibration.observed_to_expected) == pytest.approx(
        (0.613814, 0.487065, 0.752411), abs=1e-5
    )
    assert three(v.calibration.smoothed.y[0]) == pytest.approx((0.019638, 0.001224, 0.246663), rel=1e-3)
    assert v.calibration.mean_error == pytest.approx(0.192843, abs=1e-6)


def test_patients_who_were_lost_are_weighted_as_in_r_and_stay_in_the_burden():
    v = validate(score_column(MADE_UP | {"Follow-up (days)": DAYS}, "risk", "y", horizon=90, high_from=0.6))
    high = v.rules[0]
    assert (v.patients, v.events, v.censored, high.alerts) == (200, 48, 36, 79)
    assert high.alerts_per_1000.value == pytest.approx(395)
    # survfit among those with an alert and those without. Its interval for the PPV is 0.424 to 0.649.
    assert (high.ppv.value, high.npv.value, high.sensitivity.value) == pytest.approx(
        (0.538447, 0.925409, 0.824962)
    )
    assert (high.ppv.low, high.ppv.high) == pytest.approx((0.424, 0.649), abs=0.01)
    assert three(v.tiers[2].rate) == pytest.approx(three(high.ppv))
    # With the weights of rttright() in each tenth of the risk.
    assert (v.auc.value, v.calibration.observed_to_expected.value) == pytest.approx((0.858042, 0.512844))
    assert three(v.calibration.slope) == pytest.approx((1.166725, 0.773778, 1.559673), abs=1e-4)


def test_a_perfect_auc_in_ten_patients_is_not_certain():
    v = validate(score_column({"score": range(10), "y": [0] * 5 + [1] * 5}, "score", "y"))
    assert three(v.auc) == pytest.approx((1, 0.025 ** (1 / 5), 1))
    assert v.roc.y[50].low == pytest.approx(0.025 ** (1 / 5), rel=1e-4)


def test_two_cuts_on_the_same_patients():
    table = {"score": range(100), "y": [n % 4 == 0 or n >= 80 for n in range(100)]}
    low, high = (score_column(table, "score", "y", low_below=50, high_from=cut) for cut in (60, 80))
    gap = validate(low, high).comparison
    assert [(it.result, it.other_result, it.patients, it.events) for it in gap.results] == [
        ("low", "low", 50, 13),
        ("intermediate", "intermediate", 10, 2),
        ("high", "intermediate", 20, 5),
        ("high", "high", 20, 20),
    ]
    more = gap.rules[0]
    assert (gap.agree, more.alerts, more.sensitivity.value, more.ppv.value) == (80, 20, 5 / 40, 25 / 40 - 1)
    assert more.ppv.high < 0 < more.alerts_per_1000.low
    # That no patient of 100 differs does not show that none ever would.
    assert gap.rules[1].alerts_per_1000.high == pytest.approx(1000 * (1 - 0.025 ** (1 / 100)), rel=1e-4)


def test_results_are_validated_where_no_score_is_exact():
    model = shipped()["hypercalcaemia"]
    parathyroid, other = (2.0, 70, 112, 22, 20), (4.5, 90, 97, 30, 50)
    headers = "phosphate (mg/dL)", "alp (U/L)", "chloride (mmol/L)", "bicarbonate (mmol/L)", "urea (mg/dL)"
    table = dict(zip(headers, zip(*[parathyroid] * 25, *[other] * 12, strict=True), strict=True))
    table |= {"calcium_corrected (mg/dL)": [12] * 37, "age": [60] * 37, "y": [1] * 22 + [0] * 15}
    v = validate(run_model(model, Cohort.of_table(table, "y", model)))
    assert (v.with_score, v.roc, v.unscored) == (0, None, [])
    assert three(v.rules[0].ppv) == pytest.approx((22 / 25, 0.6878, 0.9745), abs=1e-4)
    assert "37 of them lack ESR" in v.notes[0]
    page = render(v, model.definition.card)
    assert "There is no AUC" in page and "nan" not in page.split()
    assert "--" not in page.partition("</style>")[2]
    assert "--column" in v.hints[-1]


def test_the_baseline_table_and_what_is_missing():
    model = shipped()["cirrhosis"]
    table = {
        "cirrhosis": [1] * 12,
        "age": range(40, 52),
        "y": [0] * 9 + [1] * 3,
        "dialysis": [1, 0, None] * 4,
    }
    table |= {"inr": [1, 2, 3, 4, 5, 6, 7, None, None, 8, 9, None], "bilirubin (mg/dL)": [30] * 12}
    rows = {
        it.name: it.groups for it in validate(run_model(model, Cohort.of_table(table, "y", model))).baseline
    }
    assert [(it.missing, it.quartiles) for it in rows["INR"]] == [
        (3, [3, 5, 7]),
        (1, None),
        (2, [2.5, 4, 5.5]),
    ]
    assert (rows["Dialysis"][0].present, rows["Dialysis"][0].missing) == (4, 4)
    assert rows["Sodium, mmol/L"][0].missing == 12


def worked(line, values):
    text = line.partition(" = ")[2].replace("×", "*").replace("−", "-").replace("÷", "/").replace("₁₀", "10")
    for name, value in values.items():
        text = re.sub(rf"\b{name}\b( \[.*?\])?", str(value), text)
    return eval(text, {"ln": math.log, "log10": math.log10})


def test_the_printed_equations_give_the_models_scores():
    models = shipped()
    meld, _, log_odds, _ = equation(models["cirrhosis"])
    assert worked(meld, {"bilirubin": 4, "creatinine": 3, "INR": 2}) == pytest.approx(29.95, abs=0.01)
    assert worked(log_odds, {"MELD": 30}) == pytest.approx(-6.0364 + 30 * 0.2587)
    panel = {"phosphate": 2.3, "ALP": 78, "chloride": 108, "bicarbonate": 24, "urea": 30, "ESR": 10}
    (one,) = models["hypercalcaemia"].assess(
        [chart(calcium_corrected=12, **{k.lower(): v for k, v in panel.items()})]
    )
    functions = equation(models["hypercalcaemia"])[:2]
    assert [worked(line, panel) for line in functions] == pytest.approx(list(one.scores.values()))
