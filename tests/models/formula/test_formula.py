import math
import re
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhir_mappings.reader import Reader
from fhir_mappings.site import load_terminology
from models.catalogue import build
from models.core import units, vocabulary
from models.core.advice import advise
from models.core.assessment import Assessment
from models.core.errors import LabcardsError
from models.definition_file import load_definition
from models.formula.expression import Evaluator, Expression
from tests.fhir_mappings import records
from tests.models.charts import chart
from tests.models.completions import seeded
from tests.models.test_site_file import MANUAL

FIB4, POINTS = MANUAL[1:3]
FORMULA = "age * ast / (platelets * sqrt(alt))"
INPUTS = '{ ast = "U/L", alt = "U/L", platelets = "10^9/L" }'
LDH_ROWS = re.findall(
    r"```csv\n(.*?)```", (Path(__file__).parents[3] / "docs/reading-charts.md").read_text(), re.S
)[1]
WITH_LDH = re.sub(
    "applies = .*",
    'applies.results = [{ input = "ldh", unit = "U/L", above = 250 }]',
    FIB4.replace(FORMULA, "ldh / 100").replace(
        INPUTS, '{ ldh = { unit = "U/L", label = "LDH", range = [80, 2000] } }'
    ),
)
# 59 × 120 ÷ (150 × √64) = 5.9
PATIENT = {"age": 59.6, "ast": 120, "alt": 64, "platelets": 150, "chronic_liver_disease": True}


@pytest.fixture
def load(tmp_path):
    def loaded(text=FIB4):
        (tmp_path / "score.toml").write_text(text, "utf-8")
        return build(load_definition(tmp_path / "score.toml"))

    yield loaded
    for table in vocabulary.ANALYTES, units.CHEMISTRY:
        table.pop("ldh", None)
    vocabulary.UNMAPPED.clear()


def assess(model, **inputs):
    [assessment] = model.assess([chart(**PATIENT | inputs)])
    msgspec.json.decode(msgspec.json.encode(assessment), type=Assessment)  # as it is stored
    return assessment


@pytest.mark.parametrize(
    ("inputs", "summary"),
    [
        ({}, "High risk of advanced fibrosis (FIB-4 5.9). Refer to hepatology."),
        ({"platelets": "<120"}, "High risk of advanced fibrosis (FIB-4 at least 7.4). Refer to hepatology."),
        ({"platelets": 272.3}, "High risk of advanced fibrosis (FIB-4 3.3). Refer to hepatology."),
        ({"platelets": None}, "Cannot tell if risk of advanced fibrosis is high. Check platelets."),
        ({"alt": 0}, "Cannot tell if risk of advanced fibrosis is high. Review the results."),
        ({"ast": 20}, None),
        ({"cirrhosis": True}, None),
    ],
)
def test_fib4(load, inputs, summary):
    advice = advise(assess(load(), **inputs))
    assert (advice and advice.summary) == summary


def test_a_missing_input_gives_a_range_and_the_order_that_settles_it(load):
    model = load(FIB4.replace('"10^9/L"', '{ unit = "10^9/L", range = [50, 500] }'))
    assessment = assess(model, platelets=None)
    assert assessment.ranges["score"] == pytest.approx((1.77, 17.7))
    assert advise(assessment).orders == ("blood_count",)


def test_rounding_never_crosses_a_cut(load):
    model = load()
    assert [model.write(it, it) for it in (5.94, 3.25, 1.449, 4)] == ["5.9", "3.25", "1.4", "4"]


@pytest.mark.parametrize(
    ("albumin", "sex", "expected"),
    [
        (2.79, "male", (4, 4)),
        (2.8, "male", (3, 3)),
        (3.5, "female", (2, 2)),
        (3.6, None, (1, 2)),
        ("<3", "female", (2, 3)),
        (None, "male", (2, 4)),
    ],
)
def test_bands_in_another_unit(load, albumin, sex, expected):
    model = load(FIB4.replace(f'formula = "{FORMULA}"', "").replace(INPUTS, '{ albumin = "g/L" }') + POINTS)
    assert assess(model, age=70, albumin=albumin, sex=sex).span("score") == expected


