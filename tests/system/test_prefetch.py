"""Prefetch in each of its states, and what Labcards will and will not fetch."""

import json
import threading
import time

import pytest

from cds.settings import Settings
from harness.ehr import Ehr, bundle, outcome
from harness.processes import wait_for
from tests.support.deployment import deployed, made_up, topics
from tests.support.shared import SHARED, needs_shared

TOKEN = "token-that-must-not-leak"
CALCIUM = "17861-6"


@pytest.fixture(scope="module")
def running_ehr():
    with Ehr() as ehr:
        yield ehr


@pytest.fixture
def ehr(running_ehr):
    running_ehr.answers.clear()
    running_ehr.requests.clear()
    return running_ehr


@pytest.fixture(scope="module")
def service(tmp_path_factory, postgres_server, redis_server, running_ehr):
    settings = {"fhir_servers": [running_ehr.fhir + "/"], "deadline_ms": 3000}
    with deployed(
        tmp_path_factory.mktemp("prefetch"), postgres_server, redis_server, **settings
    ) as deployment:
        yield deployment


@pytest.fixture
def request_(service, ehr):
    """A whole request for a hypercalcaemic patient whom the FHIR server also holds."""
    request = service.request(ehr.holding(made_up("hypercalcaemia")), "patient-view")
    authorization = {
        "access_token": TOKEN,
        "token_type": "Bearer",
        "expires_in": 300,
        "scope": "x",
        "subject": "y",
    }
    return request | {"fhirServer": ehr.fhir, "fhirAuthorization": authorization}


def without_server(request):
    return {key: value for key, value in request.items() if not key.startswith("fhir")}


def chemistry(request):
    return [entry["resource"] for entry in request["prefetch"]["chemistry"]["entry"]]


def only_summary(response):
    [card] = response.json()["cards"]
    return card["summary"]


def test_whole_prefetch_needs_no_fetch(service, ehr, request_):
    assert topics(service.send(request_)) == ["hypercalcaemia"]
    assert ehr.requests == []


@pytest.mark.parametrize("state", ["left out", outcome()], ids=["left out", "OperationOutcome"])
def test_a_missing_or_failed_key_is_fetched_with_the_client_s_token(service, ehr, request_, state):
    request_["prefetch"]["chemistry"] = state
    if state == "left out":
        del request_["prefetch"]["chemistry"]
    assert "11.6 mg/dL" in only_summary(service.send(request_))
    (path, headers), *_ = ehr.requests
    assert CALCIUM in path
    assert "&date=ge" in path
    assert (headers["Authorization"], headers["Cache-Control"]) == (f"Bearer {TOKEN}", "no-cache")


@pytest.mark.parametrize(
    "empty", [None, bundle([], total=0), bundle([outcome("warning", "processing", "4101")], total=0)]
)
def test_null_or_an_empty_bundle_means_no_data(service, ehr, request_, empty):
    request_["prefetch"]["chemistry"] = empty
    assert topics(service.send(request_)) == []
    assert not [path for path, _ in ehr.requests if "code=" in path]


@pytest.mark.parametrize("prefetch", [None, {}])
def test_with_no_prefetch_the_searches_run_at_once(service, ehr, request_, prefetch):
    both = threading.Barrier(2, timeout=30)

    def once_both_are_asked():
        both.wait()
        return 200, {}, bundle([])

    ehr.answers |= {"/Condition?": once_both_are_asked, "category=laboratory": once_both_are_asked}
    assert topics(service.send(request_ | {"prefetch": prefetch})) == ["hypercalcaemia"]
    assert not both.broken
    assert not [path for path, _ in ehr.requests if "8310-5" in path]  # no model reads an adult's temperature


def test_a_result_that_was_filed_a_moment_ago_is_on_the_next_card(service, ehr):
    patient = ehr.holding(made_up("hypercalcaemia"))
    request = service.request(patient, "patient-view") | {"fhirServer": ehr.fhir, "prefetch": None}
    assert "11.6 mg/dL" in only_summary(service.send(request))
    patient.labs(0, calcium=15.2)
    assert "15.2 mg/dL" in only_summary(service.send(request))


def test_a_call_that_must_fetch_has_longer_than_one_that_need_not():
    assert Settings().fetch_seconds == 4.8
    assert (
        Settings(deadline_ms=50).fetch_seconds,
        Settings(deadline_ms=50, fetch_deadline_ms=2000).fetch_seconds,
    ) == (0.03, 1.98)


