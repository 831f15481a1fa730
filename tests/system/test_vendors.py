"""Hooks, screening and following against each vendor's documented behaviour."""

import json
import os
import re
from contextlib import contextmanager
from datetime import timedelta
from unittest.mock import patch

import httpx
import jwt
import psycopg
import pytest

from cds.jobs.screening import rescreening
from cds.runtime import running
from cds.settings import load_settings
from cds.store.record import patients
from cds.store.record.records import unpack_chart
from tests.support.deployment import topics
from tests.support.jobs import adult, new_key, resources_of, with_calcium, with_jobs
from tests.support.mock_fhir import MockFhir
from tests.support.receiver import Receiver
from tests.support.servers import wait_for
from tests.support.vendors import GROUP, Athena, Epic, Oracle, issue, outcome, refusal

pytestmark = pytest.mark.slow

SECRET = "a-secret-of-the-interface-engine-0123"
MRN = "urn:oid:1.2.3.4"
CRITICAL = {"hypercalcaemia": "critical"}
TABLES = "job, job_facts, evaluation, screened_patient, pending_patient, watched_server, sweep, sweep_request"
TABLES += ", server_pause, seen_change, followed_group"


@contextmanager
def hospital(vendor, folder, postgres_server, redis_server):
    new_key(folder / "key.pem")
    with MockFhir() as store, vendor(store) as fhir:
        client = {"server": fhir.base, "token_url": f"{fhir.origin}/token", "client_id": "labcards"}
        settings = {
            "fhir_servers": [fhir.base],
            "backend_clients": [client | {"key_id": "1", "private_key": str(folder / "key.pem")}],
            "interface_engines": [
                {"fhir_server": fhir.base, "secret": SECRET, "identifier_systems": {"HOSP": MRN}}
            ],
            "export_file_hosts": {fhir.base: [store.origin]},
            "settle_seconds": 0.1,
        }
        with (
            Receiver() as receiver,
            with_jobs(folder, postgres_server, redis_server, webhook=receiver.setting, **settings) as site,
        ):
            site.receiver = receiver
            site.serve()
            fhir.public_key = jwt.PyJWK(json.loads(site.cds("jobs", "keys").stdout)["keys"][0]).key
            yield site, fhir


@pytest.fixture(scope="module", params=[Epic, Oracle, Athena])
def world(request, tmp_path_factory, postgres_server, redis_server):
    with hospital(request.param, tmp_path_factory.mktemp("vendor"), postgres_server, redis_server) as both:
        yield both


@pytest.fixture
def site(world):
    site, _ = world
    yield site
    for table in TABLES.split(", "):
        site.sql(f"delete from {table}")


@pytest.fixture
def fhir(world, site):
    _, fhir = world
    before = vars(fhir) | {"resources": {}, "calls": [], "kick_offs": []}
    vars(fhir).update(before)
    yield fhir
    vars(fhir).clear()
    vars(fhir).update(before)


def running_settings(site):
    with patch.dict(os.environ, site.environment, clear=True):
        return running(load_settings())


def group(fhir):
    return f"{fhir.base}/Group/{GROUP}"


def registered(patient):
    patient.resources[0]["identifier"] = [{"system": MRN, "value": f"M{patient.id}"}]
    return patient


def on_lithium(patient):
    drug = {"system": "http://www.nlm.nih.gov/research/umls/rxnorm", "code": "6448", "display": "Lithium"}
    request = {"resourceType": "MedicationRequest", "id": f"{patient.id}-rx", "status": "active"}
    request |= {"intent": "order", "subject": {"reference": f"Patient/{patient.id}"}}
    request |= {"authoredOn": (patient.now - timedelta(days=20)).isoformat()}
    patient.resources.append(request | {"medicationCodeableConcept": {"coding": [drug]}})
    return patient


def tell(site, **body):
    return site.http.post("/patient-notifications", headers={"Authorization": f"Bearer {SECRET}"}, **body)


