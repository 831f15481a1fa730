import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from cds.pages.amendments import with_tried
from cds.pages.fields import Typed
from cds.pages.report import Report
from models.catalogue import build, shipped
from models.core.definition import Parameter
from models.core.vocabulary import ANALYTES
from tests.models.charts import chart

MODELS = shipped()
GROUP_A = {"calcium_total": 11.5, "phosphate": 2.4, "alp": 64, "chloride": 106, "bicarbonate": 25}
GROUP_A |= {"urea": 32, "esr": 12}
LIVER = {"cirrhosis": True, "bilirubin_total": 4.2, "creatinine": 1.9, "inr": 1.2}


def report(model, **inputs):
    return Report(MODELS[model], MODELS[model].assess([chart(**inputs)])[0])


def marks(figure, css_class):
    return [it.attrib for it in ElementTree.fromstring(figure.svg).iter() if it.get("class") == css_class]


def marker(figure):
    [points] = marks(figure, "plot-points")
    return tuple(map(float, re.match(r"M([\d.]+) ([\d.]+)", points["d"]).groups()))


def test_group_a_s_typical_patient_is_drawn_at_its_centre():
    [figure] = report("hypercalcaemia", **GROUP_A).figures
    circles = marks(figure, "plot-circle")
    assert len(circles) == 5
    assert marker(figure) == pytest.approx((float(circles[0]["cx"]), float(circles[0]["cy"])), abs=0.5)


def test_an_equivocal_result_is_not_given_the_nearest_group():
    # Phosphate draws a line from A across its overlap with C.
    found = (report("hypercalcaemia", **GROUP_A | {"phosphate": it / 10}) for it in range(24, 60))
    [figure] = next(it for it in found if it.result == "Equivocal").figures
    assert figure.caption.startswith("The patient lies inside circles of both kinds")


@pytest.mark.parametrize(
    ("inputs", "result", "note"),
    [
        # Bilirubin 1, albumin 2, INR 1 and ascites 2 or 3; encephalopathy adds 1 to 3. Class C is from 10.
        ({"ascites": True}, "Intermediate", "Class B or C. The tier assumes no hepatic encephalopathy"),
        ({"ascites": True, "encephalopathy_grade": 0}, "Intermediate", "Class B"),
        ({"encephalopathy_grade": 0}, "Low", "Class A or B. The tier assumes no ascites"),
    ],
)
def test_a_tier_names_the_unrecorded_sign_that_could_raise_it(inputs, result, note):
    labs = {"bilirubin_total": 1.6, "inr": 1.1, "albumin": 3.2, "sodium": 138, "creatinine": 0.9}
    shown = report("cirrhosis", cirrhosis=True, **labs, **inputs)
    assert (shown.result, *(it[2] for it in shown.scores if it[0] == "Child-Pugh")) == (result, note)


def test_a_rule_that_is_turned_off_speaks_before_a_low_result():
    off = {"rules": {"kidney-injury": {"off": True}}}
    model = build(MODELS["cirrhosis"].definition.with_values(off, "assumed", ""))
    well = {"bilirubin_total": 1, "inr": 1, "albumin": 4, "sodium": 140, "cirrhosis": True}
    [assessment] = model.assess([chart(creatinine={2: 0.6, 1: 1}, **well)])
    assert assessment.result == "low"
    assert Report(model, assessment).headline.startswith("Turned off at this site, but true")


