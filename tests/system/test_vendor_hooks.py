"""Orders, feedback and the set-up sheet, as vendors' documents have them."""

import re
import tomllib

import pytest
from fhir.resources.R4B.servicerequest import ServiceRequest

from harness.ehr import Ehr
from tests.support.deployment import ALL_ON, Deployment, deployed, made_up, topics
from tests.support.servers import wait_for

PUBLIC = "https://cds.example.org/labs"
SIGN = "/cds-services/labs-order-sign"
ONE_AUDIENCE = "urn:example:labcards"
PREFERENCE_LIST = "urn:com.epic.cdshooks.action.code.system.preference-list-item"
CATEGORY = "com.epic.cdshooks.feedback.overrideReason.reasonCategory"
OTHER_ISSUER = "https://other.example.org"


@pytest.fixture(scope="module")
def ehr():
    with Ehr() as ehr:
        yield ehr


@pytest.fixture(scope="module")
def service(tmp_path_factory, postgres_server, redis_server, ehr):
    settings = {
        "clients": [
            ehr.client | {"audience": ONE_AUDIENCE, "override_reasons": {"7": "data-wrong"}},
            ehr.client | {"issuer": OTHER_ISSUER},
        ],
        "modes": ALL_ON,
        "public_url": PUBLIC,
        "order_codes": {"pth": {"system": PREFERENCE_LIST, "code": "LAB108", "category": "outpatient"}},
    }
    with deployed(tmp_path_factory.mktemp("vendor"), postgres_server, redis_server, **settings) as deployment:
        deployment.http.event_hooks["request"] = [
            lambda it: it.headers.setdefault("Authorization", f"Bearer {ehr.token(ONE_AUDIENCE)}")
        ]
        yield deployment


def with_calcium(value):
    patient = made_up("hypercalcaemia")
    patient.resources[1]["valueQuantity"]["value"] = value
    return patient


def suggested(card):
    return [it["actions"][0]["resource"] for it in card.get("suggestions", ())]


def test_a_suggested_order_carries_the_site_s_code_and_is_known_by_it_as_a_draft(service):
    patient = with_calcium(14.5)
    [card] = service.call(patient).json()["cards"]
    [order] = [it for it in suggested(card) if it["code"]["coding"][0]["system"] == PREFERENCE_LIST]
    assert order["code"]["coding"] == [{"system": PREFERENCE_LIST, "code": "LAB108"}]
    assert order["category"][0]["coding"][0]["code"] == "outpatient"
    ServiceRequest.model_validate(order)
    service.cds("replay", card["uuid"])

    patient.order["code"] = {"coding": order["code"]["coding"]}
    [card] = service.call(patient).json()["cards"]
    assert order["code"] not in [it["code"] for it in suggested(card)]
    assert "**Already in your orders:** PTH" in card["detail"]


@pytest.mark.parametrize("hook", ["order-select", "order-sign"])
def test_an_order_hook_with_no_drafts_gives_its_serious_cards(service, hook):
    def without_drafts(patient):
        request = service.request(patient, hook)
        request["context"] = {name: request["context"][name] for name in ("userId", "patientId")}
        return service.send(request)

    before = service.metric("cds_fetch_failures_total", key="draftOrders")
    response = without_drafts(with_calcium(14.5))
    assert topics(response) == ["hypercalcaemia"]
    [card] = response.json()["cards"]
    assert card["indicator"] == "critical"
    assert "did not send the orders being signed" in card["detail"]
    service.cds("replay", card["uuid"])
    assert topics(without_drafts(with_calcium(11.6))) == topics(without_drafts(made_up("well"))) == []

    for sent in (hook, "patient-view"):
        assert "did not send" not in service.call(with_calcium(14.5), sent).json()["cards"][0]["detail"]
    assert service.metric("cds_fetch_failures_total", key="draftOrders") == before + 3


@pytest.mark.slow
def test_doctor_tells_of_hooks_that_came_with_no_drafts(service):
    request = service.request(made_up("well"))
    request["context"]["draftOrders"] = None
    assert topics(service.send(request)) == []
    wait_for(lambda: service.sql("select from search_gap where search = 'draftOrders'"))
    assert "the client sent no draft orders" in service.cds("doctor", check=False).stdout


