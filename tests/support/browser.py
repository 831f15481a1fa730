"""Chromium for the tests, and what a user does in it."""

import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
IN_BROWSER = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")]

BROKEN_WORDS = """[...document.querySelectorAll(".field > :first-child, .inputs th")].flatMap((label) => {
  const text = label.firstChild, range = new Range();
  return [...(text.data ?? "").matchAll(/[A-Za-z]+/g)].filter((word) => {
    range.setStart(text, word.index);
    range.setEnd(text, word.index + word[0].length);
    return range.getClientRects().length > 1;
  }).map(String);
})"""


@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--test-third-party-cookie-phaseout"]
        )


@pytest.fixture(params=[360, 1280], ids=["phone", "desktop"])
def screen(request):
    return {"width": request.param, "height": 800}


def check(page):
    """No accessibility finding of any weight, nothing wider than the screen, and no word split."""
    page.wait_for_load_state()
    # With `preload`, axe fetches the style sheets again and adds inline copies, which the policy refuses.
    findings = (
        Axe().run(page, options={"resultTypes": ["violations"], "preload": False}).response["violations"]
    )
    assert [(it["id"], it["nodes"][0]["html"]) for it in findings] == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate(BROKEN_WORDS) == []


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).first.click()


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name).first.click()


def press_twice(page, name):
    """A double click at its worst: the first request reaches the server too, and its answer is dropped."""

    def send_twice(route):
        if route.request.method == "POST" and route.request.is_navigation_request():
            sent.append(route.fetch(max_redirects=0))
        route.continue_()

    sent = []
    page.route("**/*", send_twice)
    with page.expect_navigation():
        page.get_by_role("button", name=name).first.dblclick()
    page.unroute_all(behavior="ignoreErrors")
    assert sent


def come_back(page):
    """Reload, then Back and Forward. None may send a form again, or end on the browser's error page."""
    posted, url = [], page.url

    def note(request):
        posted.extend([request.url] * (request.method == "POST"))

    page.on("request", note)
    for move in (page.reload, page.go_back, page.go_forward):
        move()
        expect(page.locator(".brand")).to_be_visible()
    page.remove_listener("request", note)
    assert (posted, page.url) == ([], url)
