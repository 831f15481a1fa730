"""Two nurses, signed in through a real provider, go Back, reload and click twice on every form."""

import shutil
import time

import httpx
import pytest
from playwright.sync_api import expect

from cds.store.record.links import LINK_SECONDS, Links
from harness.oidc import real_provider
from tests.cds.pages.documents import excel_rows, link_of
from tests.cds.pages.listings import put_on_worklist
from tests.cds.pages.provider import CLIENT, SECRET
from tests.support.browser import IN_BROWSER, check, come_back, follow, press, press_twice
from tests.support.browser import chromium as chromium
from tests.support.browser import screen as screen
from tests.support.deployment import deployed, made_up

pytestmark = [*IN_BROWSER, pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js and npm")]


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres_server, redis_server):
    with real_provider() as (issuer, register):
        oidc = {"issuer": issuer, "client_id": CLIENT, "client_secret": SECRET}
        with deployed(
            tmp_path_factory.mktemp("ward"), postgres_server, redis_server, False, oidc=oidc
        ) as site:
            register(site.url)
            yield site


def log_in(page, name):
    page.get_by_label("User name").fill(name)
    page.get_by_role("button", name="Log in").click()
    expect(page.locator(".account")).to_contain_text(name)


@pytest.fixture
def nurse(chromium, site, screen):
    contexts = []

    def signed_in(name, script=True):
        contexts.append(chromium.new_context(viewport=screen, base_url=site.url, java_script_enabled=script))
        page = contexts[-1].new_page()
        page.goto("/worklist")
        log_in(page, name)
        return page

    site.sql("delete from worklist_entry")
    yield signed_in
    for context in contexts:
        context.close()


def answer(page, finding, word):
    page.get_by_role("group", name=finding).get_by_label(word, exact=True).check()
    expect(page.locator(".stale")).to_have_count(0)


def entered(site, patient):
    return site.sql(
        "select value, entered_by from entered_finding where patient = %s order by entered_at", patient.id
    )


@pytest.mark.parametrize("script", [True, False], ids=["script", "no-script"])
def test_findings(site, nurse, script):
    patient, ana, ben = made_up("fever"), nurse("ana", script), nurse("ben", script)
    for page, user in ((ana, "ana"), (ben, "ben")):
        page.goto(link_of(site.call(patient, "patient-view", user), "kawasaki"))
    answer(ana, "Oral changes", "Yes")
    press_twice(ana, "Try")
    expect(ana.get_by_text("They are not saved")).to_be_in_viewport()
    come_back(ana)
    press_twice(ana, "Save findings")
    expect(ana.get_by_text("Saved 1 finding, as entered by ana.")).to_be_in_viewport()
    expect(ana.locator(".result")).to_be_in_viewport()
    come_back(ana)

    answer(ben, "Oral changes", "No")
    press(ben, "Save findings")
    expect(ben.get_by_role("alert")).to_contain_text("Oral changes: yes, by ana")
    assert entered(site, patient) == [(1, "ana")]

    press_twice(ana, "Withdraw")
    come_back(ana)
    ana.go_back()
    ana.reload()
    expect(ana.get_by_text("has since been withdrawn")).to_be_visible()
    press(ben, "Save findings")
    assert entered(site, patient) == [(0, "ben")]


def test_stopping_a_card_and_the_ways_back(site, nurse):
    patient, ana, ben = made_up("fever"), nurse("ana"), nurse("ben")
    [card] = site.call(patient, "patient-view", "ana").json()["cards"]
    ana.goto(card["links"][0]["url"])
    answer(ana, "Fever", "No")
    press_twice(ana, "Save findings")
    expect(ana.get_by_role("button", name="Save anyway")).to_be_in_viewport()
    check(ana)
    come_back(ana)
    assert entered(site, patient) == []
    press_twice(ana, "Save anyway")
    come_back(ana)
    assert entered(site, patient) == [(0, "ana")]
    site.feedback(card["uuid"])

    for page in (ana, ben):
        page.goto("/worklist/findings")
        page.get_by_label("Patient id").fill(patient.id)
        press_twice(page, "Find")
        come_back(page)
    check(ben)
    press_twice(ben, "Withdraw")
    press(ana, "Withdraw")
    come_back(ben)
    expect(ana.get_by_role("status")).to_contain_text("was withdrawn")
    assert site.sql("select withdrawn_by from withdrawn_finding where patient = %s", patient.id) == [("ben",)]

    links = Links(site.sql("select key from signing_key")[0][0])
    for page in (ana, ben):
        page.goto(f"/explain/{links.token(card['uuid'], time.time() - LINK_SECONDS - 1)}")
        check(page)
        press_twice(page, "Show me this card again")
    come_back(ana)
    ana.goto(link_of(site.call(patient, "patient-view", "ana"), "kawasaki"))
    expect(ana.locator(".headline")).to_have_text(card["summary"])


