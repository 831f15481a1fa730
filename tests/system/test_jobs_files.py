"""`cds screen` on files, with a real worker."""

import codecs
import csv
import gzip
import io
import json
import os
import random
import subprocess
import uuid
from datetime import UTC, datetime

import psycopg
import pytest

from cds.files import blocks
from cds.jobs.screening.blocks import pack_blocks, unpack_blocks
from cds.store.reporting import worklist
from cds.store.schema import migrate
from models.core.errors import LabcardsError
from tests.support.deployment import CDS, made_up
from tests.support.jobs import JobsDeployment, adult, saved, with_calcium, with_jobs
from tests.support.servers import wait_for
from tests.support.shared import SHARED, needs_shared


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres_server, redis_server):
    with with_jobs(tmp_path_factory.mktemp("site"), postgres_server, redis_server) as deployment:
        yield deployment


def test_a_screen_lists_those_at_risk_and_a_second_adds_nothing(site, tmp_path):
    names = ["hypercalcaemia", "kawasaki", "varices", "cirrhosis", "colorectal"]
    patients, well, child = [made_up(name) for name in names], made_up("well"), adult()
    file = saved(tmp_path / "all.ndjson", *patients, well, child)
    assert "assessed 7 patients: 5 with advice, 0 not fully checked" in site.cds("screen", file).stdout
    for name, patient in zip(names, patients, strict=True):
        assert name in site.levels(patient)
    assert site.levels(well) == {}
    assert site.history(child) == []

    before = site.record()
    site.cds("screen", file)
    assert site.record() == before
    assert site.staged() == 0

    rows = csv.DictReader(io.StringIO(site.cds("worklist", "--csv", "--model", "kawasaki").stdout))
    assert [(row["patient"], row["level"]) for row in rows] == [(patients[1].id, "critical")]
    assert site.cds("worklist").stdout.startswith("critical")


@needs_shared
@pytest.mark.slow
def test_screen_and_score_agree_on_all_the_shared_data_in_any_order(site, tmp_path):
    folder = SHARED / "data" / "fhir"
    lines = []
    for path in sorted(folder.rglob("*.*json*")):
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        lines += text.splitlines() if ".ndjson" in path.name else [text.replace(b"\n", b" ")]
    random.Random(0).shuffle(lines)
    (tmp_path / "shuffled.ndjson").write_bytes(b"\n".join(lines))
    options = ["--as-of", "latest", "--json"]
    expected = site.cds("score", folder, *options, "--processes", 1, check=False).stdout
    assert expected.count('"scored"') > 5
    for source in (folder, tmp_path / "shuffled.ndjson"):
        assert site.cds("screen", source, *options, check=False).stdout == expected
    assert site.staged() == 0


def test_the_worklist_follows_the_newest_data_and_only_that(site, tmp_path):
    patient = adult(11.6, days_ago=5)
    first = saved(tmp_path / "first.ndjson", patient)
    site.cds("screen", first)
    site.sql("update worklist_entry set followed_up_at = now() where patient = %s", patient.id)

    site.cds("screen", saved(tmp_path / "worse.ndjson", with_calcium(patient, 14.5, 3)))
    query = "select level, followed_up_at from worklist where patient = %s"
    assert site.sql(query, patient.id) == [("critical", None)]

    site.cds("screen", saved(tmp_path / "well.ndjson", with_calcium(patient, 9.4, 1)))
    assert site.levels(patient) == {}
    assert site.history(patient) == ["scored", "scored", "not-applicable"]

    assert "keeps a newer assessment" in site.cds("screen", first).stdout
    past = datetime.fromtimestamp(patient.now.timestamp() - 2 * 86_400, UTC)
    site.cds("screen", tmp_path / "well.ndjson", "--as-of", past.isoformat())
    assert site.levels(patient) == {}


