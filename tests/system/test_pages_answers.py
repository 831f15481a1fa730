"""What the explanation and the calculators tell a specialist, in Chromium at both widths."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.cds.pages.documents import link_of
from tests.cds.pages.provider import running_provider, settings_for
from tests.models.formula.test_formula import FIB4
from tests.support.browser import IN_BROWSER, check, press
from tests.support.browser import chromium as chromium
from tests.support.browser import screen as screen
from tests.support.deployment import deployed, made_up
from tests.support.servers import wait_for

pytestmark = IN_BROWSER

LINEAR = """
format = 1
id = "kidney"
kind = "linear"
version = "1"
[card]
title = "Kidney score"
use = "A test."
population = "Adults."
method = "A sum."
validation = "None."
limits = []
trust = "Made up."
source = "This test"
[parameters]
link = { value = "logistic", grade = "assumed", source = "" }
intercept = { value = -6, grade = "assumed", source = "" }
cuts = { value = { low_below = 0.1, high_from = 0.4 }, grade = "assumed", source = "" }
days = { value = 30, grade = "assumed", source = "" }
applies = { value = {}, grade = "assumed", source = "" }
advice = { value = { outcome = "kidney injury" }, grade = "assumed", source = "" }
[parameters.terms]
grade = "assumed"
source = ""
value = [
    { input = "creatinine", weight = 2, unit = "mg/dL" },
    { input = "male", weight = -0.001 },
    { input = "heart_failure", weight = 4, transform = "recorded" },
    { input = "surgery", weight = 1, transform = "recorded" },
]
"""
LIVER = {"Age": 55, "Sex": "Male", "Bilirubin": 0.8, "Creatinine": 0.9, "INR": 1, "Sodium": 140, "Albumin": 4}
COMPENSATED = {"Ascites grade": "0: None", "Encephalopathy grade": "0: None"}
MAN = {"Age": 67, "Sex": "Male"}
TWO_SIGNS = {"Age": 3, "Extremity changes": "Yes", "Conjunctival injection": "Yes"}
TWO_SIGNS |= {"Oral changes": "No", "Rash": "No", "Cervical node": "No"}


@pytest.fixture(scope="module")
def provider():
    with running_provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres_server, redis_server, provider):
    folder = tmp_path_factory.mktemp("answers")
    with deployed(folder, postgres_server, redis_server, False, **settings_for(provider)) as site:
        for model, text in (("kidney", LINEAR), ("fib4", FIB4)):
            (folder / "own.toml").write_text(text)
            site.cds("models", "add", "own.toml")
            site.cds("models", "promote", model, "1", "--unscored")
        wait_for(lambda: site.http.get("/calculators/fib4").is_success)
        yield site


@pytest.fixture
def page(chromium, site, screen):
    with chromium.new_context(viewport=screen, base_url=site.url) as context:
        yield context.new_page()


def enter(page, values):
    """By the start of each field's label. A pair is a value and its unit."""
    page.locator("form details").evaluate_all("all => all.forEach(it => it.open = true)")
    for name, value in values.items():
        label = re.compile(rf"^{re.escape(name)}")
        value, unit = value if isinstance(value, tuple) else (value, None)
        if value in ("Yes", "No", "Unknown", "Male"):
            page.get_by_role("group", name=label).first.get_by_label(value, exact=True).check()
        elif name.endswith("grade"):
            page.get_by_role("combobox", name=label).select_option(label=value)
        else:
            box = page.locator(f"[id='{name}']") if "." in name else page.get_by_role("textbox", name=label)
            box.first.fill(str(value))
            if unit:
                box.first.locator("+ select").select_option(unit)


def calculate(page, model, values, units="us"):
    page.goto(f"/calculators/{model}?units={units}")
    enter(page, values)
    press(page, "Calculate")
    return said(page)


def said(page):
    """The answer and its grounds, with what a screen reader is told of each plot."""
    plots = page.locator(".plot").evaluate_all("all => all.map(it => it.getAttribute('aria-label'))")
    return " ".join(" ".join([*page.locator(".lead, #basis").all_inner_texts(), *plots]).split())


def explained(page, site, patient, model):
    page.goto(link_of(site.call(patient, "patient-view"), model))
    return said(page)


