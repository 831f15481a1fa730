from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.catalogue import build
from models.core.advice import advise
from models.core.definition import shipped_definition
from models.core.errors import LabcardsError
from tests.models.charts import ago, chart, finding
from tests.models.completions import assert_contains, assert_well_formed, hidden, plausible, seeded

DEFINITION = shipped_definition("cirrhosis")
MODEL = build(DEFINITION)
WELL = {"cirrhosis": True, "bilirubin_total": 1, "creatinine": 1, "inr": 1, "sodium": 140, "albumin": 4}
MELD_20 = {"creatinine": 1.9, "bilirubin_total": 4.2, "inr": 1.2}


def assess(model=MODEL, **inputs):
    return model.assess([chart(**WELL | inputs)])[0]


def advice_for(**inputs):
    return advise(assess(**inputs))


def with_values(**values):
    return build(DEFINITION.with_values(values, "assumed", "test"))


@pytest.mark.parametrize(
    ("inputs", "meld", "meld_na"),
    [
        (MELD_20, 20, 20),
        (MELD_20 | {"sodium": 125}, 20, 28),
        (MELD_20 | {"sodium": 110}, 20, 28),
        ({"creatinine": 0.4, "bilirubin_total": "<0.2", "inr": 0.9}, 6, 6),
        ({"inr": 1.5, "sodium": 125}, 11, 11),  # 10.97: sodium counts only above 11
        ({"inr": 1.6, "sodium": 125}, 12, 23),  # 12 + 15.84 − 4.75
        ({"creatinine": 9}, 20, 20),  # 9.57 ln 4 + 6.43 = 19.7
        ({"dialysis": True}, 20, 20),
        ({"dialysis": True, "creatinine": None}, 20, 20),
        ({"creatinine": 4, "bilirubin_total": 40, "inr": 5}, 40, 40),
    ],
)
def test_meld_and_meld_na(inputs, meld, meld_na):
    scores = assess(**inputs).scores
    assert (scores["meld"], scores["meld_na"]) == (meld, meld_na)


@pytest.mark.parametrize(
    ("sex", "bilirubin", "sodium", "inr", "creatinine", "albumin", "expected"),
    [
        ("male", 2.5, 131, 1.0, 1.2, 3.8, 16),
        ("female", 6, 131, 1.5, 1.5, 2.2, 27),
        ("male", 12, 128, 2.2, 2.8, 2.0, 38),
        ("male", 1, 140, 1, 8, 4, 18),  # 11.14 ln 3 + 6
    ],
)
def test_meld3(sex, bilirubin, sodium, inr, creatinine, albumin, expected):
    labs = {"bilirubin_total": bilirubin, "sodium": sodium, "inr": inr, "creatinine": creatinine}
    assert assess(sex=sex, albumin=albumin, **labs).scores["meld3"] == expected


def test_unknown_sex_gives_a_range_of_meld3_alone():
    assessment = assess(sex=None)
    assert (assessment.ranges["meld3"], assessment.result) == ((6, 7), "low")
    assert "sex" in assessment.missing


def test_meld3_range_is_exact_where_low_sodium_lowers_the_score():
    # Above a bilirubin of 30.5 the interaction outweighs sodium's own weight.
    assessment = assess(sex="male", bilirubin_total=80, sodium=None)
    assert assessment.ranges["meld3"] == (23, 26)  # 25.98, less 12 × (0.24 ln 80 − 0.82)


@pytest.mark.parametrize(
    ("bilirubin", "albumin", "inr", "ascites", "encephalopathy", "points", "letter"),
    [
        (1.9, 3.6, 1.6, 0, 0, 5, "A"),
        (2, 3.6, 1.6, 0, 0, 6, "A"),
        (2, 35 * 0.1, 1.6, 0, 0, 7, "B"),
        (3, 2.8, 2.3, 1, 0, 9, "B"),
        (2, 3.5, 1.7, 1, 2, 10, "C"),
        (3.1, 2.7, 2.4, 2, 3, 15, "C"),
    ],
)
def test_child_pugh(bilirubin, albumin, inr, ascites, encephalopathy, points, letter):
    signs = {"ascites_grade": ascites, "encephalopathy_grade": encephalopathy}
    assessment = assess(bilirubin_total=bilirubin, albumin=albumin, inr=inr, **signs)
    assert (assessment.scores["child_pugh"], assessment.facts["child_pugh_class"]) == (points, [letter] * 2)


@pytest.mark.parametrize(
    ("signs", "points"),
    [
        ({}, (5, 9)),
        ({"ascites": True}, (6, 9)),
        ({"ascites": False}, (5, 7)),
        ({"ascites": {200: False}}, (5, 9)),
        ({"ascites": finding(days_ago=50, ended_days_ago=20)}, (5, 9)),
        ({"ascites": True, "ascites_grade": {10: 0}}, (6, 9)),
        ({"ascites": True, "ascites_grade": {10: 2}}, (7, 9)),
    ],
)
def test_an_ungraded_sign_gives_a_range_of_child_pugh(signs, points):
    assert assess(**signs).ranges["child_pugh"] == points


