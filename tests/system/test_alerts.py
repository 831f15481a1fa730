"""A listed patient is named, can be found, and a serious entry reaches someone."""

import csv
import json

import pytest
import redis
from fhir.resources.R4B.task import Task

from cds.jobs.alerts import BATCH
from tests.cds.pages.documents import Document
from tests.support.jobs import adult, resources_of, saved, with_calcium, with_jobs
from tests.support.mock_fhir import MockFhir
from tests.support.receiver import Receiver
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow

DOCTOR = {"resourceType": "Practitioner", "id": "gp", "name": [{"family": "Okafor", "given": ["Ngozi"]}]}


def named(patient, family="Müller", number="77/01&x", **carer):
    patient.resources[0] |= {
        "name": [{"family": family, "given": ["Zoë"]}],
        "identifier": [{"system": "urn:mrn", "value": number}],
        "generalPractitioner": [{"reference": "Practitioner/gp"} | carer],
    }
    return patient


class WithTasks(MockFhir):
    def answer(self, method, url, token, body):
        if method == "POST":
            self.tasks.append(json.loads(body))
            return 201, {}, {}
        return super().answer(method, url, token, body)


@pytest.fixture(scope="module")
def world(tmp_path_factory, postgres_server, redis_server):
    with WithTasks() as fhir, Receiver() as receiver:
        chart = "https://ehr.example.org/chart/{patient}?mrn={record_number}"
        settings = {
            "fhir_servers": [fhir.base],
            "task_servers": [fhir.base],
            "webhook": receiver.setting,
            "record_number_systems": ["urn:mrn"],
            "chart_urls": {fhir.base: chart, "files": chart},
            "settle_seconds": 0,
            "sweep_seconds": 1,
        }
        with with_jobs(tmp_path_factory.mktemp("alerts"), postgres_server, redis_server, **settings) as site:
            site.serve()
            site.fhir, site.receiver = fhir, receiver
            yield site


@pytest.fixture
def site(world):
    vars(world.fhir).update(resources={}, tasks=[], calls=[], intercept=lambda *_: None)
    vars(world.receiver).update(status=204, tries=[], events={})
    yield world
    for table in ("sweep", "watched_server", "pending_patient", "job"):
        world.sql(f"delete from {table}")
    # A patient who is being fetched again is held only by this lock, and would be listed in the next test.
    here = "database = (select oid from pg_database where datname = current_database())"
    wait_for(lambda: not world.sql(f"select from pg_locks where locktype = 'advisory' and {here}"))
    for table in ("evaluation", "screened_patient"):
        world.sql(f"delete from {table}")


def holding(site, text):
    """The tables that hold it, as text or as bytes."""
    tables = [name for (name,) in site.sql("select tablename from pg_tables where schemaname = 'public'")]
    query = "select from {} as it where strpos(it::text, %s) > 0 or strpos(it::text, %s) > 0"
    return {name for name in tables if site.sql(query.format(name), text, text.encode().hex())}


def search(site, words):
    return Document(site.http.get("/worklist")).send(site.http, patient=words)


@pytest.mark.parametrize("way", ["files", "export", "search", "new result"])
def test_a_calcium_of_15_2_for_a_patient_nobody_has_opened_reaches_the_worklist_and_the_webhook(
    site, tmp_path, way
):
    ill, well, fhir = named(adult(15.2)), named(adult(9.4), "Unlisted"), site.fhir
    if way == "files":
        (tmp_path / "Practitioner.ndjson").write_text(json.dumps(DOCTOR))
        site.cds("screen", saved(tmp_path / "a.ndjson", ill, well).parent)
    elif way == "new result":
        site.cds("subscribe", fhir.base, "--sweep-only")
        fhir.store([DOCTOR, *resources_of(ill, well)])
        wait_for(lambda: site.sql("select from page_view where patient = %s and access = 'webhook'", ill.id))
    else:
        fhir.store([DOCTOR, *resources_of(ill, well)])
        kinds = {it["resourceType"] for it in resources_of(ill)}
        fhir.manifest = {"output": [{"type": it, "url": f"{fhir.base}/file/{it}"} for it in kinds]}
        site.cds("screen", fhir.base, *["--search"] * (way == "search"))
        assert (fhir.reads_of(ill.id), fhir.reads_of(well.id)) == (way == "search",) * 2

    [sent] = site.receiver.about(ill)
    link, born = f"https://ehr.example.org/chart/{ill.id}?mrn=77%2F01%26x", ill.resources[0]["birthDate"]
    expected = {"name": "Müller, Zoë", "birth_date": born, "record_number": "77/01&x", "chart_url": link}
    assert sent.items() >= (expected | {"clinician": "Okafor, Ngozi", "level": "critical"}).items()
    assert "15.2" in sent["summary"]
    assert len(site.receiver.events) == 1
    page = Document(site.http.get("/worklist"))
    assert f"Müller, Zoë Born {born} Record 77/01&x Clinician Okafor, Ngozi" in page.text
    assert page.find("a", href=link)

    assert (holding(site, "Müller"), holding(site, "Unlisted")) == ({"worklist_entry"}, set())
    assert site.staged() == 0
    assert not any("ller" in it.log.read_text() for it in site.processes)
    with redis.Redis.from_url(site.redis_url) as broker:
        assert not any("Müller".encode() in (broker.dump(key) or b"") for key in broker.scan_iter())

    if way != "files":
        [task] = wait_for(lambda: fhir.tasks)
        assert Task.model_validate(task).for_fhir.reference == f"Patient/{ill.id}"
        assert (task["priority"], task["owner"]) == ("stat", {"reference": "Practitioner/gp"})