def send(site, kind, patient, retired=None):
    """An HL7 v2 message. Returns the ACK's code."""
    lines = [
        f"MSH|^~\\&|EHR|H|LABCARDS|H|20260101||{kind}|42|P|2.5.1",
        f"PID|1||M{patient.id}^^^HOSP^MR||Zyxwv^A",
    ]
    lines += [f"MRG|M{retired.id}^^^HOSP^MR"] if retired else ["OBX|1|NM|17861-6^Calcium^LN||9.0|mg/dL"]
    return tell(site, content="\r".join(lines)).text.split("\r")[1].split("|")[1]


def run_schedule(site, jobs):
    """As if the interval had passed."""
    site.sql("update job set ended_at = ended_at - (select max(every) from followed_group)")
    scheduler = site.start("scheduler")
    wait_for(lambda: site.sql("select count(ended_at) from job") == [(jobs,)], 60)
    scheduler.kill()


@pytest.mark.parametrize("prefetched", [True, False])
def test_a_hook_warns_of_a_high_calcium_and_is_silent_for_the_well(site, fhir, prefetched):
    ill, well = adult(15.2), adult(9.4)
    fhir.store(resources_of(ill, well))
    fhir.tokens.append("token-of-a-clinician")
    with httpx.Client(base_url=fhir.base, headers={"Authorization": "Bearer token-of-a-clinician"}) as ehr:
        requests = [
            site.request(it, "patient-view", search=lambda url: ehr.get(url).json()) for it in (ill, well)
        ]
    access = {"access_token": "token-of-a-clinician", "token_type": "Bearer", "expires_in": 300}
    given = {"fhirServer": fhir.base, "fhirAuthorization": access | {"scope": "x", "subject": "y"}}
    warned, silent = (site.send(it | given | ({} if prefetched else {"prefetch": {}})) for it in requests)
    assert (topics(warned), topics(silent)) == (["hypercalcaemia"], [])
    assert warned.json()["cards"][0]["indicator"] == "critical"


def test_a_groups_export_reaches_the_worklist(site, fhir):
    ill, well, treated = adult(15.2), adult(9.4), on_lithium(adult(11.6))
    fhir.store(resources_of(ill, well, treated))
    said = site.cds("screen", group(fhir)).stdout
    assert "assessed 3 patients: 2 with advice, 0 not fully checked" in said
    assert (site.levels(ill), site.levels(well)) == (CRITICAL, {})
    assert [fhir.reads_of(it.id) for it in (ill, well)] == [0, 0]
    [(detail,)] = site.sql(
        "select detail::text from assessment_history where (patient, model) = (%s, 'hypercalcaemia')",
        treated.id,
    )
    assert "lithium" in detail.lower()
    assert ("context-unseen" in detail) == isinstance(fhir, Oracle)  # which exports no ServiceRequest
    assert bool(fhir.file_store.calls) == isinstance(fhir, Oracle)
    assert not any(token for *_, token in fhir.file_store.calls)
    assert "s3cret" not in site.database_text() + site.logs()


def test_a_medicine_whose_medication_is_not_exported_is_not_taken_for_none(site, fhir):
    patient = on_lithium(adult(11.6))
    fhir.store(patient.resources)
    fhir.refused_export = lambda types: refusal(403, "forbidden", "No") if "Medication" in types else None
    assert re.search(r"The export has no Medication\b", site.cds("screen", group(fhir)).stdout)
    [(chart, form)] = site.sql("select chart, chart_format from evaluation")
    assert ("lithium" in unpack_chart(chart, form).unavailable) == isinstance(fhir, Epic)


def test_the_night_neither_fetches_the_well_nor_keeps_trying_to_sweep(site, fhir):
    ill, well = adult(15.2), adult(9.4)
    fhir.store(resources_of(ill, well))
    site.cds("screen", group(fhir))
    assert "could not be swept" in site.cds("jobs", "nightly").stdout
    assert [fhir.reads_of(it.id) for it in (ill, well)] == [1, 0]
    assert site.sql("select level, unchecked, held from worklist") == [("critical", False, None)]
    assert site.is_idle()