@pytest.mark.parametrize(
    ("extension", "stored", "returns"),
    [
        ({CATEGORY: "45"}, (CATEGORY, "45"), False),
        ({CATEGORY: "7"}, ("urn:labcards:override-reason", "data-wrong"), True),
        ({CATEGORY: 7}, ("urn:labcards:override-reason", "data-wrong"), True),
        ({CATEGORY: {"odd": 1}, "other": 1}, (None, None), False),
        ([], (None, None), False),
    ],
)
def test_an_override_s_reason_is_read_from_epic_s_extension(service, extension, stored, returns):
    patient = with_calcium(12.5)
    [card] = service.call(patient).json()["cards"]
    reasons = {"extension": extension, "userComment": "text"}
    for _ in range(2):
        assert service.feedback(card["uuid"], overrideReasons=reasons).status_code == 200
    query = "select reason_system, reason, comment from feedback where card = %s"
    assert service.sql(query, card["uuid"]) == [(*stored, "text")]
    # Wrong data say nothing of the next result.
    assert topics(service.call(patient.labs(0.1, calcium=12.6))) == ["hypercalcaemia"] * returns


@pytest.mark.parametrize(
    ("issuer", "audience", "statuses"),
    [
        (None, ONE_AUDIENCE, [200, 200, 200]),
        (OTHER_ISSUER, ONE_AUDIENCE, [401, 401, 401]),
        (OTHER_ISSUER, PUBLIC + SIGN, [401, 200, 200]),
        (OTHER_ISSUER, f"{PUBLIC}{SIGN}/feedback", [401, 401, 200]),
        (None, f"{PUBLIC}/cds-services/labs-order-select", [401, 401, 401]),
        (None, ONE_AUDIENCE[:-1], [401, 401, 401]),
        (None, [f"{ONE_AUDIENCE}x", ""], [401, 401, 401]),
    ],
)
def test_one_aud_serves_for_a_service_and_its_feedback(service, ehr, issuer, audience, statuses):
    def signed():
        return ehr.signed(audience, iss=issuer or ehr.client["issuer"])

    item = {"card": "1", "outcome": "overridden", "outcomeTimestamp": "2026-01-01T00:00:00Z"}
    responses = [
        service.http.get("/cds-services", headers=signed()),
        service.send(service.request(made_up("well")), headers=signed()),
        service.http.post(f"{SIGN}/feedback", json={"feedback": [item]}, headers=signed()),
    ]
    assert [it.status_code for it in responses] == statuses


def sheet(service, vendor, **settings):
    site = Deployment(service.folder, service.database_url, service.redis_url, public_url=PUBLIC, **settings)
    checks, _, sheet = site.cds("doctor", "--vendor", vendor, check=False).stdout.partition("Set-up sheet")
    return checks, sheet


def hooks_on(sheet):
    return re.findall(rf"(?m)^  ([a-z-]+) +{PUBLIC}/cds-services/labs-\1$", sheet)


def test_epic_s_sheet_has_its_hooks_apis_override_codes_and_one_aud(service, ehr):
    checks, text = sheet(service, "epic", clients=[ehr.client | {"audience": ONE_AUDIENCE}], modes=ALL_ON)
    assert hooks_on(text) == ["patient-view", "order-select", "order-sign"]
    assert f"aud     {ONE_AUDIENCE}" in text
    assert "user/" not in text
    for api in (
        "Procedure.Search (Orders)",
        "Observation.Search (Labs)",
        "MedicationRequest.Read (Unsigned Order)",
    ):
        assert f"{api} (R4)" in text
    [card] = service.call(with_calcium(14.5)).json()["cards"]
    for reason in card["overrideReasons"]:
        assert re.search(f"{reason['code']} +{reason['display']}", text)

    # The lines to paste, once filled in, leave no order without a code.
    assert re.search(r"FIX +Order codes: .*\binr\b.*\bpth\b", checks)
    lines = re.search(r"  \[order_codes\]\n(  .*\n)+", text)[0].replace('code = ""', 'code = "LAB1"')
    checks, _ = sheet(service, "epic", order_codes=tomllib.loads(lines)["order_codes"])
    assert "ok    Order codes" in checks


@pytest.mark.parametrize(
    ("vendor", "hooks", "scope"),
    [
        ("oracle", ["patient-view"], "patient/Observation.read"),
        ("athenahealth", ["order-select", "order-sign"], "user/Observation.read"),
    ],
)
def test_each_other_vendor_s_sheet_has_its_hooks_and_scopes(service, vendor, hooks, scope):
    checks, text = sheet(service, vendor)
    assert hooks_on(text) == hooks
    assert scope in text
    assert "data-wrong" in text
    assert "Unsigned Order" not in text
    assert "Order codes" not in checks