def test_only_news_is_sent_again_and_under_a_new_id(site, tmp_path):
    patient, path = named(adult(12.6, days_ago=3)), tmp_path / "a.ndjson"
    site.cds("screen", saved(path, patient))
    site.cds("screen", saved(path, named(patient, "Married")))
    page = search(site, "married")
    assert "0 entries" in page.send(site.http, mark=page.find("button", name="mark")[0]["value"]).text
    site.cds("screen", path)
    assert len(site.receiver.tries) == 1
    site.cds("screen", saved(path, with_calcium(patient, 15.2, 1)))
    assert [(it["level"], it["name"]) for it in site.receiver.about(patient)] == [
        ("warning", "Müller, Zoë"),
        ("critical", "Married, Zoë"),
    ]


def test_a_look_at_the_past_sends_nothing_and_silences_nothing(site, tmp_path):
    path = saved(tmp_path / "a.ndjson", patient := named(adult(15.2)))
    site.cds("screen", path, "--as-of", "latest")
    assert (site.levels(patient), site.receiver.tries) == ({"hypercalcaemia": "critical"}, [])
    site.cds("screen", path)
    assert len(site.receiver.about(patient)) == 1


@pytest.mark.parametrize("status", [500, 307])
def test_a_webhook_is_tried_again_with_the_same_id_and_only_at_its_url(site, tmp_path, status):
    site.receiver.status = status
    done = site.cds("screen", saved(tmp_path / "a.ndjson", patient := adult(15.2)), check=False)
    assert f"1 alert could not be sent (webhook: HTTP {status})" in done.stderr
    assert f"HTTP {status}" in site.cds("jobs", "list").stdout
    site.receiver.status = 200
    wait_for(lambda: site.receiver.about(patient))
    assert len(site.receiver.tries) > 1
    assert set(site.receiver.tries) == {("/alerts", *site.receiver.events)}


def test_an_outage_loses_nothing_but_what_was_followed_up_meanwhile(site, tmp_path):
    site.receiver.status = 503
    patients = [adult(15.2) for _ in range(3 * BATCH)]
    site.cds("screen", saved(tmp_path / "a.ndjson", *patients), check=False)
    site.sql("update worklist_entry set followed_up_at = now() where patient = %s", patients[0].id)
    wait_for(
        lambda: site.sql("select from alert where failures = 0 and error is not null")
    )  # put off untried
    site.receiver.status = 200
    site.sql("update alert set due_at = now()")
    wait_for(lambda: not site.sql("select from alert where due_at is not null"))
    assert [len(site.receiver.about(it)) for it in patients] == [0] + [1] * (3 * BATCH - 1)


def test_an_alert_that_waits_is_not_sent_once_its_model_is_silent(tmp_path, postgres_server, redis_server):
    path = saved(tmp_path / "a.ndjson", patient := adult(15.2))
    with (
        Receiver() as receiver,
        with_jobs(tmp_path, postgres_server, redis_server, webhook=receiver.setting) as site,
    ):
        receiver.status = 503
        site.cds("screen", path, check=False)
        site.worker.kill()
        receiver.status = 204
        site.sql("update alert set due_at = now()")
        site.environment["CDS_MODES"] = json.dumps({"hypercalcaemia": "silent"})
        site.start_worker(1)
        site.cds("screen", saved(tmp_path / "b.ndjson", adult(9.4)))  # which wakes the worker
        wait_for(lambda: not site.sql("select from alert where due_at is not null"))
        assert receiver.about(patient) == []


