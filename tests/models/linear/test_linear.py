import math
import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models import definition_file
from models.catalogue import build
from models.core.advice import advise
from models.core.errors import LabcardsError
from models.definition_file import load_definition, save_definition
from tests.models.charts import chart, finding

# The example in the manual: logit = −1 + ln(bilirubin, at least 1) − 0.5 albumin + 1.5 dialysis.
EXAMPLE = re.search(r"```toml\n(.*?)```", (Path(__file__).parents[3] / "docs/fitting.md").read_text(), re.S)[
    1
]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    def loaded(old="", new=""):
        assert old in EXAMPLE
        path = tmp_path_factory.mktemp("model") / "model.toml"
        path.write_text(EXAMPLE.replace(old, new), "utf-8-sig")
        return build(load_definition(path))

    return loaded


@pytest.fixture(scope="module")
def model(load):
    return load()


def assess(model, **inputs):
    return model.assess([chart(**{"cirrhosis": True} | inputs)])[0]


def test_a_score_by_hand_and_its_card(model):
    one = assess(model, bilirubin_total=8, albumin=2)
    assert one.scores == pytest.approx({"score": math.log(8) - 2, "risk": 8 / (8 + math.e**2)})
    assert one.contributions == pytest.approx({"bilirubin_total": math.log(8), "albumin": 1, "dialysis": 0})
    advice = advise(one)
    assert advice.summary == "High risk of decompensation (52%). Consider hepatology review."
    assert (advice.indicator, advice.orders, next(iter(advice.drivers))) == (
        "warning",
        ("inr",),
        "bilirubin_total",
    )
    assert advise(assess(model, bilirubin_total=8, albumin=2, inr=1.2)).orders == ()
    assert advise(assess(model, bilirubin_total="<0.2", albumin=4.5)) is None


def test_a_missing_input_gives_a_range_and_the_next_test(model):
    one = assess(model, albumin=4.5, bilirubin_total={45: 1.0})
    assert one.ranges["score"] == pytest.approx((-3.25, math.log(90) - 3.25))
    assert (one.status, one.next_test) == ("insufficient-data", "bilirubin_total")
    advice = advise(one)
    assert advice.summary == "Cannot tell if risk of decompensation is high. Check bilirubin."
    assert advice.orders == ("bilirubin_total",)
    settled = assess(model, bilirubin_total=30)
    assert (settled.result, settled.missing, settled.next_test) == ("high", ["albumin"], None)


@given(st.floats(0, 90), st.floats(0.5, 7), st.sampled_from(["bilirubin_total", "albumin"]))
def test_a_range_holds_every_completion(model, bilirubin, albumin, dropped):
    inputs = {"bilirubin_total": bilirubin, "albumin": albumin}
    whole, partial = assess(model, **inputs), assess(model, **inputs | {dropped: None})
    low, high = partial.ranges["risk"]
    assert low <= whole.scores["risk"] <= high
    assert whole.result in (partial.possible or [partial.result])


def test_a_finding_is_unknown_unless_the_term_counts_only_what_is_recorded(model, load):
    labs = {"bilirubin_total": 1, "albumin": 4.5}
    assert assess(model, **labs).result == "low"
    assert assess(model, **labs, dialysis=finding(days_ago=900)).result == "intermediate"
    assert assess(model, **labs, dialysis=finding(days_ago=900, ended_days_ago=800)).result == "low"
    assert assess(model, **labs, unavailable=["dialysis"]).status == "insufficient-data"
    assert assess(load(', transform = "recorded"'), **labs).possible == ["low", "intermediate"]


def test_gates(model, load):
    assert assess(model, albumin=2, cirrhosis=None).status == "not-applicable"
    assert assess(model, albumin=2, liver_transplant=True).status == "not-applicable"
    assert assess(model, albumin=2, age=12).status == "not-applicable"
    assert assess(model, cirrhosis=None, unavailable=["cirrhosis"]).status == "insufficient-data"
    by_result = load('findings = ["cirrhosis"]', 'results = [{ input = "inr", above = 1.5 }]')
    assert [by_result.concerns(chart(inr=inr)) for inr in (None, 1.5, 1.6, ">1.5")] == [
        False,
        False,
        True,
        True,
    ]


def test_a_model_with_no_gate_does_not_nag(load):
    model = load('findings = ["cirrhosis"], ')
    assert assess(model).status == "not-applicable"
    assert advise(assess(model, albumin=4.5)) is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"albumin"', '"albumen"', "did you mean albumin"),
        ('"g/dL"', '"U/L"', "'U/L' is not a unit of albumin"),
        (', unit = "g/dL"', "", 'such as unit = "g/dL"'),
        ("typical = 4", "cap = 35", 'Did you mean "35 g/L"'),
        ("Consider hepatology review.", "Review {name}.", "{name} is not a placeholder"),
        (
            "unless =",
            'results = [{ input = "calcium_total", unit = "mg/dL", above = 2.6 }], unless =',
            "2.6 mmol/L",
        ),
        ("floor", "flor", "unknown field `flor`"),
        ("-0.5", "nan", "weight"),
        ("high_from = 0.2", "high_from = 20", "risks between 0 and 1"),
        ('["inr"]', '["mri"]', "'mri' is not an order"),
        ('kind = "linear"', 'kind = "fitting"', "cannot run"),
        ("format = 1", "format = 2", "this release reads format 1"),
        ("format = 1", "format = ", "line 1"),
    ],
)
def test_a_bad_file_names_its_fault(load, old, new, message):
    with pytest.raises(LabcardsError, match=message):
        load(old, new)


def test_a_weight_may_be_for_another_unit(load):
    in_si = load('unit = "g/dL", weight = -0.5, typical = 4', 'unit = "g/L", weight = -0.05, typical = 40')
    results = {"cirrhosis": True, "bilirubin_total": 1, "albumin": 3}
    assert assess(in_si, **results).scores["score"] == pytest.approx(-2.5)


def test_saving_keeps_the_version_and_never_clobbers(model, tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    save_definition(model.definition, path)
    assert build(load_definition(path)).version == model.version
    assert load_definition(path).card.title == tomllib.loads(EXAMPLE)["card"]["title"]
    with pytest.raises(LabcardsError, match="already exists"):
        save_definition(model.definition, path)
    monkeypatch.setattr(definition_file, "MAX_BYTES", 100)
    with pytest.raises(LabcardsError, match="over the limit"):
        load_definition(path)


@pytest.mark.parametrize(
    "content", [b"\x80\x04\x95", b"[" * 100_000, b"", b"[]"], ids=["pickle", "deep", "empty", "list"]
)
def test_other_files_are_refused(content, tmp_path):
    (tmp_path / "model.json").write_bytes(content)
    with pytest.raises(LabcardsError, match="model file"):
        load_definition(tmp_path / "model.json")