def test_marks(site, nurse):
    patients = [made_up("cirrhosis") for _ in range(14)]
    for patient in patients:
        put_on_worklist(site, patient, "cirrhosis")
    ana, ben, who = nurse("ana"), nurse("ben"), patients[6].id
    for page in (ana, ben):
        page.get_by_label("Sort").select_option("oldest")
        page.get_by_label("Level").select_option("warning")
        press_twice(page, "Apply")
        page.get_by_text(f"Add a note for {who}").click()
        page.get_by_label(f"What was done (optional) for {who}").fill(f"Rang <b>{page is ana}")
    row = ana.get_by_role("listitem").filter(has_text=who)
    row.scroll_into_view_if_needed()
    ana.get_by_role("button", name=f"Mark followed up for {who}").hover()
    place = row.bounding_box()["y"]
    press_twice(ana, f"Mark followed up for {who}")
    expect(row).to_contain_text("Followed up by ana")
    expect(row).to_contain_text("Rang <b>True")
    assert row.bounding_box()["y"] == pytest.approx(place, abs=2)
    come_back(ana)
    expect(ana.get_by_label("Sort")).to_have_value("oldest")
    check(ana)

    press(ben, f"Mark followed up for {who}")
    expect(ben.get_by_role("alert")).to_contain_text("ana marked this as followed up")
    expect(ben.get_by_role("alert")).to_contain_text("Rang <b>False")
    expect(ben.get_by_role("alert")).to_be_in_viewport()

    press_twice(ana, "Undo")
    come_back(ana)
    for page in (ana, ben):
        page.get_by_role("listitem").filter(has_text=who).get_by_role("link").click()
    ben.get_by_label("What was done").fill("Seen in clinic")
    press_twice(ben, "Mark followed up")
    come_back(ben)
    check(ben)
    press(ana, "Mark followed up")
    expect(ana.get_by_role("alert")).to_contain_text("ben marked this as followed up")
    follow(ana, "Worklist")
    expect(ana.get_by_label("Level")).to_have_value("warning")
    marks = site.sql(
        "select marked_by, followed_up, note from follow_up where patient = %s order by marked_at", who
    )
    assert marks == [("ana", True, "Rang <b>True"), ("ana", False, ""), ("ben", True, "Seen in clinic")]


def test_findings_on_a_worklist_entry(site, nurse):
    patient = made_up("cirrhosis")
    put_on_worklist(site, patient, "cirrhosis")
    ana, ben = nurse("ana"), nurse("ben")
    for page, grade in ((ana, "2"), (ben, "3")):
        page.get_by_label("Level").select_option("warning")
        press(page, "Apply")
        follow(page, "Needs a look")
        page.get_by_label("Ascites grade").select_option(grade)
        expect(page.locator(".stale")).to_have_count(0)
    press_twice(ana, "Save findings")
    expect(ana.get_by_text("Saved 1 finding, as entered by ana.")).to_be_in_viewport()
    come_back(ana)
    press_twice(ben, "Save findings")
    expect(ben.get_by_role("alert")).to_contain_text("2, by ana")
    come_back(ben)
    assert entered(site, patient) == [(2, "ana")]
    follow(ana, "Worklist")
    expect(ana.get_by_label("Level")).to_have_value("warning")
    expect(ana.get_by_text("Findings were entered since")).to_be_visible()


def test_search_and_export(site, nurse):
    for id, model in (("00123", "cirrhosis"), ("00456", "kawasaki")):
        put_on_worklist(site, made_up(model, id=id), model)
    ana, ben = nurse("ana"), nurse("ben")
    ana.get_by_label("Model").select_option("cirrhosis")  # and not applied
    with ana.expect_download() as download:
        ana.get_by_role("button", name="Export Excel").dblclick()
    assert [it["patient"] for it in excel_rows(download.value.path().read_bytes())] == ["00123"]
    ben.get_by_label("Name, birth date").fill("00456")
    with ben.expect_download() as download:
        ben.get_by_role("button", name="Export CSV").dblclick()
    assert [it in download.value.path().read_text() for it in ("00123", "00456")] == [False, True]
    press_twice(ben, "Apply")
    come_back(ben)
    follow(ben, "Needs a look")
    follow(ben, "Worklist")
    expect(ben.get_by_label("Name, birth date")).to_have_value("00456")
    assert "00456" not in ben.url
    ana.goto(ben.url)
    expect(ana.get_by_label("Name, birth date")).to_have_value("")


@pytest.mark.parametrize("confirmed", [True, False], ids=["at-the-provider-too", "walking-away"])
def test_signing_out(site, nurse, confirmed):
    put_on_worklist(site, made_up("fever"), "kawasaki")
    ana, ben = nurse("ana"), nurse("ben")
    form = {name: ana.locator(f"[name={name}]").first.get_attribute("value") for name in ("ticket", "mark")}
    copied = {it["name"]: it["value"] for it in ana.context.cookies()}
    follow(ana, "Needs a look")
    (press if confirmed else press_twice)(ana, "Sign out")
    expect(ana.get_by_role("button", name="Yes, sign me out")).to_be_visible()
    if confirmed:
        press(ana, "Yes, sign me out")
        ana.reload()
        ana.context.clear_cookies(name="labcards-signed-out")  # so only the provider stands in the way
        ana.goto("/worklist")
    else:
        ana.reload()
        ana.go_back()
    expect(ana.get_by_label("User name")).to_be_visible()

    with httpx.Client(base_url=site.url, cookies=copied) as copy:
        assert copy.get("/worklist").status_code == 303
        assert [copy.post(path, data=form).status_code for path in ("/worklist", "/worklist/export")] == [
            403
        ] * 2
    log_in(ana, "cy")
    press(ben, "Mark followed up")
    expect(ben.get_by_text("Followed up by ben")).to_be_visible()


def test_someone_without_the_role_changes_account(nurse):
    page = nurse("guest")
    expect(page.get_by_role("heading")).to_have_text("You do not have access to this page")
    check(page)
    follow(page, "Use another account")
    log_in(page, "ana")
    expect(page.get_by_role("heading", level=1)).to_have_text("Worklist")
