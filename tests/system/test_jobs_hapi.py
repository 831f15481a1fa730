"""Jobs against a real HAPI server."""

import uuid

import httpx
import pytest

from cds.demo.ehr import FhirServer
from tests.support.jobs import adult, resources_of, saved, with_calcium, with_jobs
from tests.support.servers import wait_for

pytestmark = pytest.mark.hapi


@pytest.fixture
def site(tmp_path, postgres_server, redis_server, hapi_url):
    # HAPI holds the patients of other tests too, so the sweep is kept from looking far back.
    settings = {"fhir_servers": [hapi_url], "write_back": [hapi_url], "sweep_overlap_seconds": 1}
    settings["export_poll_seconds"] = 0.5  # HAPI always suggests two minutes
    with with_jobs(tmp_path, postgres_server, redis_server, **settings) as deployment:
        yield deployment


@pytest.fixture
def hapi(hapi_url):
    return FhirServer(hapi_url)


def risks(hapi, patient):
    return [
        it["resource"] for it in hapi.search(f"RiskAssessment?subject=Patient/{patient.id}").get("entry", ())
    ]


def test_an_export_reaches_the_worklist_and_the_same_run_again_adds_nothing(site, hapi):
    ill, well = adult(14.5), adult(9.4)
    hapi.store(resources_of(ill, well))
    done = site.cds("screen", hapi.base, check=False)
    assert "assessed" in done.stdout and "searched for" not in done.stdout, done.stderr
    assert (site.levels(ill), site.levels(well)) == ({"hypercalcaemia": "critical"}, {})
    [risk] = risks(hapi, ill)
    assert {"reference": f"Observation/{ill.resources[-1]['id']}"} in risk["basis"]
    [(version,)] = site.sql("select version from worklist where patient = %s", ill.id)
    assert risk["method"]["coding"][0]["version"] == version

    before = site.record()
    site.cds("screen", hapi.base, check=False)
    assert (site.record(), risks(hapi, ill)) == (before, [risk])

    site.sql("update risk_assessment set due_at = now()")  # as if each worker died before it noted the write
    wait_for(site.is_idle, 120)
    assert [it["id"] for it in risks(hapi, ill)] == [risk["id"]]


def test_a_task_that_is_sent_twice_is_made_once(tmp_path, postgres_server, redis_server, hapi):
    ill, doctor = adult(15.2), {"resourceType": "Practitioner", "id": f"d{uuid.uuid4().hex}"}
    ill.resources[0]["generalPractitioner"] = [owner := {"reference": f"Practitioner/{doctor['id']}"}]
    hapi.store([doctor, *resources_of(ill)])
    settings = {"fhir_servers": [hapi.base], "task_servers": [hapi.base]}
    with with_jobs(tmp_path, postgres_server, redis_server, **settings) as site:
        site.cds("screen", saved(tmp_path / "a.ndjson", ill), "--server", hapi.base)
        site.sql("update alert set due_at = now()")  # as if the worker died before it noted the write
        wait_for(lambda: len(site.sql("select from page_view where access = 'task'")) == 2)
    [entry] = hapi.search(f"Task?patient=Patient/{ill.id}")["entry"]
    assert (entry["resource"]["status"], entry["resource"]["owner"]) == ("requested", owner)


def test_a_group_reads_the_same_by_export_and_by_search(site, hapi):
    members, outsider = [adult(14.5), adult(9.4)], adult(14.5)
    group = {"resourceType": "Group", "id": uuid.uuid4().hex, "type": "person", "actual": True}
    group["member"] = [{"entity": {"reference": f"Patient/{it.id}"}} for it in members]
    hapi.store([*resources_of(*members, outsider), group])
    command = ["screen", f"{hapi.base}/Group/{group['id']}", "--as-of", "latest", "--json"]
    exported = site.cds(*command)
    assert "searched for" not in exported.stderr
    assert site.cds(*command, "--search").stdout == exported.stdout
    assert site.sql("select patient from worklist") == [(members[0].id,)]


def test_a_new_result_is_scored_written_back_and_withdrawn(site, hapi):
    patient = adult(11.6, days_ago=2)
    site.serve()
    try:
        assert "Observation: active" in site.cds("subscribe", hapi.base, "--service", site.url).stdout
        assert "refused" not in site.cds("subscribe", hapi.base, "--service", site.url).stdout
        hapi.store(patient.resources)
        [first] = wait_for(lambda: risks(hapi, patient), 60)
        wait_for(site.is_idle)

        known, scored = len(patient.resources), len(site.history(patient))
        hapi.store(with_calcium(patient, 14.5, 1).resources[known:])
        wait_for(lambda: risks(hapi, patient) != [first])
        [second] = risks(hapi, patient)
        assert second["id"] == first["id"]
        assert "Severe" in second["prediction"][0]["rationale"]
        assert site.levels(patient) == {"hypercalcaemia": "critical"}
        assert len(site.history(patient)) == scored + 1

        httpx.delete(f"{hapi.base}/Observation/{patient.resources[-1]['id']}").raise_for_status()
        wait_for(lambda: site.levels(patient) == {"hypercalcaemia": "info"})

        elsewhere = site.cds("subscribe", hapi.base, "--service", f"{site.url}/x", "--remove", check=False)
        assert (elsewhere.returncode, "still sends results" in elsewhere.stderr) == (1, True)
    finally:
        site.cds("subscribe", hapi.base, "--service", site.url, "--remove")
    assert "entry" not in hapi.search(f"Subscription?url={site.url}/fhir-notifications")

    # With no Subscription left, only the sweep can learn of this.
    httpx.delete(f"{hapi.base}/Observation/{patient.resources[known - 1]['id']}").raise_for_status()
    site.cds("subscribe", hapi.base, "--sweep-only")
    site.sql("update sweep set due_at = now()")
    wait_for(lambda: [it["status"] for it in risks(hapi, patient)] == ["entered-in-error"], 60)
    assert site.levels(patient) == {}
