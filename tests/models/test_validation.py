import numpy as np
import pytest

from models.core.definition import shipped_definition
from tests.support.shared import SHARED, needs_shared
from validation import cirrhosis, colorectal, hypercalcaemia, kawasaki, mimic, varices
from validation.charts import cards
from validation.fit_cirrhosis import Cohort, censoring_weights, fit, leipzig

DATA = SHARED / "data"


def test_those_who_stay_stand_in_for_those_who_were_lost():
    # One of the four alive after day 10 is lost on day 20, so each of the other three counts 4/3.
    cohort = Cohort(np.full(5, 15.0), np.array([10, 20, 30, 90, 90]), np.array([1, 0, 1, 0, 0], bool))
    assert censoring_weights(cohort) == pytest.approx([1, 0, 4 / 3, 4 / 3, 4 / 3])
    assert cirrhosis.observed(cohort) == pytest.approx(1 - 4 / 5 * 2 / 3)


def test_the_fit_recovers_a_simulated_curve_that_dropping_the_censored_would_inflate():
    random = np.random.default_rng(0)
    meld = random.integers(6, 30, 40_000).astype(float)
    dies = random.random(len(meld)) < 1 / (1 + np.exp(6 - 0.25 * meld))
    death = np.where(dies, random.integers(1, 90, len(meld)), 90)
    lost = np.ceil(random.exponential(np.where(meld < 20, 200, 80)))
    curve = fit(Cohort(meld, np.minimum(death, lost), dies & (death <= lost)))
    assert curve.intercept + 20 * curve.meld == pytest.approx(-1, abs=0.06)
    assert curve.meld == pytest.approx(0.25, abs=0.01)


@needs_shared
def test_the_shipped_curve_is_the_fitted_one():
    curve = fit(leipzig(DATA))
    shipped = shipped_definition("cirrhosis").parameters["risk_90d"].value
    assert shipped == pytest.approx({"intercept": curve.intercept, "meld": curve.meld}, abs=5e-5)


@needs_shared
def test_the_cross_validated_risk_discriminates_and_is_calibrated():
    cohort = leipzig(DATA)
    risks = cirrhosis.cross_validated(cohort)
    assert cirrhosis.auc(cohort, risks) >= 0.90
    assert risks.mean() == pytest.approx(np.average(cohort.died, weights=censoring_weights(cohort)), abs=0.02)


@needs_shared
def test_the_pattern_follows_pth_in_nhanes():
    counts = hypercalcaemia.verdicts(DATA, hypercalcaemia.ASSUMED_ESR)
    raised, suppressed = counts[hypercalcaemia.RAISED], counts[hypercalcaemia.SUPPRESSED]
    assert raised == {"parathyroid": 29, "undecided": 7, "non-parathyroid": 5}
    assert suppressed == {"parathyroid": 4, "undecided": 5, "non-parathyroid": 9}


@needs_shared
def test_a_clinician_who_looks_daily_gets_at_most_eight_cards_in_a_hundred_patient_days():
    found = mimic.backtest(DATA)
    assert (0 < found.cards_per_100_patient_days <= 8, found.repeats) == (True, 0)


@needs_shared
def test_few_febrile_children_get_a_card_and_the_one_with_kawasaki_disease_does():
    vietnam, manila, cases = (len(cards(it)) / len(it) for it in kawasaki.cohorts(DATA).values())
    assert (vietnam <= 0.10, manila <= 0.35, cases) == (True, True, 1)


@needs_shared
def test_cancers_get_a_card_far_more_often_than_benign_operations():
    cancers, controls, *_ = (
        carded / patients for patients, carded in colorectal.before_surgery(DATA).values()
    )
    assert cancers >= max(0.28, 2.5 * controls)


@needs_shared
def test_bleeding_rises_with_the_size_of_varices():
    sizes = varices.by_size(DATA)
    assert [risk for *_, risk in sizes] == pytest.approx([0.076, 0.155, 0.342], abs=5e-4)
    assert sizes[-1][1] == "high"
