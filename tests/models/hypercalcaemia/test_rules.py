import pytest

from models.catalogue import shipped
from tests.models.charts import finding
from tests.models.rule_cases import case, check, untested

MODEL = shipped()["hypercalcaemia"]
GROUP_A = {"phosphate": 2.4, "alp": 64, "chloride": 106, "bicarbonate": 25, "urea": 32, "esr": 12}

NEEDS_ATTENTION = [
    case(
        "critical: severe unexplained",
        "14 mg/dL.*urgently.*fluids",
        offers="creatinine pth",
        calcium_total=14,
    ),
    case("warning: moderate unexplained", calcium_total=13.9),
    case("info: unexplained", offers="pth", calcium_total=11.9),
    case("none:", calcium_total=10.4),
    case("critical: severe unexplained", "paediatric", age=4, calcium_total=15),
    case("none:", age=0.2, calcium_total=11),
    case("critical: severe unexplained", "ionised calcium 1.9", calcium_ionised=1.9),
    case(
        "critical: kidney-injury unexplained",
        "from 1 mg/dL to 1.6",
        calcium_total=12.2,
        creatinine={20: 1, 0: 1.6},
    ),
    case("warning: moderate unexplained", calcium_total=12.2, creatinine={20: 2.4, 0: 2.5}),
    case("critical: severe dialysis", "renal team", "Start intravenous", calcium_total=14.5, dialysis=True),
    case("critical: severe unexplained", "care in heart failure", calcium_total=14.5, heart_failure=True),
    case("critical: severe unexplained", "16 mg/dL", "11", calcium_total={40: 11, 0: 16}),
]
VITAMIN_D = ("plain_vitamin_d", "Colecalciferol")
BEING_SIGNED = [
    case(
        "none: known-and-stable vitamin-d-repletion",
        signing=VITAMIN_D,
        calcium_total=11,
        hyperparathyroidism=True,
    ),
    case(
        "warning: signing-raises-calcium unexplained",
        "^Indapamide raises calcium",
        signing=("thiazide", "Indapamide"),
        calcium_total=11,
    ),
    case(
        "critical: severe signing-raises-calcium unexplained",
        "Calcitriol, being signed",
        signing=("calcium_or_vitamin_d", "Calcitriol"),
        calcium_total=14.5,
    ),
    case(
        "warning: signing-lithium unexplained", "abruptly", signing=("lithium", "Priadel"), calcium_total=11
    ),
    case("none:", signing=("thiazide", "Indapamide"), calcium_total=9.6),
]
LEFT_OPEN = [
    case(
        "warning: unrepeated", "never repeated", offers="calcium_total albumin pth", calcium_total={200: 12.6}
    ),
    case("info: unrepeated-mild", calcium_total={200: 11.2}),
    case("none: old-result", calcium_total={200: 10.6}),
    case("none:", calcium_total={200: 12.6, 150: 9.8}),
    case("info: unexplained old-result", offers="pth calcium_total", calcium_total={20: 11.2}),
]
CONTEXT = [
    case("info: pattern chloride-ratio", "favours a parathyroid", calcium_total=11, **GROUP_A),
    case(
        "info: cancer pattern-disagrees",
        "^Hypercalcaemia with cancer",
        "favours",
        calcium_total=11,
        metastatic_cancer=True,
        **GROUP_A,
    ),
    case("info: suppressed", "malignancy", offers="", calcium_total=11, pth=8),
    case("info: suppressed-with-cancer", calcium_total=11, pth=8, cancer=True),
    case("info: low-normal-pth", never="evaluate for hyperpara", calcium_total=11, pth=24),
    case(
        "info: parathyroid also-medicine also-cancer",
        offers="urine_calcium endocrinology_referral",
        calcium_total=11,
        pth=90,
        cancer=True,
        thiazide=True,
    ),
    case("info: medicine", "on lithium", calcium_total=11, lithium={400: True}),
    case("info: unexplained", calcium_total=11, lithium=finding(days_ago=400, ended_days_ago=60)),
    case("info: granulomatous", calcium_total=11, granulomatous_disease=True),
    case("info: dialysis", "tertiary", calcium_total=11, pth=900, dialysis=True),
    case("warning: pregnancy unexplained", "obstetric", age=30, calcium_total=11, pregnancy={90: True}),
    case("none: known-and-stable", calcium_total=10.9, hyperparathyroidism={700: True}),
    case("info: known-and-rising", "surgery", calcium_total=11.6, hyperparathyroidism={700: True}),
    case("info: unexplained", calcium_total=10.9, hyperparathyroidism=finding(unconfirmed=True)),
    case(
        "info: unexplained after-surgery",
        calcium_total=10.9,
        hyperparathyroidism={700: True},
        parathyroidectomy={300: True},
    ),
    case("info: parathyroid goals-of-care", offers="", calcium_total=11, pth=90, palliative_care=True),
    case("info: unexplained", offers="", calcium_total={2: 11}, ordered_pth={1: True}),
    case("info: unexplained adjusted-only", offers="pth calcium_ionised", calcium_total=9.8, albumin=2.2),
    case("none:", calcium_total=9.8, albumin=2.2, calcium_ionised=1.2),
    case("info: normal-ionised", calcium_total=12.5, calcium_ionised=1.2),
    case("warning: normal-ionised-severe", never="fluids", calcium_total=14.5, calcium_ionised=1.2),
    case(
        "info: unexplained context-unseen",
        "could not be fetched \\(lithium\\)",
        calcium_total=11,
        unavailable=["lithium"],
    ),
]
CASES = NEEDS_ATTENTION + BEING_SIGNED + LEFT_OPEN + CONTEXT


@pytest.mark.parametrize("one", CASES)
def test_the_card(one):
    check(MODEL, one)


def test_every_rule_has_a_case():
    assert not untested(MODEL, CASES)
