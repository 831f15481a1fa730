"""The pages in Chromium, at a phone's width and a desktop's."""

import re
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from cds.stack import LocalStack
from harness.deployment import local_link_in
from tests.cds.pages.provider import running_provider, settings_for
from tests.support.browser import IN_BROWSER, check, come_back, follow, press, press_twice
from tests.support.browser import chromium as chromium
from tests.support.browser import screen as screen
from tests.support.deployment import Deployment, deployed, made_up
from tests.support.servers import wait_for

pytestmark = IN_BROWSER


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    demo = Deployment(folder, "", "")
    demo.database_url = LocalStack(folder / "demo").database_url
    try:
        log = demo.start("demo", "--keep", "--port", "0").log
        demo.url = wait_for(lambda: re.search(r"Still running at (\S+)/", log.read_text()), 90)[1]
        demo.link = local_link_in(log)
        yield demo
    finally:
        demo.stop()


@contextmanager
def browsing(chromium, demo, screen):
    with chromium.new_context(viewport=screen, base_url=demo.url) as context:
        page, trouble = context.new_page(), []
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error.message))
        page.on("request", lambda sent: sent.url.startswith(demo.url) or trouble.append(sent.url))
        page.goto(demo.link)
        yield page
        assert [it for it in trouble if "status of 422" not in it] == []


@pytest.fixture
def page(chromium, demo, screen):
    demo.sql("delete from entered_finding")
    with browsing(chromium, demo, screen) as page:
        yield page


@pytest.fixture
def other(chromium, demo, screen):
    """Someone else, at the same time."""
    with browsing(chromium, demo, screen) as page:
        yield page


def overrides(page):
    page.goto("/monitoring")
    return int(page.locator("#totals-kawasaki td").nth(3).inner_text().split()[0])


def test_from_an_order_to_monitoring(page):
    before = overrides(page)
    page.goto("/")
    follow(page, "not yet fully examined")
    press(page, "Sign order")
    expect(page.get_by_role("article")).to_contain_text("Kawasaki disease is not excluded")
    check(page)

    playground = page.url
    follow(page, "See why")
    check(page)
    expect(page.locator(".result")).to_have_text("Not settled: low to high")
    for sign in ("Extremity changes", "Conjunctival injection", "Oral changes"):
        page.get_by_role("group", name=sign).get_by_label("Yes").check()
        place = page.locator("#form").bounding_box()["y"]
        expect(page.locator(".stale")).to_have_count(0)
        assert page.locator("#form").bounding_box()["y"] == pytest.approx(place, abs=1)
    expect(page.locator(".headline")).to_contain_text("Meets AHA criteria")
    expect(page.locator("#now")).to_have_text("Result, not saved High")
    press(page, "Save findings")
    expect(page.get_by_text("Saved 3 findings")).to_be_visible()
    expect(page.locator(".result")).to_have_text("High")
    check(page)

    page.goto(playground)
    expect(page.locator(".chart mark")).to_have_count(3)
    press(page, "Sign again")
    expect(page.get_by_role("article")).to_contain_text("Critical")
    page.get_by_label("Reason to override").select_option(label="Explained by another cause")
    press_twice(page, "Override")
    come_back(page)
    follow(page, "not yet fully examined")
    press(page, "Sign order")
    expect(page.get_by_role("status")).to_contain_text("No card.")
    press_twice(page, "Sign as your colleague, Clinician B")
    come_back(page)
    expect(page.locator("#clinician")).to_have_text("Clinician B")
    expect(page.get_by_role("article")).to_contain_text("Critical")

    wait_for(lambda: overrides(page) == before + 1)
    expect(page.locator("#model-kawasaki")).to_contain_text("Explained by another cause")
    expect(page.locator("#model-kawasaki .rules")).to_contain_text("Overridden")
    check(page)