def test_an_analyte_with_no_code_is_refused(load, tmp_path):
    (tmp_path / "site.csv").write_text("\n".join(LDH_ROWS.splitlines()[:2]))
    with pytest.raises(LabcardsError, match="no row gives a code for ldh"):
        load_terminology([tmp_path / "site.csv"])


def test_an_analyte_of_the_sites_own(load, tmp_path):
    model = load(WITH_LDH)
    assert assess(model).unchecked == ["ldh"]
    (tmp_path / "site.csv").write_text(LDH_ROWS)
    reader = Reader(load_terminology([tmp_path / "site.csv"]))
    born = {"resourceType": "Patient", "id": "p", "birthDate": "1960-01-01"}
    made = records.chart(born, records.observation("LD", 10, "ukat/L", "urn:oid:1.2.3"), reader=reader)
    assert model.assess([made])[0].scores == {"score": 6}  # 1 µkat/L is 60 U/L
    assert assess(model).status == "not-applicable"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sqrt(alt)", "sqrt(altt)", "altt is not under `inputs`. Did you mean alt?"),
        (" * sqrt(alt)", "", "alt is under `inputs`, and neither"),
        ("sqrt(", "log(", "log is not a function"),
        ("sqrt(alt)", "sqrt(alt, 2)", "takes one value"),
        ("sqrt(alt)", "alt.real", "alt.real is not allowed"),
        ("sqrt(alt)", "'a' * alt", "'a' is not allowed"),
        ("sqrt(alt)", "sqrt(alt", "check its brackets"),
        ("sqrt(alt)", "alt+" * 300 + "1", "1,000 characters"),
        ("sqrt(alt)", "-" * 100 + "alt", "operations deep"),
        ('alt = "U/L"', 'alt = "g/L"', "'g/L' is not a unit of alt"),
        ('platelets = "', 'platelet = "', "Did you mean platelets?"),
        ("Refer to hepatology.", "Refer at {fib4}.", "{fib4} is not a placeholder"),
        ("days = 180", "days = 180\ncutoff = 2", "unknown field `cutoff`"),
        (
            "days = 180",
            "days = 180\npoints.alt = [{ below = 9, points = 1 }, { below = 5, points = 2 }]",
            "must rise",
        ),
        (
            "days = 180",
            "days = 180\npoints.platelets = [{ below = 1e5, points = 1 }, { points = 2 }]",
            "100000 /µL",
        ),
    ],
)
def test_a_mistake_is_named(load, old, new, message):
    with pytest.raises(LabcardsError, match=re.escape(message)):
        load(FIB4.replace(old, new))


def test_a_tower_of_powers_costs_nothing():
    assert Evaluator({}).range_of(Expression("9^9^9^9^9")) == (math.inf, math.inf)


_FORMS = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "({} / {})",
    "({} ** 2)",
    "({} ** -1)",
    "(2 ** {})",
    "sqrt({})",
    "ln({})",
]
_FORMS += [
    "abs({})",
    "min({}, {})",
    "max({}, {})",
    "({} if x < y <= 2 else {})",
    "({} if x > 0 or not y == 1 else {})",
]
_FORMULAS = st.recursive(
    st.sampled_from(["x", "y", "1.5"]),
    lambda inner: st.builds(str.format, st.sampled_from(_FORMS), inner, inner),
    max_leaves=8,
)
_THREE = st.lists(st.integers(-8, 8).map(lambda it: it / 2), min_size=3, max_size=3).map(sorted)


@seeded
@given(_FORMULAS, _THREE, _THREE)
def test_a_range_holds_what_python_gives(text, x, y):
    try:
        exact = eval(text, {"x": x[1], "y": y[1], "sqrt": math.sqrt, "ln": math.log})
    except (ArithmeticError, ValueError):
        return
    slack = 1e-9 * (1 + abs(exact))
    least, most = Evaluator({"x": (x[0], x[2]), "y": (y[0], y[2])}).range_of(Expression(text))
    assert least - slack <= exact <= most + slack
    assert Evaluator({"x": (x[1],) * 2, "y": (y[1],) * 2}).range_of(Expression(text)) == pytest.approx(
        (exact,) * 2
    )