def test_doctor_holds_a_hooks_calls_to_the_real_deadline(service, ehr, monkeypatch):
    patient = ehr.holding(made_up("hypercalcaemia"))
    ehr.answers["/Condition?"] = lambda: time.sleep(0.1) or (200, {}, bundle([]))
    monkeypatch.setitem(service.environment, "CDS_DEADLINE_MS", "50")
    checked = service.cds("doctor", "--patient", patient.id, check=False).stdout
    assert "FIX   A hook with no prefetch" in checked and "of the 30 ms allowed" in checked


def test_a_next_link_is_followed_whatever_the_sort_order(service, ehr, request_):
    newest, *others = chemistry(request_)
    older = newest | {
        "id": "older",
        "effectiveDateTime": "2020-01-01",
        "valueQuantity": {"value": 9, "unit": "mg/dL"},
    }
    request_["prefetch"]["chemistry"] = bundle(others, next=f"{ehr.fhir}?page=2")
    ehr.answers |= {"page=2": bundle([newest], next=f"{ehr.fhir}/more?page=3"), "page=3": bundle([older])}
    assert "11.6 mg/dL" in only_summary(service.send(request_))


@pytest.mark.parametrize("sign", [{"next": "https://ehr.example.org/fhir?page=2"}, {"total": 40}])
def test_page_one_is_never_scored_as_if_it_were_all(service, request_, sign):
    request_["prefetch"]["chemistry"] = bundle(chemistry(request_), **sign)
    card, *_ = service.send(without_server(request_)).json()["cards"]
    assert "11.6 mg/dL" in card["summary"]
    assert (
        card["detail"].startswith("- **Could not fetch or read:**")
        and "worse may be missing" in card["detail"]
    )


def test_a_partial_prefetch_is_not_taken_for_a_whole_one(service, request_):
    del request_["prefetch"]["chemistry"]
    for instance in "12":  # said each time, since silence would look like no risk
        [card] = service.send(without_server(request_) | {"hookInstance": instance}).json()["cards"]
        assert "Could not check" in card["summary"]
        assert "not a finding of low risk" in card["detail"]
        assert "calcium" in card["detail"]


def test_a_server_that_names_itself_otherwise_does_not_silence_every_card(service, request_):
    for result in chemistry(request_):
        result["subject"] = {"reference": f"http://backend.example.org/fhir/{result['subject']['reference']}"}
    [card] = service.send(request_).json()["cards"]
    assert card["summary"].startswith("Could not check")
    assert "on another server" in card["detail"]


def test_what_could_be_checked_is_still_shown(service, request_):
    del request_["prefetch"]["conditions"]
    assert topics(service.send(without_server(request_))) == ["hypercalcaemia", "unchecked"]


def test_withheld_data_is_not_no_data_and_the_integrator_is_told(service, ehr, request_):
    warning = outcome("warning", "suppressed", "59204")
    warning["issue"][0]["diagnostics"] = (
        "Client not authorized for Observation - Labs. Search results of this type are left out."
    )
    request_["prefetch"]["chemistry"] = ehr.answers[CALCIUM] = bundle([warning], total=0)
    assert only_summary(service.send(request_)).startswith("Could not check")
    assert service.metric("cds_fetch_failures_total", key="chemistry") >= 1
    wait_for(lambda: service.sql("select from search_gap where cause like '%%Observation - Labs'"), 30)
    assert "the server withheld Observation - Labs" in service.http.get("/monitoring").text
    checked = service.cds("doctor", "--patient", request_["context"]["patientId"], check=False).stdout
    assert "FIX   Search chemistry: The server withheld Observation - Labs." in checked
    assert 'add ["Observation - Labs"] to `accepted_gaps`' in checked


def test_what_doctor_finds_hidden_reaches_the_hooks(tmp_path, postgres_server, redis_server, ehr):
    """The patient has an older calcium by code, so nothing in the prefetch would raise a doubt."""
    patient = made_up("hypercalcaemia")
    patient.labs(0, calcium=15.2)
    patient.resources[-1]["code"] = {"text": "Calcium"}
    with deployed(tmp_path, postgres_server, redis_server, fhir_servers=[ehr.fhir]) as service:
        checked = service.cds("doctor", "--patient", ehr.holding(patient).id, check=False).stdout
        assert "Searches by code miss some of these: calcium_total (`laboratory`)." in checked
        request = service.request(patient) | {"fhirServer": ehr.fhir}
        wait_for(lambda: "15.2 mg/dL" in service.send(request).text)