def test_an_outranked_finding_says_so_and_keeps_its_answer(page, site):
    patient = made_up("fever").findings(1, coronary_abnormality=True)
    explained(page, site, patient, "kawasaki")
    enter(page, {"Positive echocardiogram": "No", "Fever": "No", "Oral changes": "No"})
    expect(page.locator(".unused p")).to_have_count(2)
    press(page, "Save findings")
    expect(page.get_by_text("A positive echocardiogram outranks a later normal one")).to_be_in_viewport()
    check(page)

    [card] = site.call(patient, "patient-view", "Practitioner/ben").json()["cards"]
    assert "**Entered by hand:** oral changes, no (Practitioner/test)." in card["detail"]
    page.goto(card["links"][0]["url"])
    assert "Fever: no. A raised temperature in the last 24 hours outranks it in the score, but" in said(page)
    for finding in ("Fever", "Positive echocardiogram"):
        expect(page.get_by_role("group", name=finding).get_by_label("No", exact=True)).to_be_checked()
    enter(page, {"Fever": "Yes"})
    press(page, "Save findings")
    assert "Saved 1 finding" in said(page) and "A raised temperature" not in said(page)


@pytest.mark.parametrize(
    ("model", "values", "note"),
    [
        ("hypercalcaemia", {"Total CO2": 12}, "Total CO2: 12 mmol/L. Not used: bicarbonate takes its place."),
        ("colorectal", {"Surgery": "Yes"}, "No bearing on this answer: Surgery (yes)."),
        ("cirrhosis", {"Creatinine": (5.2, "µmol/L")}, "5.2 µmol/L is unlikely. Did you mean mg/dL?"),
    ],
)
def test_a_tried_value_that_is_unused_or_unlikely_says_so(page, site, model, values, note):
    explained(page, site, made_up(model), model)
    enter(page, values)
    press(page, "Try")
    expect(page.locator("#answer .notice", has_text=note)).to_be_in_viewport()


def test_the_overview_shows_what_could_not_be_checked_beside_advice(page, provider):
    patient = made_up("hypercalcaemia").labs(0.1, calcium=15.5)
    patient.resources[-1]["valueQuantity"] |= {"unit": "mg/dx", "code": "mg/dx"}
    provider.patient, provider.claims = patient, {"fhirUser": "Practitioner/ana"}
    page.goto(f"/smart/launch?{urlencode({'iss': provider.fhir, 'launch': 'x'})}")
    panel = page.locator(".answer").first
    expect(panel.locator(".badge")).to_have_text(["Information", "Could not check"])
    expect(panel).to_contain_text("Could not check: calcium. Something newer or worse may be missing.")
    expect(panel).to_contain_text("mg/dx")
    check(page)


def test_words_and_numbers_agree_and_rules_name_their_sources(page, site):
    ill = made_up("cirrhosis").labs(0.1, bilirubin=30, inr=3, creatinine=3)
    text = explained(page, site, ill, "cirrhosis")
    assert "90-day mortality over 70%" in text and not re.search(r"9\d%", text)
    # 3.78 ln 30 + 9.57 ln 3 + 11.2 ln 3 + 6.43
    assert "Constant +6.43 MELD, before it is rounded and kept to 40 42.10" in text
    expect(page.locator(".fired")).to_contain_text("Source: International Club of Ascites 2015 published")
    check(page)
    assert "At its ceiling" in explained(page, site, made_up("colorectal"), "colorectal")
    assert "11.6 mg/dL assumed upper limit 10.4 mg/dL" in explained(
        page, site, made_up("hypercalcaemia"), "hypercalcaemia"
    )
    row = page.locator(".inputs tr:has(.limit)").first
    limit, source = (row.locator(it).bounding_box() for it in (".limit", "small"))
    assert limit["y"] + limit["height"] <= source["y"] + 1 or limit["x"] >= source["x"] + source["width"]
    text = calculate(page, "kidney", MAN | {"Creatinine": 1})
    assert "Risk 2%: low risk of kidney injury." in text
    assert "Constant −6.00 Score −4.00" in text and "−0.00" not in text


def test_a_calculator_asks_when_and_gives_no_date_of_its_own(page):
    anaemia = MAN | {"Haemoglobin": 10, "MCV": 70, "Ferritin": 8, "Colonoscopy": "Yes"}
    assert "Colonoscopy, how long ago: This is needed." in calculate(page, "colorectal", anaemia)
    expect(page.get_by_role("textbox", name="Surgery: How long ago")).to_be_hidden()
    check(page)
    enter(page, {"Colonoscopy: How long ago": (3, "years")})
    press(page, "Calculate")
    texts = [said(page)]
    assert "arrange colonoscopy" in texts[0] and "Colonoscopy 3 years ago" in texts[0]

    operated = MAN | {"Haemoglobin": 6.5, "MCV": 70, "Platelets": 400, "Surgery": "Yes"}
    bled = {"Age": 55, "Variceal bleeding": "Yes", "Variceal bleeding: How": 8}
    treated = TWO_SIGNS | {"Day of illness": 8, "CRP": 12, "Intravenous immunoglobulin": "Yes"}
    for model, values, words in (
        ("colorectal", operated | {"Surgery: How": 24}, "Critical High Severe anaemia (Hb 6.5 g/dL):"),
        (
            "colorectal",
            operated | {"Surgery: How": 1},
            "Left out of the trend: it was taken too near the surgery",
        ),
        ("varices", bled, "Variceal bleed 8 months ago, and no prophylaxis entered"),
        ("cirrhosis", LIVER | COMPENSATED | bled, "Intermediate Cirrhosis with a variceal bleed"),
        ("kawasaki", treated | {"Intravenous immunoglobulin: How": 1}, "CRP 12 mg/dL +"),
        ("kidney", MAN | {"Creatinine": 2, "Surgery": "Yes", "Surgery: How": 3}, "Risk 27%"),  # logit −1
    ):
        texts.append(calculate(page, model, values))
        assert words in texts[-1]
    assert not re.search(r"\d{4}-\d\d|record|chart", " ".join(texts))


