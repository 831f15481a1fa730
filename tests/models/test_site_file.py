"""A site's changes to a shipped model: its rules and its thresholds."""

import pickle
import re
from pathlib import Path

import pytest

from cds.scoring.evaluate import evaluate_all
from hooks.cards import advice_card
from models.catalogue import build, shipped
from models.core.advice import advise
from models.core.definition import shipped_definition
from models.core.errors import LabcardsError
from models.core.thresholds import in_our_units, measures_of
from models.definition_file import load_definition, save_definition
from tests.models.charts import chart

MANUAL = re.findall(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/own-model.md").read_text(), re.S)
EXAMPLE = MANUAL[0]
SHIPPED = shipped()


@pytest.fixture
def load(tmp_path):
    def loaded(text, model="hypercalcaemia"):
        head = "" if "based_on" in text else f'based_on = "{model}"\nversion = "ours"\n'
        (tmp_path / "ours.toml").write_text(head + text, "utf-8")
        return build(load_definition(tmp_path / "ours.toml"))

    return loaded


def said(model, **inputs):
    return advise(model.assess([chart(**inputs)])[0])


def test_the_manuals_example(load, tmp_path):
    model = pickle.loads(pickle.dumps(load(EXAMPLE)))
    # 2.55 mmol/L × 40.078 g/mol is 10.22 mg/dL.
    assert said(model, calcium_total=10.2) is None
    [assessment] = model.assess([chart(calcium_total=10.3)])
    card = advice_card("id", model, assessment, advise(assessment), set(), None)
    assert (card.indicator, card.summary) == (
        "warning",
        "Raised calcium 10.3 mg/dL: follow the calcium pathway.",
    )
    assert [it.label for it in card.suggestions] == ["Order PTH", "Order calcium clinic referral"]
    assert "(this site's upper limit 10.2 mg/dL)" in card.detail
    assert card.detail.endswith("Set by this site. Calcium committee, March. Changed from: NICE NG132 1.1.5")
    save_definition(model.definition, tmp_path / "saved.json")
    assert build(load_definition(tmp_path / "saved.json")).version == model.version
    assert load(EXAMPLE.replace("pathway", "route")).version != model.version


def test_a_raised_rule_never_leads_a_graver_one(load):
    model = load('[rules.unexplained]\nsummary = "Slightly high: no hurry."\nurgency = "critical"')
    advice = said(model, calcium_total=13)
    assert (advice.indicator, advice.summary[:8]) == ("critical", "Moderate")
    assert advice.source.endswith("Partly changed by this site")


@pytest.mark.parametrize("change", ["off = true", 'urgency = "note"'])
def test_a_milder_card_does_not_hide_what_was_muted(load, change):
    advice = said(load(f"[rules.severe]\n{change}"), calcium_total=15)
    assert advice.summary.startswith("Severe hypercalcaemia")
    assert "assess and treat urgently" in advice.points[0]


def test_a_rule_that_is_off_lets_no_other_speak_out_of_turn(load):
    # Below it stands "both endoscopies are done or on order", which is true only where it does not hold.
    [assessment] = load("[rules.deficiency]\noff = true", "colorectal").assess(
        [chart(haemoglobin=10, ferritin=8)]
    )
    assert [it.rule for it in assessment.rules] == ["deficiency"]
    assert (assessment.result, advise(assessment)) == ("high", None)


def test_a_shared_rule_that_is_off_in_one_model_is_said_by_the_other(load):
    models = [load("[rules.acute-bleed]\noff = true", "cirrhosis"), SHIPPED["varices"]]
    [(_, results)] = evaluate_all(models, [chart(cirrhosis=True, variceal_bleeding=True)])
    assert results[1].advice.summary.startswith("Acute variceal bleed")


def test_a_sites_orders_replace_those_that_a_rule_would_choose(load):
    model = load('[rules.anaemia]\norders = ["coeliac_serology"]', "colorectal")
    assert said(model, age=65, haemoglobin=11.7, mcv=90, platelets=250).orders == ("coeliac_serology",)


def test_a_rules_own_limit_takes_a_unit(load):
    model = load('[rules.critical-anaemia]\nlimits = { outside = "75 g/L" }', "colorectal")
    assert [said(it, haemoglobin=7.4).indicator for it in (model, SHIPPED["colorectal"])] == [
        "critical",
        "warning",
    ]


@pytest.mark.parametrize(
    ("model", "line", "read", "expected"),
    [
        ("colorectal", 'anaemia_below.female = "115 g/L"', lambda p: p.anaemia_below.female, 11.5),
        ("colorectal", 'anaemia_below.female = "115 g/L"', lambda p: p.anaemia_below.male, 13),
        ("kawasaki", 'fever_from = "100.4 °F"', lambda p: p.fever_from, 38),
        ("kawasaki", 'aha.crp = "40mg/L"', lambda p: p.aha.crp, 4),
        ("varices", 'platelets_at_most = "110 × 10^9/L"', lambda p: p.platelets_at_most, 110),
        ("varices", 'platelet_days = "6 weeks"', lambda p: p.platelet_days, 42),
        ("cirrhosis", 'child_pugh.albumin = ["28 g/L", 3.4]', lambda p: p.child_pugh.albumin, (2.8, 3.4)),
        ("hypercalcaemia", 'ionised_above = "1,33 mmol/l"', lambda p: p.ionised_above, 1.33),
    ],
)
def test_a_threshold_is_converted(load, model, line, read, expected):
    assert read(load(f"[parameters]\n{line}", model).p) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "text", "message"),
    [
        ("hypercalcaemia", "parameters.calcium_above = 2.55", 'Did you mean "2.55 mmol/L"'),
        ("hypercalcaemia", 'parameters.calcium_above = "10.4 mmol/L"', 'Did you mean "10.4 mg/dL"'),
        ("hypercalcaemia", 'parameters.calcium_above = "2.55 U/L"', "'U/L' is not a unit"),
        ("hypercalcaemia", 'parameters.calcium_above = "high"', "not a number"),
        ("hypercalcaemia", "parameters.calcium_severity = [14, 12]", "lower value first"),
        ("hypercalcaemia", "parameters.pth_raised_from = 4.2", "4.2 pmol/L"),
        ("hypercalcaemia", "parameters.calcium_abov = 10", "Did you mean calcium_above"),
        ("hypercalcaemia", "parameters.dialysis.open = 10", "unknown field `open`"),
        ("hypercalcaemia", "parameters.usual.phosphat = [1, 8]", "Did you mean phosphate"),
        ("colorectal", "parameters.severe_below = 80", "80 g/L"),
        ("cirrhosis", "parameters.dialysis_creatinine_from = 177", "177 µmol/L"),
        ("kawasaki", "parameters.aha.crp = 30", "30 mg/L"),
        ("hypercalcaemia", "rules.sever.off = true", "Did you mean severe"),
        ("hypercalcaemia", 'rules.severe.sumary = "x"', "unknown field `sumary`"),
        ("hypercalcaemia", 'rules.severe.summary = "{potassium}"', "{potassium} is not a placeholder"),
        ("hypercalcaemia", 'rules.severe.summary = "{chart.patient}"', "{chart.patient} is not"),
        ("hypercalcaemia", 'rules.severe.summary = "{calcium:>999}"', "{calcium:>999} is not"),
        ("hypercalcaemia", 'rules.severe.summary = "{calcium"', "no partner"),
        ("hypercalcaemia", f'rules.severe.summary = "{"x" * 140}"', "139 characters"),
        ("hypercalcaemia", 'rules.severe.orders = ["lithium"]', "not an order that a card can suggest"),
        ("hypercalcaemia", 'rules.old-result.urgency = "info"', "needs a summary"),
        ("hypercalcaemia", "rules.unrepeated.limits.least = 3", "3 mmol/L"),
        ("hypercalcaemia", "rules.unrepeated.limits.most = 3", "no limit most"),
        ("hypercalcaemia", "rule.severe.off = true", "unknown field `rule`"),
        ("calcium", "", "not one of cirrhosis"),
    ],
)
def test_a_mistake_is_named(load, model, text, message):
    with pytest.raises(LabcardsError, match=re.escape(message)):
        load(text, model)


def test_settings_are_checked_too_and_a_stored_version_still_opens():
    with pytest.raises(LabcardsError, match=r"2\.55 mmol/L"):
        shipped({"hypercalcaemia": {"calcium_above": 2.55}})
    values = {"calcium_above": 2.55, "rules": {"since-removed": {"off": True}}}
    assert (
        build(shipped_definition("hypercalcaemia").with_values(values, "assumed", "")).p.calcium_above == 2.55
    )


@pytest.mark.parametrize("model", SHIPPED.values(), ids=SHIPPED)
def test_every_shipped_threshold_is_plausible_and_every_rule_can_be_changed(model):
    measures = measures_of(model.id)
    assert measures.keys() - {"rules"} <= model.graded.keys()
    for name, it in model.graded.items():
        assert in_our_units(it.value, measures, (name,)) == it.value
    changes = {
        id: {
            "mention": " ".join(f"{{{it}}}" for it in model.words),
            "limits": {it: rule.limits[it] for it in known},
        }
        for id, rule in model.rules.rules.items()
        for known in [measures["rules"].get(id, {})]
    }
    assert measures["rules"].keys() <= changes.keys()
    assert shipped({model.id: {"rules": changes}})[model.id].rules.digest != model.rules.digest