@pytest.mark.parametrize(
    "answer",
    [(500, {}, outcome()), (401, {}, b""), (200, {}, b"<html>"), (200, {}, outcome()), "slow", "endless"],
    ids=str,
)
def test_a_failed_fetch_is_reported(service, ehr, request_, answer):
    answered = threading.Event()

    def slow():
        answered.wait()
        return 200, {}, bundle([])

    endless = bundle([], next=f"{ehr.fhir}/Observation?code={CALCIUM}")
    ehr.answers[CALCIUM] = slow if answer == "slow" else endless if answer == "endless" else lambda: answer
    del request_["prefetch"]["chemistry"]
    response = service.send(request_)
    answered.set()
    assert only_summary(response).startswith("Could not check")


@pytest.mark.parametrize(
    "patient", ["left out", None, outcome(), {"resourceType": "Patient", "id": "someone-else"}]
)
def test_no_advice_is_given_without_the_patient(service, request_, patient):
    request_["prefetch"]["patient"] = patient
    if patient == "left out":
        del request_["prefetch"]["patient"]
    response = service.send(without_server(request_))
    assert response.status_code == 412
    assert "prefetch.patient" in response.json()["error"]


def test_412_when_no_search_can_be_had(service, request_):
    request_["prefetch"] = {"patient": request_["prefetch"]["patient"]}
    response = service.send(without_server(request_))
    assert response.status_code == 412
    assert "`chemistry`" in response.json()["error"]


def test_only_listed_servers_are_called(service, ehr, request_):
    with Ehr() as other:
        response = service.send(request_ | {"fhirServer": other.fhir, "prefetch": {}})
        assert response.status_code == 412
        assert "CDS_FHIR_SERVERS" in response.json()["error"]
        assert other.requests == ehr.requests == []


@pytest.mark.parametrize("by", ["next", "redirect"])
@pytest.mark.parametrize("where", ["{other}/fhir/away", "{own}/fhir-other/away", "{own}/fhir/%2e%2e/away"])
def test_links_and_redirects_stay_on_the_server(service, ehr, request_, by, where):
    with Ehr() as other:
        away = where.format(other=other.url, own=ehr.url)
        ehr.answers[CALCIUM] = (
            bundle([], next=away) if by == "next" else lambda: (302, {"Location": away}, b"")
        )
        del request_["prefetch"]["chemistry"]
        assert only_summary(service.send(request_)).startswith("Could not check")
        assert other.requests == []
        assert all(path.startswith("/fhir/Observation?") for path, _ in ehr.requests)


def test_a_redirect_within_the_server_is_followed_and_no_cookie_is_kept(service, ehr, request_):
    moved = {"Location": "/fhir/moved", "Set-Cookie": "session=one-user; Path=/"}
    ehr.answers |= {CALCIUM: lambda: (307, moved, b""), "/fhir/moved": request_["prefetch"].pop("chemistry")}
    assert "11.6 mg/dL" in only_summary(service.send(request_))
    assert {headers["Cookie"] for _, headers in ehr.requests} == {None}


@needs_shared
def test_real_clients_requests_get_cards_when_the_data_can_be_fetched(service, ehr):
    answered = 0
    for file in (SHARED / "data" / "hook-requests").glob("*.json"):
        request = json.loads(file.read_text())
        if patient_id := request.get("context", {}).get("patientId"):
            patient = made_up("cirrhosis")
            patient.resources = json.loads(json.dumps(patient.resources).replace(patient.id, patient_id))
            patient.id = patient_id
            ehr.holding(patient)
            request["context"]["userId"] += file.stem
            assert "cirrhosis" in topics(service.send(request | {"fhirServer": ehr.fhir})), file.name
            answered += 1
    assert answered == 14


def test_no_token_reaches_redis_postgresql_or_a_log_and_no_patient_data_a_log(service, ehr, request_):
    patient = request_["context"]["patientId"]
    ehr.answers["/Condition?"] = lambda: (500, {}, {"about": patient})
    assert "hypercalcaemia" in topics(service.send(request_ | {"prefetch": {}}))
    assert service.send(request_ | {"context": {"patientId": patient}}).status_code == 400

    assert any(headers["Authorization"] == f"Bearer {TOKEN}" for _, headers in ehr.requests)
    database, broker = service.database_text(), service.broker_text()
    assert patient in database
    assert patient in broker
    assert "Could not fetch conditions" in service.logs()
    assert TOKEN not in database + broker + service.logs()
    for secret in (patient, "11.6", "Practitioner/test"):
        assert secret not in service.logs() + service.http.get("/metrics").text


def test_a_match_that_is_named_and_not_sent_is_not_taken_for_no_data(service, request_):
    request_["prefetch"]["chemistry"] = bundle(
        [], entry=[{"fullUrl": "https://ehr.example.org/Observation/1"}]
    )
    [card] = service.send(without_server(request_)).json()["cards"]
    assert card["summary"].startswith("Could not")