@pytest.mark.parametrize("options", [["--sweep-only"], []])
def test_subscribing_says_that_the_search_is_refused(site, fhir, monkeypatch, options):
    assert "only when its interface engine" in site.cds("subscribe", fhir.base, *options).stdout
    monkeypatch.delitem(site.environment, "CDS_INTERFACE_ENGINES")
    done = site.cds("subscribe", fhir.base, *options, check=False)
    assert done.returncode == 1
    assert "cannot be searched for changes: HTTP 400 for Observation?_lastUpdated" in done.stdout
    assert "/Group/ID" in done.stderr
    assert site.sql("select subscribed from watched_server") == [(False,)]


def test_a_followed_group_lists_a_new_calcium_of_a_patient_whom_nobody_opened(site, fhir):
    patient, steady, newcomer = adult(9.4, days_ago=9), adult(9.4), adult(15.2)
    fhir.store(resources_of(patient, steady), stamped_ago=timedelta(days=1))
    site.cds("subscribe", group(fhir), "--every", 60)
    assert site.levels(patient) == {}
    known = len(patient.resources)
    fhir.store(with_calcium(patient, 15.2, 0.01).resources[known:] + newcomer.resources)
    fhir.kick_offs.clear()
    run_schedule(site, jobs=2)
    wait_for(lambda: site.levels(patient) == site.levels(newcomer) == CRITICAL)
    assert ["_since" in it for it in fhir.kick_offs] == [fhir.takes_since]
    assert fhir.reads_of(steady.id) == 0
    assert "screened every 60 min" in site.cds("jobs", "list").stdout
    assert [it["level"] for it in wait_for(lambda: site.receiver.about(newcomer))] == ["critical"]
    assert 0 <= site.metric("cds_sweep_age_seconds", server=group(fhir)) < 3600
    assert f'cds_sweep_age_seconds{{server="{fhir.base}"}}' not in site.http.get("/metrics").text

    with running_settings(site) as runtime:
        rescreening.schedule(runtime)
    assert site.sql("select count(*) from job") == [(2,)]  # the next is not due

    site.sql("update followed_group set whole_at = whole_at - interval '1 day'")
    fhir.kick_offs.clear()
    run_schedule(site, jobs=3)
    assert ["_since" in it for it in fhir.kick_offs] == [False]
    site.cds("subscribe", group(fhir), "--remove")
    assert site.sql("select from followed_group") == []


@pytest.mark.parametrize("way", ["id", "identifier", "ORU^R01", "ADT^A08"])
def test_an_engine_lists_a_calcium_of_a_patient_whom_nobody_opened(site, fhir, way):
    patient = registered(adult(15.2))
    fhir.store(patient.resources)
    if "^" in way:
        assert send(site, way, patient) == "AA"
    else:
        body = {"patient": patient.id} if way == "id" else {way: patient.resources[0]["identifier"][0]}
        assert tell(site, json=body).status_code == 204
    wait_for(lambda: site.levels(patient))
    assert site.sql("select level, unchecked from worklist") == [("critical", False)]
    assert [it["level"] for it in wait_for(lambda: site.receiver.about(patient))] == ["critical"]
    assert "Zyxwv" not in site.database_text()
    assert patient.id not in site.logs()


def test_a_message_that_outruns_its_result_gets_a_second_look(site, fhir):
    patient = registered(adult(9.4, days_ago=9))
    fhir.store(patient.resources)
    assert [send(site, "ORU^R01", patient) for _ in range(3)] == ["AA"] * 3
    wait_for(lambda: site.sql("select from screened_patient"))
    wait_for(lambda: site.sql("select due_at > now() + interval '5 min' from pending_patient") == [(True,)])
    fhir.store(with_calcium(patient, 15.2, 0.01).resources)
    site.sql("update pending_patient set due_at = now()")
    wait_for(lambda: site.levels(patient) == CRITICAL)