@pytest.mark.parametrize(
    ("inr", "meld3", "tier", "indicator"),
    [
        # For this woman MELD 3.0 is 7.33 + 9.09 ln INR.
        (2.1, 14, "low", None),
        (2.3, 15, "intermediate", "info"),
        (3.6, 19, "intermediate", "info"),
        (4, 20, "high", "warning"),
    ],
)
def test_tiers(inr, meld3, tier, indicator):
    assessment = assess(inr=inr)
    advice = advise(assessment)
    assert (assessment.scores["meld3"], assessment.result) == (meld3, tier)
    assert (advice and advice.indicator) == indicator


def test_a_site_can_set_the_curve_and_the_cuts():
    model = with_values(risk_90d={"intercept": -2, "meld": 0.1}, meld3_cuts=[22, 30])  # hers is 23
    assessment = assess(model, **MELD_20)
    assert (assessment.scores["risk_90d"], assessment.result) == (0.5, "intermediate")
    with pytest.raises(LabcardsError, match="cuts"):
        with_values(meld3_cuts=[20, 5])


def test_the_papers_odds_and_the_contributions():
    assessment = assess(**MELD_20, variceal_rebleeding=True)
    assert assessment.facts["death_odds_ratio"] == pytest.approx([69.6 * 1.336**10] * 2)
    assert assessment.contributions == pytest.approx(
        {"creatinine": 6.14, "bilirubin_total": 5.42, "inr": 2.04}, abs=0.01
    )


def test_six_week_risk_only_in_an_acute_bleed():
    assessment = assess(**MELD_20, variceal_bleeding={1: True})
    assert assessment.facts["risk_6w"] == pytest.approx([0.2365] * 2, abs=1e-4)  # logit −1.172
    assert "By MELD, six-week mortality from this bleed is about 25%." in advise(assessment).points
    assert "risk_6w" not in assess(**MELD_20, variceal_bleeding={60: True}).facts


def bleed(days_ago, encounter=""):
    return finding(days_ago=days_ago, encounter=encounter)


@pytest.mark.parametrize(
    ("bleeds", "stated", "rebled"),
    [
        ([], True, True),
        ([bleed(30)], None, False),
        ([bleed(90), bleed(30)], None, True),
        ([bleed(90, "a"), bleed(30, "b")], None, True),
        ([bleed(50, "a"), bleed(30, "a")], None, False),  # one stay, coded at each end
        ([bleed(31, "a"), bleed(30, "b")], None, False),  # a transfer
        ([bleed(38), bleed(34), bleed(30)], None, False),  # coded again and again
        ([bleed(None), bleed(30)], None, False),
        ([finding(False, 90), bleed(30)], None, False),
        ([finding(days_ago=90, ended_days_ago=85), bleed(30)], None, True),
        ([bleed(1000), bleed(900)], None, False),
        ([bleed(1000), bleed(30)], None, True),
        ([bleed(90), bleed(30)], {10: False}, False),
        ([bleed(90), bleed(30)], {60: False}, True),
    ],
)
def test_rebleeding_makes_the_tier_high(bleeds, stated, rebled):
    inputs = {"variceal_bleeding": bleeds, "variceal_rebleeding": stated}
    # A single bleed in the last year is decompensation.
    is_recent = any(it.present and it.time and it.time > ago(365) for it in bleeds)
    assert assess(**inputs).result == ("high" if rebled else "intermediate" if is_recent else "low")
    assert assess(build(shipped_definition("varices")), **inputs).facts["rebleeding"] == rebled


@pytest.mark.parametrize(
    ("dialysis", "creatinine", "meld"),
    [
        (finding(days_ago=2, ended_days_ago=2), 1, 20),
        (finding(days_ago=30, ended_days_ago=30), 1, 6),
        ([finding(days_ago=100), finding(days_ago=30, ended_days_ago=30)], 1, 20),
        ([finding(days_ago=100), finding(False, 30)], 1, 6),
        (finding(days_ago=900), 2.5, 20),
        (finding(days_ago=90), 1.5, 20),
        (finding(days_ago=900), 1, 6),  # never closed, and the kidneys have recovered
    ],
)
def test_when_dialysis_counts(dialysis, creatinine, meld):
    assert assess(dialysis=dialysis, creatinine=creatinine).scores["meld"] == meld


def test_a_site_can_treat_unrecorded_dialysis_and_rebleeding_as_unknown():
    assessment = assess(with_values(absent_unless_recorded=[]))
    assert (assessment.ranges["meld"], assessment.next_test) == ((6, 20), "variceal_rebleeding")


@pytest.mark.parametrize(
    "inputs",
    [
        {"cirrhosis": None},
        {"cirrhosis": False},
        {"cirrhosis": finding(days_ago=900, ended_days_ago=100)},
        {"liver_transplant": finding(days_ago=100, ended_days_ago=100)},
        {"age": 16},
    ],
)
def test_who_it_is_not_for(inputs):
    assert assess(**inputs).status == "not-applicable"