@pytest.mark.parametrize(
    "unknown", [{"esr": None}, {"esr": None, "urea": None}, {"alp": "<30", "esr": ">90"}]
)
def test_the_region_on_the_plane_spans_the_models_ranges(unknown):
    shown = report("hypercalcaemia", **GROUP_A | unknown)
    [figure] = shown.figures
    assert not marks(figure, "plot-points")
    a = {name: float(marks(figure, "plot-circle")[0][name]) for name in ("cx", "cy", "rx", "ry")}
    xs, ys = zip(
        *(map(float, it.split(",")) for it in marks(figure, "plot-band")[0]["points"].split()), strict=True
    )
    df1 = [-2.68 + (x - a["cx"]) * 2.45 / a["rx"] for x in (min(xs), max(xs))]
    df2 = [-14.02 - (y - a["cy"]) * 2.45 / a["ry"] for y in (max(ys), min(ys))]
    assert df1 == pytest.approx(shown.assessment.ranges["df1"], abs=0.05)
    assert df2 == pytest.approx(shown.assessment.ranges["df2"], abs=0.05)


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        ("cirrhosis", LIVER | {"inr": None}),
        ("varices", {"cirrhosis": True, "red_colour_signs": True}),
        ("kawasaki", {"age": 3, "fever": True, "illness_day": 6, "rash": True}),
    ],
)
def test_a_range_is_a_band_and_never_a_point(model, inputs):
    figure = report(model, **inputs).figures[0]
    assert marks(figure, "plot-band")
    assert not marks(figure, "plot-points")


def test_each_count_of_the_trend_is_drawn_and_read_out():
    haemoglobin, mcv = report(
        "colorectal", haemoglobin={700: 15, 350: 14, 1: 13}, mcv={700: 92, 1: 84}
    ).figures
    assert [marks(it, "plot-points")[0]["d"].count("M") for it in (haemoglobin, mcv)] == [3, 2]
    assert "15.0 g/dL on 2023-07-31" in haemoglobin.svg


def test_a_sites_trees_get_the_trends_and_their_own_score_against_their_cuts():
    split = {"value": 0, "feature": "haemoglobin", "at_most": 13.5, "branches": [{"value": 2}, {"value": -1}]}
    values = {"trees": [split], "tree_cuts": [0.5, 1.5], "learnt_missing": []}
    base = MODELS["colorectal"].definition
    parameters = base.parameters | {name: Parameter(it, "assumed", "") for name, it in values.items()}
    model = build(replace(base, kind="trees", parameters=parameters))
    shown = Report(model, model.assess([chart(haemoglobin={700: 15, 1: 13}, mcv=84, platelets=300)])[0])
    assert (shown.result, shown.scores) == ("High", [("Score", "2", "")])
    assert len(shown.figures) == 3
    assert shown.figures[-1].caption == "Low below 0.50, high from 1.50."


@settings(max_examples=120)
@given(st.sampled_from(sorted(MODELS)), st.data())
def test_any_chart_is_drawn_with_finite_numbers(name, data):
    inputs = {}
    for key in MODELS[name].windows:
        if key in ANALYTES:
            values = st.floats(ANALYTES[key].low, ANALYTES[key].high)
            inputs[key] = data.draw(st.none() | values | values.map("<{}".format) | values.map(">{}".format))
        else:
            inputs[key] = key == "cirrhosis" or data.draw(st.sampled_from([None, None, False, True]))
    for figure in report(name, age=3 if name == "kawasaki" else 60, **inputs).figures:
        assert not re.search(r"\b(nan|inf)\b", figure.svg)
        assert marks(figure, "plot-points") or marks(figure, "plot-band")


def tried(model, patient, **values):
    [before] = MODELS[model].assess([patient])
    changed = with_tried(patient, before, {name: Typed(value) for name, value in values.items()})
    return MODELS[model].assess([changed])[0]


def test_a_tried_value_replaces_the_one_that_was_used_though_a_newer_exists():
    series = {name: {20: value, 1: value} for name, value in GROUP_A.items()}
    assert tried("hypercalcaemia", chart(**series), phosphate=3.4).scores["df1"] == pytest.approx(
        -2.68 + 1.2395, abs=0.01
    )


def test_a_tried_missing_value_joins_the_sample_however_old():
    old = {name: {60: value} for name, value in GROUP_A.items() if name != "esr"}
    assert tried("hypercalcaemia", chart(**old), esr=12).scores["df1"] == pytest.approx(-2.68, abs=0.01)


def test_trying_a_value_that_could_not_be_fetched_scores_it_and_leaves_the_chart_alone():
    patient = chart(**LIVER | {"inr": None}, unavailable=["inr"])
    assessment = tried("cirrhosis", patient, inr=1.2)
    assert (assessment.scores["meld"], assessment.unchecked) == (20, [])
    assert "inr" not in patient.results