@pytest.mark.parametrize(
    ("model", "values", "answer"),
    [
        (
            "varices",
            {"Age": 55, "Platelets": 210, "Liver stiffness": 12, "Upper endoscopy": "No"},
            "Endoscopy can wait No criterion for screening is met",
        ),
        ("cirrhosis", LIVER | COMPENSATED, "Low MELD 3.0 of 6, Child-Pugh class A."),
        # 6 + 11.14 ln 3, where creatinine is capped
        ("cirrhosis", LIVER | COMPENSATED | {"Dialysis": "Unknown"}, "MELD 3.0 of 6 to 18"),
        ("kidney", MAN | {"Creatinine": 1, "Heart failure": "Unknown"}, "2% to 50%"),
        # 1.430 + 1.114 + 4 × 0.073 − 1.034
        ("kawasaki", TWO_SIGNS | {"Fever": "Yes", "Day of illness": 4}, "Clinical score 1.80 Intermediate"),
        ("kawasaki", TWO_SIGNS, "The clinical score is intermediate to high."),
        ("hypercalcaemia", {"Age": 60, "Calcium": 11, "Hyperparathyroidism": "Yes"}, "Mild hypercalcaemia."),
        ("fib4", {"Age": 40, "AST": 20, "ALT": 25, "Platelets": 200}, "FIB-4 0.8: low risk of advanced"),
    ],
)
def test_a_calculator_answers_where_a_card_is_silent(page, model, values, answer):
    assert answer in calculate(page, model, values)
    expect(page.locator(".headline")).to_be_in_viewport()
    expect(page.locator(".plot").first).to_be_visible()


def test_impossible_values_are_refused_and_unlikely_ones_questioned(page):
    text = calculate(page, "kawasaki", TWO_SIGNS | {"Neutrophils": 90, "Lymphocytes": 60})
    assert text.startswith("Nothing was calculated") and "adds up to 150%" in text
    assert "5.2 µmol/L is unlikely. Did you mean mg/dL?" in calculate(
        page, "cirrhosis", {"Age": 55, "Creatinine": 5.2}, "si"
    )
    check(page)
    enter(page, {"Creatinine": (5.2, "mg/dL")})
    expect(page.locator(".doubt, .doubts")).to_have_count(0)
    calculate(page, "varices", {"Age": 55, "Upper endoscopy": "No"})
    enter(page, {"Large varices": "Yes"})
    expect(page.get_by_role("group", name="Large varices")).to_contain_text("contradicts No for upper endo")


def test_si_holds_throughout_and_no_count_is_dropped_in_silence(page):
    counts = MAN | {"Haemoglobin": 125, "MCV": 80, "haemoglobin.1": 155, "ago.1": 30}
    text = calculate(page, "colorectal", counts | {"haemoglobin.2": 90, "ago.2": 12}, "si")
    assert "Hb fell from 155 g/L (30 months ago) to 125 g/L" in text
    assert "earlier count 2: 90 g/L. Left out of the trend: the count has since recovered." in text
    assert "The baseline, 155 g/L" in text and "g/dL" not in text
    check(page)
    text = calculate(page, "hypercalcaemia", {"Age": 60, "Calcium": 2.8, "Albumin": 30}, "si")
    assert "Adjusted calcium 3.00 mmol/L" in text  # 2.8 + 0.02 × (40 − 30)
    press(page, "US")
    assert said(page) == text
    expect(page.get_by_role("textbox", name="Age Required")).to_have_attribute("aria-required", "true")


def test_the_error_page_leads_on(page):
    page.goto("/calculators/none")
    check(page)
    page.get_by_role("link", name="See the calculators").click()
    expect(page.get_by_role("link", name="Kidney score")).to_be_visible()
