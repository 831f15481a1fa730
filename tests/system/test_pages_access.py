"""Signing in with OpenID Connect, and launching from an EHR with SMART."""

import re

import httpx
import pytest

from tests.cds.pages.documents import Document
from tests.cds.pages.listings import put_on_worklist
from tests.cds.pages.provider import new_key, running_provider, settings_for
from tests.support.deployment import ALL_ON, deployed, made_up

BOTH = ["labcards-worklist", "labcards-monitoring"]


@pytest.fixture(scope="module")
def identity():
    with running_provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def site(identity, tmp_path_factory, postgres_server, redis_server):
    folder = tmp_path_factory.mktemp("signed-in")
    with deployed(
        folder, postgres_server, redis_server, worker=False, **settings_for(identity)
    ) as deployment:
        yield deployment


@pytest.fixture
def provider(identity):
    identity.reset()
    return identity


@pytest.fixture
def browser(site):
    with httpx.Client(base_url=site.url, follow_redirects=True, timeout=30) as client:
        yield client


def test_someone_with_the_role_signs_in_and_acts_under_their_name(site, provider, browser):
    patient = made_up("fever")
    put_on_worklist(site, patient, "kawasaki")
    assert site.http.get("/worklist").status_code == 303
    provider.claims = {"preferred_username": "ana", "roles": BOTH}
    page = Document(browser.get("/worklist?model=kawasaki"))
    assert str(page.response.url).endswith("/worklist?model=kawasaki")
    [link] = [it["href"] for it in page.find("a") if re.match(r"/worklist/\d", it["href"])]
    Document(browser.get(link)).send(browser, oral_changes="yes", action="save")
    page.send(browser, mark=page.find("button", name="mark")[0]["value"])
    for query in (
        "select entered_by from entered_finding",
        "select marked_by from follow_up",
        "select distinct viewed_by from page_view",
    ):
        assert site.sql(f"{query} where patient = %s", patient.id) == [("ana",)]
    assert browser.get("/monitoring").status_code == 200

    copied = {"Cookie": f"labcards-session={browser.cookies['labcards-session']}"}
    assert "could not sign you out of your organisation" in browser.post("/sign-out").text
    assert httpx.get(f"{site.url}/worklist", headers=copied).status_code == 303
    assert browser.get("/worklist", follow_redirects=False).status_code == 303
    assert browser.post("/worklist/export", data=page.values).status_code == 403
    provider.claims |= {"auth_time": 1}  # a provider that ignores the request for a new login
    assert "did not ask who you are" in browser.get("/worklist").text


def test_signing_out_asks_the_provider_to_come_back_where_the_site_says(
    tmp_path, postgres_server, redis_server, provider, monkeypatch
):
    def answer(path, *rest, usual=provider.answer):
        status, body = usual(path, *rest)
        is_metadata = path.endswith("openid-configuration")
        return status, body | {"end_session_endpoint": f"{provider.url}/bye"} if is_metadata else body

    monkeypatch.setattr(provider, "answer", answer)
    provider.claims = {"roles": BOTH}
    oidc = settings_for(provider)["oidc"] | {"post_logout_redirect_uri": "https://cds.example.org/signed-out"}
    with (
        deployed(tmp_path, postgres_server, redis_server, worker=False, oidc=oidc) as site,
        httpx.Client(base_url=site.url, follow_redirects=True, timeout=30) as browser,
    ):
        browser.get("/monitoring")
        links = [it["href"] for it in Document(browser.post("/sign-out")).find("a")]
    [onward] = [httpx.URL(it) for it in links if it.startswith(f"{provider.url}/bye")]
    assert onward.params["post_logout_redirect_uri"] == oidc["post_logout_redirect_uri"]


def test_a_session_names_nobody_and_goes_when_it_expires(site, provider, browser):
    provider.claims = {"preferred_username": "unlikely-name", "roles": BOTH}
    assert "unlikely-name" in browser.get("/monitoring").text
    stored = site.database_text()
    assert "unlikely-name" not in stored
    assert browser.cookies["labcards-session"] not in stored
    site.sql("update staff_session set expires_at = now()")
    assert browser.get("/monitoring", follow_redirects=False).status_code == 303
    browser.get("/monitoring")
    assert site.sql("select count(*) from staff_session") == [(1,)]


@pytest.mark.parametrize(
    ("roles", "worklist", "monitoring"),
    [([], 403, 403), (BOTH[:1], 200, 403), (BOTH[1], 403, 200), ("not-labcards-worklist", 403, 403)],
)
def test_a_missing_role_is_refused(provider, browser, roles, worklist, monitoring):
    provider.claims = {"roles": roles}
    assert [browser.get(path).status_code for path in ("/worklist", "/monitoring")] == [worklist, monitoring]
    assert (browser.get("/worklist/999999").status_code == 403) == (worklist == 403)


