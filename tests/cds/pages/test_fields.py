import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from cds.pages.calculator_form import CalculatorForm
from cds.pages.fields import Field, usual_unit
from cds.pages.seals import Seals
from cds.settings import Settings
from models.catalogue import shipped
from models.core.scores import figure, percent
from models.core.vocabulary import ANALYTES

SI = {
    "mmol/L": "calcium_total calcium_corrected calcium_ionised phosphate urea urea_nitrogen sodium chloride",
    "µmol/L": "creatinine bilirubin_total",
    "pmol/L": "pth",
    "g/L": "albumin haemoglobin mchc",
    "mg/L": "crp",
    "µg/L": "ferritin",
    "10⁹/L": "platelets wbc neutrophils_abs",
    "10¹²/L": "rbc",
    "U/L": "alp alt",
    "°C": "temperature",
    "": "inr",
}


def test_si_units_are_those_that_laboratories_use():
    expected = {name: unit for unit, names in SI.items() for name in names.split()}
    assert {name: usual_unit(name, "si") for name in expected} == expected


@pytest.mark.parametrize(
    ("name", "system", "text", "value", "comparator"),
    [
        ("calcium_total", "si", "2,5", 10.02, ""),
        ("creatinine", "si", "88.4", 1.0, ""),
        ("crp", "si", "< 5", 0.5, "<"),
        ("ferritin", "us", "≥2000", 2000, ">"),
        ("temperature", "us", "102.2", 39, ""),
    ],
)
def test_values_are_read_in_the_fields_unit(name, system, text, value, comparator):
    typed = Field.of(name, system).read({name: text})
    assert (typed.value, typed.comparator) == (pytest.approx(value, abs=0.005), comparator)


@pytest.mark.parametrize(
    ("name", "form", "error"),
    [
        ("alp", {"alp": "1,200"}, "no thousands mark"),
        ("alp", {"alp": "high"}, "Enter a number"),
        ("alp", {"alp": "nan"}, "Enter a number"),
        ("alp", {"alp": "0-50"}, "Enter a number"),
        ("crp", {"crp": "12 mg/L"}, "Enter a number"),
        ("crp", {"crp": "12", "crp.unit": "g/L"}, "Choose a unit"),
        ("haemoglobin", {"haemoglobin": "130"}, "Enter 1.5 to 26 g/dL."),
        ("haemoglobin", {"haemoglobin": "13", "haemoglobin.unit": "g/L"}, "Enter 15 to 260 g/L."),
        ("calcium_total", {"calcium_total": "2.9"}, "Did you mean mmol/L?"),
        ("illness_day", {"illness_day": "4.5"}, "whole number"),
        ("illness_day", {"illness_day": ">4"}, "exact number"),
        ("rash", {"rash": "maybe"}, "yes or no"),
    ],
)
def test_a_bad_value_is_named_and_kept(name, form, error):
    field = Field.of(name, "us")
    assert field.read(form) is None
    assert error in field.error
    assert field.text == form[name]


@given(
    st.sampled_from(sorted(ANALYTES)), st.sampled_from(["us", "si"]), st.text("0123456789.,<>-e ", min_size=1)
)
def test_any_text_is_a_plausible_value_or_an_error(name, system, text):
    field = Field.of(name, system)
    typed = field.read({name: text})
    assert field.error if typed is None else ANALYTES[name].low <= typed.value <= ANALYTES[name].high


@pytest.mark.parametrize("model", shipped().values(), ids=lambda model: model.id)
def test_a_calculator_asks_for_every_input_once(model):
    keys = [field.key for group in CalculatorForm(model, "us").groups for field in group.fields]
    assert len(keys) == len(set(keys))
    assert {it.name for it in model.inputs} <= set(keys)
    assert not [key for key in keys if key.startswith("ordered_")]


@pytest.mark.parametrize(("model", "folded"), [("cirrhosis", True), ("varices", False)])
def test_a_finding_that_moves_no_score_is_folded_away(model, folded):
    groups = CalculatorForm(shipped()[model], "us").groups
    assert [it.folded for it in groups for field in it.fields if field.key == "large_varices"] == [folded]


@pytest.mark.parametrize(
    ("model", "form", "errors", "doubts"),
    [
        ("kawasaki", {"neutrophils_pct": "70", "bands_pct": "20", "lymphocytes_pct": "31"}, [], []),
        (
            "kawasaki",
            {"segmented_pct": "70", "bands_pct": "20", "lymphocytes_pct": "30"},
            ["segmented_pct"],
            [],
        ),
        ("kawasaki", {"wbc": "8", "neutrophils_abs": "7", "lymphocytes_abs": "3"}, ["neutrophils_abs"], []),
        ("kawasaki", {"age": "3", "age.unit": "days", "illness_day": "6"}, ["age"], []),
        ("kawasaki", {"fever": "no", "temperature": "102"}, [], ["fever"]),
        ("hypercalcaemia", {"calcium_total": "11", "calcium_ionised": "3"}, ["calcium_ionised"], []),
        ("hypercalcaemia", {"age": "1", "creatinine": "0.15"}, [], []),
        ("hypercalcaemia", {"creatinine": "0.15"}, [], ["creatinine"]),
        ("cirrhosis", {"ascites": "no", "ascites_grade": "2"}, [], ["ascites_grade"]),
        ("varices", {"upper_endoscopy": "no", "large_varices": "no"}, [], ["large_varices"]),
        ("colorectal", {"sex": "male", "menopause": "yes"}, [], ["menopause"]),
        (
            "colorectal",
            {"surgery": "yes", "when.surgery": "70", "when.surgery.unit": "years"},
            ["when.surgery"],
            [],
        ),
    ],
)
def test_values_are_checked_against_each_other(model, form, errors, doubts):
    sheet = CalculatorForm(shipped()[model], "us")
    sheet.chart({"age": "60"} | form, 1.8e9)
    assert ([it.key for it in sheet.errors], [it.key for it in sheet.doubts]) == (errors, doubts)


def test_a_seal_opens_only_unaltered_in_time_and_for_its_purpose():
    seals = Seals(b"key")
    token = seals.seal("form", "patient-1", 1000)
    assert seals.open("form", token, str, 60, 1060) == "patient-1"
    assert seals.open("form", token, str, 60, 1061) is None
    assert seals.open("launch", token, str, 60, 1000) is None
    assert Seals(b"other").open("form", token, str, 60, 1000) is None
    for altered in ("", "é", token[:-8], token[:30] + "AB"[token[30] == "A"] + token[31:]):
        assert seals.open("form", altered, str, 60, 1000) is None


@pytest.mark.parametrize("origin", ["https://a.example; script-src *", "https://a.example/ehr", "*"])
def test_only_origins_may_frame_pages(origin):
    with pytest.raises(ValidationError):
        Settings(frame_ancestors=[origin])


def test_a_small_risk_never_reads_as_none():
    assert [percent(it) for it in (0, 0.004, 0.414, 0.996, 1)] == ["0%", "<1%", "41%", ">99%", "100%"]
    assert [figure(it) for it in (22, -0.0, -0.001, -11.84, 1234.5678)] == [
        "22",
        "0",
        "0.00",
        "−11.8",
        "1,235",
    ]
