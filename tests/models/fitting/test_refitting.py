import numpy as np
import pytest

from cds.training import read_cohort
from models.catalogue import build, shipped
from models.core.errors import LabcardsError
from models.estimates import censoring_weights
from models.fitting import Cohort, refit
from models.kawasaki.parameters import SIGNS
from tests.support.shared import SHARED, needs_shared

MODELS = shipped()


def refitted(name, table, **options):
    return refit(MODELS[name], Cohort.of_table(table, "y", MODELS[name]), **options)


def results(fit, table):
    model = build(fit.definition)
    return model.assess(Cohort.of_table(table, "y", model).charts)


@pytest.fixture
def calcium():
    """Forty patients round each of three typical ones, and two of a fourth kind."""
    typical = {
        "A": (2.4, 64, 106, 25, 32, 12),
        "C": (3.7, 92, 99, 27, 55, 55),
        "D": (6.5, 71, 96, 28, 170, 70),
    }
    groups = [*"ACD" * 40, "E", "E"]
    noise = np.random.default_rng(0).normal(1, [0.1, 0.2, 0.02, 0.05, 0.15, 0.15], (122, 6))
    values = (np.array([typical.get(group, typical["D"]) for group in groups]) * noise).round(2)
    names = [
        "phosphate (mg/dL)",
        "alp (U/L)",
        "chloride (mmol/L)",
        "bicarbonate (mmol/L)",
        "urea (mg/dL)",
        "esr (mm/h)",
    ]
    return dict(zip(names, values.T, strict=True)) | {
        "y": groups,
        "age": [60] * 122,
        "calcium (mg/dL)": [12] * 122,
    }


def test_hypercalcaemia_keeps_its_weights_and_moves_its_centres(calcium):
    fit = refitted("hypercalcaemia", calcium)
    p, alp, cl, hco3, urea, esr = (column[1:120:3] for column in list(calcium.values())[:6])
    df1 = (
        1.2395 * p
        - 0.823 * np.log10(alp / 7.1)
        - 0.1095 * cl
        + 0.0048 * hco3
        + 4.2989 * np.log10(urea)
        + 0.0125 * esr
    )
    parameters = fit.definition.parameters
    assert parameters["centres"].value["C"][0] == pytest.approx(df1.mean())
    assert parameters["centres"].value["E"] == [4.27, -20.28]
    assert (parameters["weights"].grade, parameters["centres"].grade) == ("published", "fitted here")
    assert "Group E has under 5 patients, so it keeps its former centre." in fit.notes


def test_hypercalcaemia_whole_is_in_sd_units_and_places_its_patients(calcium):
    assessments = results(refitted("hypercalcaemia", calcium, whole=True), calcium)[:120]
    df1 = np.array([one.scores["df1"] for one in assessments]).reshape(40, 3)
    assert df1.var(axis=0, ddof=1).mean() == pytest.approx(1)
    assert df1[:, 0].mean() < df1[:, 1].mean()
    assert np.mean([one.result == group for one, group in zip(assessments, "ACD" * 40, strict=True)]) > 0.95


@pytest.mark.parametrize("whole", [False, True])
def test_kawasaki_cuts_meet_their_predictive_values(whole):
    random, ill = np.random.default_rng(0), np.arange(400) % 2
    labs = {
        "haemoglobin (g/dL)": (12, -1),
        "wbc (10³/µL)": (11, 3),
        "platelets (10³/µL)": (260, 100),
        "crp (mg/dL)": (5, 5),
        "esr (mm/h)": (35, 25),
        "alt (U/L)": (60, 20),
        "ggt (U/L)": (20, 60),
        "segmented_pct (%)": (40, 8),
        "bands_pct (%)": (5, 2),
        "lymphocytes_pct (%)": (28, -8),
        "monocytes_pct (%)": (7, -2),
        "eosinophils_pct (%)": (2, 1),
    }
    table = {name: (mean + ill * gap) * random.uniform(0.7, 1.2, 400) for name, (mean, gap) in labs.items()}
    table |= {sign: random.random(400) < 0.45 + 0.35 * ill for sign in SIGNS}
    table |= {
        "y": ill,
        "age": [3] * 400,
        "sex": ["M"] * 400,
        "fever": [1] * 400,
        "illness_day": random.integers(4, 9, 400),
    }
    fit = refitted("kawasaki", table, whole=whole)
    scores = np.array([one.scores.get("combined", np.nan) for one in results(fit, table)])
    low, high = fit.after["cuts"]["combined"]
    assert ill[scores < low].mean() <= 0.05 and ill[scores >= high].mean() >= 0.95
    assert (scores >= high).sum() > 100
    assert fit.definition.parameters["weights"].grade == ("fitted here" if whole else "published")
    if whole:
        assert fit.after["distributions"]["combined"]["sd"] == pytest.approx(1)