def test_an_identifier_that_names_nobody_is_shown_and_kept(site, fhir):
    patient = registered(adult(15.2))
    assert send(site, "ORU^R01", patient) == "AA"
    wait_for(lambda: "not found, and so not checked: 1." in site.cds("jobs", "list").stdout)
    fhir.store(patient.resources)
    wait_for(lambda: site.levels(patient) == CRITICAL)
    assert patient.id not in site.logs()


@pytest.mark.parametrize("linked", [True, False])
def test_a_merge_moves_the_entry_to_the_survivor(site, fhir, linked):
    retired, survivor = registered(adult(15.2)), registered(adult(9.4, days_ago=9))
    fhir.store(resources_of(retired, survivor))
    site.cds("screen", group(fhir))
    for one, kind, other in ((retired, "replaced-by", survivor), (survivor, "replaces", retired)) * linked:
        fhir.store(
            [one.resources[0] | {"link": [{"type": kind, "other": {"reference": f"Patient/{other.id}"}}]}]
        )
    assert send(site, "ADT^A40", survivor, retired) == "AA"
    wait_for(lambda: site.sql("select from screened_patient, job where read_at > ended_at"))
    # With no link, the survivor's chart lacks the calcium, and the entry is kept for a person to close.
    query = "select patient, level, held is null from worklist"
    assert site.sql(query) == [(survivor.id, "critical", linked)]
    assert site.history(retired) == []
    with psycopg.connect(site.database_url) as connection:  # so erasing the survivor reaches both
        assert patients.ids_of(connection, fhir.base, survivor.id) == {survivor.id, retired.id}


def test_the_survivor_is_scored_though_the_retired_record_cannot_be_looked_up(site, fhir):
    retired, survivor = registered(adult()), registered(adult(15.2))
    fhir.store(survivor.resources)
    fhir.intercept = lambda _, url: refusal(400, "invalid", "No") if retired.id in url else None
    assert send(site, "ADT^A40", survivor, retired) == "AA"
    wait_for(lambda: site.levels(survivor) == CRITICAL)
    assert site.sql("select from pending_patient where retired is not null")


def test_an_engine_needs_its_secret_and_a_message_that_names_someone(site, fhir):
    for headers in ({}, {"Authorization": "Bearer guess"}, {"Authorization": SECRET}):
        assert (
            site.http.post("/patient-notifications", json={"patient": "p"}, headers=headers).status_code
            == 401
        )
    for body in (
        {},
        {"patient": "../metadata"},
        {"patient": 1},
        {"identifier": {"system": "", "value": "1"}},
    ):
        assert tell(site, json=body).status_code == 400
    assert tell(site, content=b"<xml/>").status_code == 400
    assert send(site, "ORM^O01", adult()) == "AR"
    assert site.is_idle()


def test_a_refused_export_keeps_its_cause(site, fhir):
    fhir.store(adult(15.2).resources)
    cause = "The Client requested this Group too recently"
    if isinstance(fhir, Epic):
        site.cds("screen", group(fhir))
    else:
        fhir.refused_export = lambda _: refusal(403, "forbidden", cause)
    assert cause in site.cds("screen", group(fhir), check=False).stderr
    assert cause in site.cds("jobs", "list").stdout


def test_an_export_that_must_wait_holds_up_no_new_result(site, fhir):
    patient = adult(15.2)
    fhir.store(patient.resources)
    fhir.refused_export = lambda _: (429, {"Retry-After": 3600}, outcome(issue("throttled", "One at a time")))
    site.cds("screen", group(fhir), "--detach")
    wait_for(lambda: "HTTP 429: One at a time" in site.cds("jobs", "list").stdout)
    tell(site, json={"patient": patient.id})
    wait_for(lambda: site.levels(patient) == CRITICAL)
