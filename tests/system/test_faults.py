"""Faults, and what several processes must agree on."""

import subprocess

import pytest
import redis

from cds.stack import Postgres, Redis
from cds.stack.programs import find_postgres
from cds.store.database import Database
from cds.store.record.entries import enter
from harness.faults import run_faults
from harness.processes import frozen, wait_for
from tests.support.deployment import Deployment, deployed, made_up, topics
from tests.support.servers import empty_database


@pytest.mark.slow
def test_each_part_is_killed_and_frozen_under_load(tmp_path):
    rows, broken = run_faults(tmp_path, outage_seconds=2.5, deadline_ms=2000)
    assert len(rows) == 8
    assert broken == []


@pytest.fixture
def own_servers(tmp_path):
    with Postgres(tmp_path / "postgres") as postgres, Redis(tmp_path / "redis") as broker:
        service = Deployment(tmp_path, postgres.url, broker.url, deadline_ms=2000)
        try:
            service.start("worker", "--queue", "hooks")
            service.serve()
            service.wait_until_ready()
            yield service, postgres, broker
        finally:
            service.stop()


def path_of(service, patient):
    return service.sql("select path from evaluation where patient = %s", patient.id)


def test_a_publish_does_not_hang_while_redis_is_paused(own_servers):
    service, _, broker = own_servers
    patient = made_up("hypercalcaemia")
    with frozen(broker.pid):
        assert topics(service.call(patient)) == ["hypercalcaemia"]
    service.wait_until_ready()
    assert path_of(service, patient) == [("inline",)]
    assert service.sql("select count(*) from card") == [(1,)]


def test_a_worker_goes_on_consuming_after_redis_resets_its_connection(own_servers):
    service, _, broker = own_servers
    assert redis.Redis.from_url(broker.url).client_kill_filter(_type="normal") > 0

    def scored_by_the_worker():
        patient = made_up("hypercalcaemia")
        assert topics(service.call(patient)) == ["hypercalcaemia"]
        return path_of(service, patient) == [("worker",)]

    wait_for(scored_by_the_worker)


def test_with_nowhere_to_record_a_card_the_answer_is_an_error_and_the_card_comes_later(own_servers):
    service, postgres, broker = own_servers
    patient = made_up("hypercalcaemia")
    with frozen(postgres.pid), frozen(broker.pid):
        assert service.call(patient).status_code == 503
        assert service.feedback("any").status_code == 503
    wait_for(lambda: service.sql("select evaluation from undelivered"))
    assert topics(service.call(patient)) == ["hypercalcaemia"]


def test_typed_in_findings_make_a_model_apply_and_their_loss_is_reported(own_servers):
    service, postgres, _ = own_servers
    child = made_up("fever")
    del child.resources[1:]
    assert topics(service.call(child, "patient-view")) == []
    signs = dict.fromkeys(
        ["fever", "rash", "oral_changes", "extremity_changes", "conjunctival_injection"], 1.0
    )
    with Database(postgres.url).connect() as connection:
        enter(connection, "", child.id, signs | {"illness_day": 6.0}, "Practitioner/typist", "form")
    [card] = wait_for(lambda: service.call(child, "patient-view").json()["cards"])
    assert (card["indicator"], "entered by hand" in card["detail"]) == ("critical", True)
    postgres.kill()
    [card] = service.call(child, "patient-view").json()["cards"]
    assert card["summary"].startswith("Could not check")


def test_two_web_processes_share_what_was_shown_and_overridden(tmp_path, postgres_server, redis_server):
    with deployed(tmp_path, postgres_server, redis_server) as service:
        service.start("worker", "--queue", "hooks")
        patient = made_up("hypercalcaemia")
        [card] = service.call(patient).json()["cards"]
        service.feedback(card["uuid"])
        service.serve()
        service.wait_until_ready()
        assert [topics(service.call(patient)) for _ in range(6)] == [[]] * 6


def test_a_backup_restores_and_its_cards_replay(service, postgres_server, tmp_path):
    [card] = service.call(made_up("hypercalcaemia")).json()["cards"]
    programs, backup = find_postgres(), tmp_path / "labcards.dump"
    subprocess.run([programs / "pg_dump", "-Fc", "-f", backup, service.database_url], check=True)
    with empty_database(postgres_server) as restored:
        subprocess.run([programs / "pg_restore", "--exit-on-error", "-d", restored, backup], check=True)
        assert (
            "agrees" in Deployment(tmp_path, restored, service.redis_url).cds("replay", card["uuid"]).stdout
        )