def test_a_clinician_who_cannot_be_read_holds_nothing_up(site):
    site.fhir.store(resources_of(patient := named(adult(15.2))))
    site.fhir.intercept = lambda _, url: (403, {}, {}) if "Practitioner" in url else None
    site.cds("screen", site.fhir.base, "--search")
    [sent] = site.receiver.about(patient)
    assert (sent["clinician"], sent["clinician_reference"]) == (None, "Practitioner/gp")


def test_a_search_finds_each_part_and_stays_out_of_urls(site, tmp_path):
    one = named(adult(15.2), "=<b>O'Neil", "A_100", display="Dr Ångström")
    one.resources[0]["birthDate"] = "1950-03-04"
    others = [named(adult(15.2), number=f"AB{number}") for number in range(100, 151)]
    site.cds("screen", saved(tmp_path / "a.ndjson", one, *others))
    for words in ("zoe o\u2019neil", "1950-03-04", "a_100", "ANGSTROM", one.id):
        found = search(site, words)
        assert " 1 entry " in found.text
        assert "=<b>O'Neil, Zoë" in found.text
    assert [" 0 entries " in search(site, words).text for words in ("%", ",", "\\", "neil muller")] == [
        True
    ] * 4
    [link] = [it["href"] for it in found.find("a") if it["href"].removeprefix("/worklist/")[:1].isdigit()]
    assert "=<b>O'Neil, Zoë" in Document(site.http.get(link)).text
    export = site.http.post("/worklist/export", data=found.values).content.decode("utf-8-sig")
    [row] = csv.DictReader(export.splitlines())
    assert (row["name"], row["record_number"]) == ("'=<b>O'Neil, Zoë", "A_100")

    first = search(site, "muller")
    assert not any("muller" in it["href"] for it in first.find("a"))
    second = Document(site.http.get(next(it["href"] for it in first.find("a") if "after=" in it["href"])))
    assert [len(it.find("button", name="mark")) for it in (first, second)] == [50, 1]
    assert "O'Neil" not in second.text


def test_a_name_is_exported_audited_and_goes_with_the_entry(site, tmp_path):
    erased, better = named(adult(15.2), "Erased"), named(adult(15.2, days_ago=3), "Recovered")
    site.cds("screen", saved(tmp_path / "a.ndjson", erased, better))
    assert "Erased, Zoë; Born" in site.cds("worklist").stdout
    assert "Erased, Zoë" in site.cds("worklist", "--csv").stdout
    record = json.loads(site.cds("patient", "export", erased.id).stdout)
    assert [it["name"] for it in record["worklist_entry"]] == ["Erased, Zoë"]
    assert [it["channel"] for it in record["alert"]] == ["webhook"]
    assert sorted((it["access"], it["action"]) for it in record["page_view"]) == [
        ("command", "export"),
        ("command", "list"),
        ("webhook", "send"),
    ]
    site.cds("patient", "erase", erased.id, "--yes")
    assert holding(site, "Erased") | holding(site, erased.id) == set()

    for it in better.resources[1:]:
        it["status"] = "entered-in-error"
    site.cds("screen", saved(tmp_path / "b.ndjson", better))
    assert (site.levels(better), holding(site, "Recovered")) == ({}, set())


def test_nobody_is_shown_under_the_name_of_another(site, tmp_path):
    retired, survivor = named(adult(15.2), "Retired"), named(adult(), "Survivor")
    site.cds("screen", saved(tmp_path / "a.ndjson", retired))
    retired.resources[0]["link"] = [{"type": "replaced-by", "other": {"reference": f"Patient/{survivor.id}"}}]
    shared, twin = named(adult(15.2), "First"), named(adult(), "Second")
    twin.resources[0] |= {"id": shared.id, "birthDate": "1940-01-01"}
    site.cds("screen", saved(tmp_path / "b.ndjson", retired, survivor, shared, twin))
    names = dict(site.sql("select patient, name from worklist_entry"))
    assert names == {survivor.id: "Survivor, Zoë", shared.id: ""}
    assert len(site.receiver.events) == 2