def test_cirrhosis_constant_matches_the_observed_risk():
    # Every MELD is 6, and 10 of 50 die: logit 0.2 = constant + 6 × the shipped slope.
    table = {name: [1] * 50 for name in ("cirrhosis", "inr", "bilirubin (mg/dL)", "creatinine (mg/dL)")}
    after = refitted("cirrhosis", table | {"age": [50] * 50, "y": [1] * 10 + [0] * 40}).after["risk_90d"]
    assert after["meld"] == MODELS["cirrhosis"].p.risk_90d.meld
    assert after["intercept"] + 6 * after["meld"] == pytest.approx(np.log(0.25))


def test_censoring_weights_give_the_kaplan_meier_risk():
    days, died = np.array([10.0, 20, 30, 90, 90]), np.array([1, 0, 1, 0, 0])
    weights = censoring_weights(days, days == 20, np.zeros(5, int))
    assert np.average(died, weights=weights) == pytest.approx(1 - 4 / 5 * 2 / 3)


@needs_shared
def test_cirrhosis_whole_on_leipzig_gives_the_shipped_curve():
    model = MODELS["cirrhosis"]
    columns = {"bilirubin_umol_l": "bilirubin_total (umol/L)", "creatinine_umol_l": "creatinine (umol/L)"}
    cohort = read_cohort([SHARED / "data/cohorts/leipzig_cirrhosis.csv"], "died", model, columns=columns)
    fit = refit(model, cohort, whole=True)
    assert fit.after["risk_90d"] == pytest.approx(fit.before["risk_90d"], abs=1e-3)


def test_varices_odds_ratios():
    # Odds of 1:4 with neither sign, times 8 for red signs and times 2 for gastropathy.
    cells = {(0, 0): (5, 20), (1, 0): (20, 10), (0, 1): (10, 20), (1, 1): (20, 5)}
    rows = [(*signs, y, 1, 50) for signs, (bled, well) in cells.items() for y in [1] * bled + [0] * well]
    table = dict(
        zip(
            ["red_colour_signs", "portal_gastropathy", "y", "cirrhosis", "age"],
            zip(*rows, strict=True),
            strict=True,
        )
    )
    after = refitted("varices", table, whole=True).after
    assert after["odds_ratios"] == pytest.approx({"red_colour_signs": 8, "portal_gastropathy": 2})
    with pytest.raises(LabcardsError, match="give --whole"):
        refitted("varices", table)


def test_colorectal_cuts_give_the_specificity_asked_for():
    random, ill = np.random.default_rng(0), np.arange(1100) >= 1000
    table = {
        "haemoglobin (g/dL)": random.normal(14.5 - 2 * ill, 1),
        "mcv (fL)": random.normal(90, 4, 1100),
        "platelets (10³/µL)": random.normal(250, 40, 1100),
        "age": random.uniform(45, 85, 1100),
        "male": [1] * 1100,
        "y": ill,
    }
    fit = refitted("colorectal", table, specificities=(0.9, 0.99))
    tiers = [one.result for one in results(fit, table)[:1000]]
    assert (tiers.count("low"), tiers.count("high")) == (900, 10)


def test_a_cohort_that_cannot_be_scored_says_why(calcium):
    with pytest.raises(LabcardsError, match=r"(?s)Too few events.*122 left out.*not high"):
        refitted("hypercalcaemia", calcium | {"calcium (mg/dL)": [9] * 122})