def test_a_followed_up_patient_returns_to_the_worklist_only_with_news(site, tmp_path):
    patient = adult(14.1, days_ago=5)
    site.cds("screen", saved(tmp_path / "first.ndjson", patient))
    [(id, evaluation)] = site.sql("select id, evaluation from worklist_entry where patient = %s", patient.id)
    with psycopg.connect(site.database_url) as connection:
        assert worklist.mark(connection, id, evaluation, "nurse")

    for calcium, days_ago, expected in ((14.2, 3, "nurse"), (18.5, 1, None)):
        site.cds("screen", saved(tmp_path / f"{days_ago}.ndjson", with_calcium(patient, calcium, days_ago)))
        [(summary, by)] = site.sql("select summary, followed_up_by from worklist_entry where id = %s", id)
        assert (f"calcium {calcium} mg/dL" in summary, by) == (True, expected)


def test_a_bad_line_is_named_and_its_patient_is_unchecked(site, tmp_path):
    harmed, other = adult(9.4), adult(11.6)
    file = saved(tmp_path / "bad.ndjson", harmed, other)
    lines = file.read_text().splitlines()
    lines[8] = lines[8][:-30]
    file.write_text("\n".join(lines))
    done = site.cds("screen", file, check=False)
    assert done.returncode == 1
    assert "bad.ndjson, line 9: JSON is" in done.stderr
    assert site.levels(harmed)["hypercalcaemia"] == "unchecked"
    assert site.levels(other) == {"hypercalcaemia": "info"}


def test_a_lost_file_takes_nobody_off_the_worklist(site, tmp_path):
    patient = adult(11.6)
    site.cds("screen", saved(tmp_path / "whole.ndjson", patient))
    (folder := tmp_path / "export").mkdir()
    (folder / "Patient.ndjson").write_text(json.dumps(patient.resources[0]))
    (folder / "Observation.ndjson.gz").write_bytes(gzip.compress(b"{}" * 100)[:12])
    assert "cut short" in site.cds("screen", folder, check=False).stderr
    assert site.sql("select level, unchecked from worklist where patient = %s", patient.id) == [
        ("info", True)
    ]


def test_typed_in_findings_count_and_the_same_id_elsewhere_is_someone_else(site, tmp_path):
    patient = adult(9.4, days_ago=3)
    file = saved(tmp_path / "one.ndjson", patient)
    site.sql(
        "insert into entered_finding (server, patient, name, value, entered_by)"
        " values ('north', %s, 'calcium_total', 14.5, 'nurse')",
        patient.id,
    )
    for server in ("north", "south"):
        site.cds("screen", file, "--server", server)
    assert site.sql("select server, level from worklist where patient = %s", patient.id) == [
        ("north", "critical")
    ]
    site.cds("patient", "erase", patient.id, "--server", "north", "--yes")
    assert site.sql("select server from screened_patient where patient = %s", patient.id) == [("south",)]


def test_a_silent_model_is_recorded_and_never_listed(site, tmp_path, monkeypatch):
    patient = adult(14.5)
    monkeypatch.setitem(site.environment, "CDS_MODES", '{"hypercalcaemia": "silent"}')
    site.cds("screen", saved(tmp_path / "one.ndjson", patient))
    assert site.levels(patient) == {}
    assert site.sql("select silent from assessment_history where patient = %s", patient.id) == [(True,)]


def test_ids_that_postgresql_cannot_hold_spoil_nothing(site, tmp_path):
    odd = [adult(), adult(), adult()]
    for patient, name in zip(
        odd, ["a\0b", "".join(uuid.uuid4().hex for _ in range(60)), "=1+1"], strict=True
    ):
        patient.id = patient.resources[0]["id"] = name
        with_calcium(patient, 11.6, 1)
    file = saved(tmp_path / "odd.ndjson", *odd)
    lines = site.cds("screen", file, "--server", "odd", "--json").stdout.splitlines()
    assert {json.loads(line)["patient"] for line in lines} == {patient.id for patient in odd}
    assert site.sql("select count(*) from worklist where server = 'odd'") == [(3,)]


def test_a_job_is_cancelled_and_resumed(tmp_path, postgres_server, redis_server):
    with with_jobs(tmp_path, postgres_server, redis_server, worker=False) as site:
        patient = adult(11.6)
        file = saved(tmp_path / "one.ndjson", patient)
        site.cds("screen", file, "--detach")
        assert "Taking up job 1" in site.cds("screen", file, "--detach").stderr
        assert site.staged() > 0
        site.cds("jobs", "cancel", 1)
        assert site.staged() == 0
        site.start_worker(1)
        assert "cancelled" in site.cds("jobs", "list").stdout
        assert "Job 1 assessed 1 patient" in site.cds("jobs", "resume", 1).stdout
        assert site.levels(patient) == {"hypercalcaemia": "info"}