def test_the_playground_signs_once_and_keeps_the_other_suggestions(page, other, demo):
    calls = demo.sql("select count(*) from evaluation where patient = 'demo-kidney'")[0][0]
    for user in (page, other):
        user.goto("/")
        follow(user, "rising creatinine")
    press_twice(page, "Sign order")
    come_back(page)
    assert demo.sql("select count(*) from evaluation where patient = 'demo-kidney'") == [(calls + 1,)]
    press(page, "Override")
    press(other, "Sign order")
    expect(other.get_by_role("article").first).to_contain_text("Acute kidney injury")

    follow(page, "whose blood counts")
    press(page, "Sign order")
    labels = page.locator("[name=accept]").all_inner_texts()
    press_twice(page, labels[0])
    come_back(page)
    expect(page.locator("[name=accept]")).to_have_text(labels[1:])
    press(page, labels[1])
    expect(page.get_by_role("status")).to_contain_text(f"Accepted: {labels[0]}, {labels[1]}.")
    card = page.locator("[name=card]").input_value()
    sent = demo.sql("select cardinality(suggestions) from feedback where card = %s order by 1", card)
    assert sent == [(1,), (2,)]


def test_the_playground_shows_advice_beyond_the_scores(page):
    page.goto("/")
    for story, advice in {
        "ibuprofen": "Ibuprofen:",
        "thiazide": "Hydrochlorothiazide",
        "low ferritin": "anaemia",
        "unknown unit": "Could not check",
    }.items():
        follow(page, story)
        press(page, "Sign order")
        expect(page.get_by_role("article").first).to_contain_text(advice)


def test_a_calculator_keeps_each_users_values_through_back_and_reload(page, other):
    for user, bilirubin in ((page, "4.2"), (other, "1")):
        user.goto("/calculators/cirrhosis")
        for name, value in {
            "Age Required": "50",
            "Bilirubin": bilirubin,
            "Creatinine": "1.9",
            "INR": "1.2",
        }.items():
            user.get_by_role("textbox", name=name, exact=True).fill(value)
    press_twice(page, "Calculate")
    press(other, "Calculate")
    expect(page.locator(".headline")).to_be_in_viewport()
    come_back(page)
    follow(page, "Calculators")
    page.go_back()
    expect(page.locator(".headline")).to_contain_text("MELD 3.0 at least 21")
    press_twice(other, "SI")
    come_back(other)
    expect(other.get_by_role("textbox", name="Bilirubin", exact=True)).to_have_value("1")


def test_a_calculator_by_keyboard(page):
    page.goto("/calculators")
    check(page)
    follow(page, "Cirrhosis")
    for name, value in {"Age Required": "50", "Bilirubin": "4.2", "Creatinine": "1.9", "INR": "120"}.items():
        page.get_by_role("textbox", name=name, exact=True).focus()
        page.keyboard.type(value)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    inr = page.get_by_role("textbox", name="INR")
    expect(inr).to_have_accessible_description("Enter 0.5 to 25.")
    check(page)
    inr.fill("1.2")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator(".headline")).to_contain_text("MELD 3.0 at least 21")  # 6 + 6.54 + 1.66 + 7.15
    assert "4.2" not in page.url
    check(page)

    inr.fill("none")
    page.keyboard.press("Tab")
    expect(inr).to_have_accessible_description("Enter a number, such as 4.2.")
    expect(page.locator(".headline")).to_have_count(0)


def test_a_launch_works_in_the_frame_of_an_allowed_ehr_and_no_other(
    chromium, tmp_path, postgres_server, redis_server
):
    with running_provider() as provider:
        ehr = provider.url.replace("127.0.0.1", "localhost")  # another site, so our cookies are third-party
        settings = settings_for(provider) | {"frame_ancestors": [ehr]}
        provider.patient, provider.claims = made_up("fever"), {"fhirUser": "Practitioner/ana"}
        with (
            deployed(tmp_path, postgres_server, redis_server, worker=False, **settings) as site,
            chromium.new_context() as context,
        ):
            page = context.new_page()
            launch = f"{site.url}/smart/launch?{urlencode({'iss': provider.fhir, 'launch': 'x'})}"
            page.goto(f"{ehr}/frame?{urlencode({'src': launch})}")
            frame = page.frame_locator("iframe")
            frame.get_by_role("link", name="Kawasaki").click()
            frame.get_by_role("group", name="Oral changes").get_by_label("Yes").check()
            frame.get_by_role("button", name="Save findings").click()
            expect(frame.get_by_text("Saved 1 finding, as entered by Practitioner/ana.")).to_be_visible()

            with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
                page.goto(f"{provider.url}/frame?src={site.url}/calculators")
            page.goto(launch)
            check(page)