@pytest.mark.parametrize("inr", [None, {100: 1}, {40: 1}])
def test_a_missing_or_stale_inr_is_asked_for(inr):
    assessment = assess(inr=inr)
    assert (assessment.status, assessment.next_test) == ("insufficient-data", "inr")
    # The usual INR reaches 4, and 6.43 + 11.2 ln 4 = 21.96.
    assert (assessment.ranges["meld"], assessment.possible) == ((6, 22), ["low", "intermediate", "high"])
    assert advise(assessment).orders == ("inr",)


def test_a_range_that_is_all_high_is_scored():
    assessment = assess(**MELD_20 | {"inr": None})
    assert (assessment.status, assessment.result, assessment.ranges["meld"]) == ("scored", "high", (18, 34))
    assert "MELD 3.0 at least 21" in advise(assessment).summary


def test_a_censored_result_is_not_ordered_again():
    advice = advice_for(inr=">1.2")
    assert ("exact INR" in advice.summary, advice.orders) == (True, ())


def test_low_is_withdrawn_where_bleeds_could_not_be_fetched():
    assert assess(unavailable=["variceal_bleeding"]).status == "insufficient-data"


@pytest.mark.parametrize(
    ("drug", "taken"),
    [(True, True), (finding(days_ago=900), True), (finding(days_ago=90, ended_days_ago=60), False)],
)
def test_an_anticoagulant_is_allowed_for_while_it_is_taken(drug, taken):
    assessment = assess(inr=2.8, anticoagulant=drug)
    assert assessment.scores["meld"] == 18
    assert assessment.possible == ["low", "intermediate"] * taken
    points = advice_for(**MELD_20 | {"inr": 2.8}, anticoagulant=drug).points
    assert ("anticoagulant" in " ".join(points)) == taken


def test_each_end_of_each_range_is_reached():
    extremes = {name: MODEL.p.usual[name] for name in ("bilirubin_total", "sodium", "albumin")}
    extremes["sex"] = ("male", "female")
    fixed = {"creatinine": 2.9, "ascites_grade": 0, "encephalopathy_grade": 0}
    completions = [
        assess(**fixed, **dict(zip(extremes, row, strict=True))) for row in product(*extremes.values())
    ]
    for key, span in assess(**fixed, **dict.fromkeys(extremes)).ranges.items():
        scores = [completion.scores[key] for completion in completions]
        assert span == (min(scores), max(scores))


USUAL = {
    "bilirubin_total": (0.5, 6),
    "creatinine": (0.6, 3.5),
    "inr": (1, 2.5),
    "sodium": (122, 140),
    "albumin": (1.4, 4),
}


@seeded
@given(st.data())
def test_a_range_holds_every_completion_and_the_card_fits(data):
    labs = {name: data.draw(plausible(name, usual)) for name, usual in USUAL.items()}
    labs |= {name: data.draw(st.integers(0, 3)) for name in ("ascites_grade", "encephalopathy_grade")}
    shown = {name: data.draw(hidden(name, value, MODEL.p.usual.get(name))) for name, value in labs.items()}
    sex = data.draw(st.sampled_from(["female", "male"]))
    history = {
        "cirrhosis": True,
        "dialysis": data.draw(st.sampled_from([None, None, False, True])),
        "anticoagulant": data.draw(st.sampled_from([None, True])),
        "variceal_bleeding": data.draw(st.sampled_from([None, None, {2: True}, {2: True, 80: True}])),
    }
    partial = assert_well_formed(
        MODEL, chart(sex=data.draw(st.sampled_from([sex, None])), **history, **shown)
    )
    # A sign of which the chart says nothing is taken as absent, but not in a calculator.
    typed = chart(sex=sex, **history, **shown)
    denied = {"dialysis": history["dialysis"] or False, "variceal_rebleeding": False}
    assert_contains(
        MODEL.explain.answer(typed), MODEL.explain.answer(chart(sex=sex, **history | denied, **labs))
    )
    silent = {name: 0 for name in ("ascites_grade", "encephalopathy_grade") if shown[name] is None}
    assert_contains(partial, MODEL.assess([chart(sex=sex, **history, **labs | silent)])[0])


@pytest.mark.parametrize(
    ("inputs", "possible", "next_test"),
    [
        # Bilirubin 3 points and INR 1; with no encephalopathy, 5 so far. Class C is from 10.
        ({"albumin": None, "ascites_grade": 2}, ["intermediate", "high"], "albumin"),
        ({"albumin": 3, "ascites": True}, ["intermediate", "high"], "ascites_grade"),
        ({"albumin": 4, "ascites": True}, [], None),
    ],
)
def test_what_is_missing_may_hide_child_pugh_c_and_brings_no_other_card(inputs, possible, next_test):
    assessment = assess(bilirubin_total=3.2, **inputs)
    assert (assessment.possible, assessment.next_test) == (possible, next_test)
    assert [it.rule for it in advise(assessment).concerns] == ["refer"]


def test_a_lower_sodium_and_a_higher_meld_rank_higher():
    assert advice_for(sodium=110).severity > advice_for(sodium=118).severity > 50
    ill = {"creatinine": {2: 1, 0: 3}, "bilirubin_total": 5}
    assert advice_for(**ill, inr=3).severity > advice_for(**ill, inr=2).severity