def test_the_scheduler_has_old_records_deleted(tmp_path, postgres_server, redis_server):
    with with_jobs(tmp_path, postgres_server, redis_server, retention_days=30) as site:
        old, still_open = adult(11.6), adult(11.6)
        site.cds("screen", saved(tmp_path / "two.ndjson", old, still_open))
        site.sql("update worklist_entry set followed_up_at = now() where patient = %s", old.id)
        site.sql("update evaluation set recorded_at = now() - interval '31 days'")
        site.sql("update screened_patient set read_at = now() - interval '31 days'")
        site.start("scheduler")
        wait_for(lambda: site.sql("select patient from screened_patient") == [(still_open.id,)], 60)
        assert site.sql("select patient from worklist") == [(still_open.id,)]


@pytest.mark.slow
def test_with_no_servers_configured_it_runs_its_own(tmp_path):
    patient = adult(11.6)
    for arguments in (["screen", saved(tmp_path / "one.ndjson", patient)], ["worklist"]):
        done = subprocess.run([*CDS, *arguments], capture_output=True, text=True, timeout=120, check=True)
    assert patient.id in done.stdout


@pytest.mark.slow
def test_a_local_service_brings_its_own_jobs_worker_and_scheduler(tmp_path):
    site = JobsDeployment(tmp_path, "", "")
    try:
        site.serve()
        patient = adult(11.6)
        site.cds("screen", saved(tmp_path / "one.ndjson", patient), "--detach")
        wait_for(lambda: patient.id in site.cds("worklist").stdout, 60)
        assert (tmp_path / "logs" / "scheduler.log").read_text() == ""
    finally:
        site.web.ask_to_stop()
        site.web.finish()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.ndjson"], "not a file or folder"),
        (["http://127.0.0.1:1/fhir"], "is not in CDS_FHIR_SERVERS"),
        ([os.devnull], "A pipe will not do"),
    ],
)
def test_a_bad_command_says_why(site, arguments, message):
    done = site.cds("screen", *arguments, check=False)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def test_the_reader_role_has_the_views_and_nothing_else(database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        migrate(connection)
        connection.execute("set role labcards_reader")
        for view in ("worklist", "assessment_history", "card_rates", "unmapped_codes", "job_history"):
            assert connection.execute(f"select * from {view}").fetchall() == []
        for statement in ("select * from signing_key", "select * from evaluation", "delete from worklist"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(statement)


def test_card_rates_count_each_card_once_by_its_last_feedback(tmp_path, postgres_server, redis_server):
    with with_jobs(tmp_path, postgres_server, redis_server, worker=False) as site:
        site.serve()
        patients = [made_up("hypercalcaemia") for _ in range(4)]
        cards = [site.call(patient).json()["cards"][0]["uuid"] for patient in patients]
        site.feedback(cards[0])
        assert site.call(patients[0]).json() == {"cards": []}
        site.feedback(cards[0], outcomeTimestamp="2026-01-01T11:00:00Z")
        query = "select assessed, fired, overridden, firing_rate, override_rate from card_rates"
        assert site.sql(query + " where model = 'hypercalcaemia'") == [(5, 4, 1, 0.8, 0.25)]


@pytest.mark.parametrize("start", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_blocks_that_are_left_in_place_come_back_whole_unless_their_file_changes(
    tmp_path, monkeypatch, start, wrap
):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    lines = b"".join(b'{"resourceType":"Patient","id":"p%d"}\n' % it for it in range(50))
    (file := tmp_path / "Patient.ndjson").write_bytes(wrap(start + lines))
    packed = pack_blocks(list(blocks.file_blocks([file])), in_place=True)
    assert b"".join(it.data for it in unpack_blocks(packed)) == lines
    if wrap is bytes:
        assert b"p49" not in packed
        file.write_bytes(lines + b"\n")
        with pytest.raises(LabcardsError, match="A file changed"):
            list(unpack_blocks(packed))