@pytest.mark.parametrize(
    "claims", [{"aud": "another-app"}, {"iss": "https://other.example"}, {"nonce": "old"}, {"exp": 1}, {}]
)
def test_a_bad_id_token_signs_nobody_in(provider, browser, claims):
    provider.claims = claims | {"roles": BOTH}
    if not claims:
        provider.signing_key = new_key()
    response = browser.get("/worklist")
    assert response.status_code == 403
    assert "the ID token is not valid" in response.text
    assert "labcards-session" not in browser.cookies


def test_only_the_browser_that_began_a_sign_in_can_finish_it(site, provider, browser):
    provider.claims = {"roles": BOTH}
    authorise = browser.get("/sign-in?next=//elsewhere.example", follow_redirects=False).headers["location"]
    callback = browser.get(authorise, follow_redirects=False).headers["location"]
    assert httpx.get(callback).status_code == 403
    assert browser.get(callback + "x").status_code == 403
    assert browser.get(callback, follow_redirects=False).headers["location"] == "/worklist"
    assert browser.get(callback).status_code == 403


def launch(browser, provider, patient, user="Practitioner/ana"):
    provider.patient, provider.claims = patient, {"fhirUser": f"{provider.fhir}/{user}"}
    return Document(browser.get("/smart/launch", params={"iss": provider.fhir, "launch": "xyz"}))


def test_a_smart_launch_shows_every_model_and_keeps_no_token(site, provider, browser):
    patient = made_up("fever")
    page = launch(browser, provider, patient)
    asked = next(query for path, query in reversed(provider.requests) if path == "/authorize")
    assert (asked["aud"], asked["launch"]) == (provider.fhir, "xyz")
    assert {"launch", "openid", "fhirUser", "patient/Observation.read"} <= set(asked["scope"].split())
    assert page.text.index("Kawasaki disease is not excluded") < page.text.index("Does not apply")
    assert patient.id not in str(page.response.url)

    explanation = Document(browser.get(f"{page.response.url}?model=kawasaki"))
    explanation.send(browser, oral_changes="yes", action="save")
    saved = site.sql("select server, entered_by from entered_finding where patient = %s", patient.id)
    assert saved == [(provider.fhir, "Practitioner/ana")]
    assert browser.get(str(page.response.url)[:-6]).status_code == 403
    assert browser.get("/worklist", follow_redirects=False).status_code == 303

    sent = str([response.headers for response in (*page.response.history, page.response)])
    assert provider.access_tokens[-1] not in sent + site.database_text() + site.broker_text() + site.logs()
    assert patient.id not in site.logs()


def test_a_launch_takes_a_configuration_with_no_issuer(provider, browser):
    provider.tenant = "/tenants/1/oidc/idsps/1/"
    assert "Kawasaki disease is not excluded" in launch(browser, provider, made_up("fever")).text
    with running_provider() as other:
        provider.claims |= {"iss": other.url}
        assert browser.get("/smart/launch", params={"iss": provider.fhir, "launch": "x"}).status_code == 403
        assert other.requests == []
    provider.signing_key = new_key()
    assert launch(browser, provider, made_up("fever")).status == 403


def test_a_launch_says_what_it_could_not_fetch(provider, browser):
    provider.broken = ["Condition"]
    page = launch(browser, provider, made_up("cirrhosis"))
    assert "Could not check Cirrhosis" in page.text
    provider.broken = ["Patient"]
    page = launch(browser, provider, made_up("cirrhosis"))
    assert page.status == 502
    assert "not a finding of low risk" in page.text


def test_a_launch_needs_a_known_server_a_clinician_and_a_patient(provider, browser):
    asked = len(provider.requests)
    assert (
        browser.get("/smart/launch", params={"iss": f"{provider.url}/other", "launch": "x"}).status_code
        == 403
    )
    assert browser.get("/smart/launch", params={"iss": provider.fhir}).status_code == 400
    assert len(provider.requests) == asked
    assert launch(browser, provider, made_up("fever"), "Patient/p1").status == 403
    assert launch(browser, provider, None).status == 403


def test_beyond_loopback_staff_pages_are_off_without_a_sign_in(
    provider, tmp_path, postgres_server, redis_server
):
    public = "https://hospital.example/labcards"
    settings = {
        "public_url": public,
        "clients": [{"issuer": "ehr", "jwks_url": f"{provider.url}/keys"}],
        "modes": ALL_ON,
    }
    with deployed(tmp_path, postgres_server, redis_server, worker=False, **settings) as exposed:
        for path in ("/worklist", "/worklist/1", "/monitoring", "/sign-in", "/smart/launch"):
            assert exposed.http.get(path).status_code == 404
        assert exposed.http.post("/worklist/export").status_code == 404
        page = Document(exposed.http.get("/calculators/varices"))
        assert "Worklist" not in page.text
        targets = [it[key] for _, it in page.elements for key in ("href", "src", "action") if key in it]
        assert all(target.startswith(("/labcards/", "#")) for target in targets)
        sent = exposed.http.post(
            page.response.url, data={"age": "50"}, headers={"Origin": "https://hospital.example"}
        )
        assert sent.headers["location"].startswith("/labcards/calculators/varices?form=")
