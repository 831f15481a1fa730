import pytest

from models.catalogue import shipped
from models.core.advice import advise
from tests.models.charts import chart, finding
from tests.models.rule_cases import case, check, untested

MODEL = shipped()["kawasaki"]
SIGNS = ("conjunctival_injection", "rash", "oral_changes", "extremity_changes", "cervical_node")
DIFFERENTIAL = ("wbc", "neutrophils_pct", "lymphocytes_pct", "monocytes_pct", "eosinophils_pct")
INFLAMED = {"haemoglobin": 9.8, "platelets": 480, "crp": 12, "esr": 75, "alt": 90, "albumin": 2.8}
INFLAMED |= dict(zip(DIFFERENTIAL, (18, 72, 18, 5, 5), strict=True))
VIRAL = {"haemoglobin": 12.6, "platelets": 210, "crp": 0.6, "esr": 10, "alt": 16, "albumin": 4.2}
VIRAL |= dict(zip(DIFFERENTIAL, (6, 35, 54, 11, 0), strict=True))


def signs(count, days_ago=0):
    return {name: {days_ago: at < count} for at, name in enumerate(SIGNS)}


def febrile(day, count=None):
    return {"illness_day": day, "temperature": 39.3} | ({} if count is None else signs(count))


TREATED = signs(4, 3) | {"illness_day": {3: 6}, "kawasaki_disease": {3: True}, "ivig": {2.5: True}}

NEEDS_ATTENTION = [
    case(
        "critical: complete",
        "day 5.*immunoglobulin",
        offers="echocardiogram blood_count crp esr",
        **febrile(5, 4),
    ),
    case("critical: complete", **febrile(4, 4)),
    case("warning: many-signs", **febrile(3, 4)),
    case("critical: supported", offers="echocardiogram", **febrile(6, 2), **INFLAMED),
    case("critical: high-score", **febrile(3, 5), **INFLAMED),
    case("critical: aneurysm", offers="", coronary_abnormality=True, **febrile(13, 1)),
    case("critical: resistant", temperature={3: 39.5, 0: 39}, **TREATED),
    case("info: treated", offers="echocardiogram", temperature={3: 39.5, 1.5: 39, 0: 36.8}, **TREATED),
    case("none: treated-and-imaged", temperature={3: 39.5, 0: 36.8}, echocardiogram={1: True}, **TREATED),
    case("warning: treated-aneurysm", temperature={3: 39.5, 0: 36.8}, coronary_abnormality=True, **TREATED),
    case("critical: shock suspected", "^Low blood pressure", systolic_pressure=72, **febrile(5, 2)),
    case(
        "warning: suspected",
        offers="crp esr blood_count albumin alt urinalysis",
        systolic_pressure=76,
        **febrile(5, 2),
    ),
    case(
        "critical: mis-c live-question",
        "MIS-C",
        age=10,
        covid={30: True},
        crp=20,
        platelets=90,
        troponin=400,
        **febrile(4, 2),
    ),
]
BEING_SIGNED = [
    case(
        "warning: treated-and-imaged signing-nsaid",
        signing=("nsaid", "Ibuprofen"),
        kawasaki_disease={25: True},
        ivig={24: True},
        antiplatelet={24: True},
        echocardiogram={20: True},
    ),
    case("none:", signing=("nsaid", "Ibuprofen"), **febrile(1)),
]
LEFT_OPEN = [
    case("warning: diagnosed-untreated", kawasaki_disease={1: True}),
    case(
        "warning: peeling",
        offers="echocardiogram crp esr",
        fever=finding(days_ago=18, ended_days_ago=9),
        extremity_changes=True,
    ),
    case("none:", fever=finding(days_ago=18, ended_days_ago=16), extremity_changes=True),
    case("warning: long-infant-fever", age=0.8, **febrile(8, 0), crp=9),
]
CONTEXT = [
    case(
        "critical: complete ordered-not-given",
        "on hold",
        ordered_ivig=finding(days_ago=1, ended_days_ago=1),
        **febrile(6, 4),
    ),
    case("info: suspected-calm", **febrile(6, 2), **VIRAL),
    case("info: suspected-calm other-infection", other_infection=True, **febrile(6, 2), crp=1),
    case("warning: intermediate-score", **febrile(4, 1), **INFLAMED),
    case("info: duration-unknown", "how long", temperature=39.3, **signs(3)),
    case("info: live-question", "examine", age=2, **febrile(5)),
    case("none:", age=2, **febrile(3)),
    case("none:", age=2, rash=True, **febrile(3), **VIRAL),
    case("none:", fever={11: True}, rash={11: True}, temperature={11: 38.6, 0: 36.6}),
    case("critical: complete fever-unconfirmed", illness_day={4: 5}, temperature={4: 39}, **signs(4, 4)),
]
CASES = NEEDS_ATTENTION + BEING_SIGNED + LEFT_OPEN + CONTEXT


@pytest.mark.parametrize("one", CASES)
def test_the_card(one):
    check(MODEL, one, age=3)


def test_a_lower_pressure_ranks_higher():
    charts = [chart(age=3, systolic_pressure=it, **febrile(5, 2)) for it in (72, 55)]
    assert [advise(it).severity for it in MODEL.assess(charts)] == [50 + 90 - 72, 50 + 90 - 55]


def test_every_rule_has_a_case():
    assert not untested(MODEL, CASES)


@pytest.mark.parametrize(("bloods", "count", "tier"), [(VIRAL, 1, "low"), (INFLAMED, 3, "high")])
def test_the_usual_emergency_bloods_settle_the_score_without_ggt_or_bands(bloods, count, tier):
    [assessment] = MODEL.assess([chart(age=3, **febrile(4, count), **bloods)])
    assert (assessment.result, "ggt" in assessment.missing) == (tier, True)
