"""Whole sentences of a calculator's answer, from what was typed."""

import re

import pytest
from markupsafe import Markup

from cds.pages.calculator_form import CalculatorForm
from cds.pages.report import Report
from cds.pages.templating import environment
from models.catalogue import shipped

MODELS = shipped()
PARTS = environment().get_template("parts.html").module
ABSENT = "extremity_changes=no conjunctival_injection=no oral_changes=no rash=no cervical_node=no"


def said(id, typed):
    model, sheet = MODELS[id], CalculatorForm(MODELS[id], "us")
    form = {"age": "3" if id == "kawasaki" else "60", "sex": "male"}
    chart = sheet.chart(form | dict(it.split("=") for it in typed.split()), 1.8e9)
    assert not sheet.errors
    report = Report(model, model.explain.answer(chart), sheet.unused(chart))
    page = PARTS.answer(report, "h2") + PARTS.unused(report) + PARTS.basis(report, sources=False)
    return Markup(sheet.retold(page, report.assessment)).striptags()


@pytest.mark.parametrize(
    ("model", "typed", "sentence"),
    [
        ("cirrhosis", "ascites=yes", "This assumes no referral in the last year."),
        ("cirrhosis", "sodium=123", "Fires when: The newest sodium, from the last 30 days, is below 125"),
        ("varices", "ascites=no ascites_grade=2", "It is outranked by other evidence, and counts as yes."),
        (
            "cirrhosis",
            "bilirubin_total=1 creatinine=1 inr=1 dialysis=",
            "Most likely to settle the result: dialysis.",
        ),
        (
            "varices",
            "variceal_bleeding=yes when.variceal_bleeding=8 beta_blocker=yes when.beta_blocker=0",
            "Variceal bleed 8 months ago, with no banding since: arrange endoscopy.",
        ),
        (
            "varices",
            "oesophageal_varices=yes upper_endoscopy=yes when.upper_endoscopy=2",
            "check the endoscopy report from 2 months ago for",
        ),
        (
            "kawasaki",
            "kawasaki_disease=yes when.kawasaki_disease=8 when.kawasaki_disease.unit=days",
            "Kawasaki disease was diagnosed 8 days ago, with no immunoglobulin given",
        ),
        ("kawasaki", f"illness_day=6 fever=yes {ABSENT}", "and all five are absent."),
        ("kawasaki", "rash=yes coronary_abnormality=yes", "A positive echocardiogram makes the result high."),
        ("colorectal", "haemoglobin=14 colorectal_cancer=yes", "Colorectal cancer was entered."),
        (
            "colorectal",
            "haemoglobin=10 colonoscopy=yes when.colonoscopy=8 ferritin=8",
            "Fires when: A colonoscopy was done in the last five years.",
        ),
    ],
)
def test_a_sentence_reads_right_with_no_record_behind_it(model, typed, sentence):
    text = said(model, typed)
    assert sentence in text
    assert not re.search(r"\d{4}-\d\d|\brecord|chart", text)


def test_an_open_result_gives_the_range_of_its_score():
    text = said("colorectal", "haemoglobin=13.5 palliative_care=yes")
    assert re.search(r"Likelihood ratio [\d.]+ to [\d.]+: too little is known to settle the result\.", text)


def test_each_rules_condition_reads_alone():
    """A page shows only the rules that fired, so none may lean on the row above."""
    conditions = [it.when for model in MODELS.values() for it in model.rules.rules.values()]
    assert [it for it in conditions if re.search(r"The same|of the same|than that|those|these", it)] == []
