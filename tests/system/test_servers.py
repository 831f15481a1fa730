"""PostgreSQL and Redis as sites run them: full, failed over, pooled, over TLS, and on another clock."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import psycopg
import pytest
import redis

from cds.hook_service.spool import SPOOL
from cds.runtime import Runtime
from cds.settings import Settings
from cds.stack import Postgres, Redis
from cds.stack.process import Process
from cds.stack.programs import find_redis
from cds.stack.server import free_port
from cds.store.database import Database
from cds.store.record.entries import enter
from harness.processes import wait_for
from models.core.errors import LabcardsError
from tests.support.deployment import Deployment, made_up, topics
from tests.support.jobs import adult, saved

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
QUICK = {"fsync": "off"}


@contextmanager
def started(folder, database_url, redis_url):
    site = Deployment(folder, database_url, redis_url)
    try:
        site.start("worker", "--queue", "hooks")
        site.serve()
        site.wait_until_ready()
        yield site
    finally:
        site.stop()


def gets_a_card(site):
    return topics(site.call(made_up("hypercalcaemia"))) == ["hypercalcaemia"]


def database_is_up(site):
    return site.http.get("/readyz").json()["database"]


def stored(site):
    return site.sql("select path, count(*) from evaluation group by path order by path")


@pytest.mark.parametrize("usual", ["everysec", "always"])
def test_redis_syncs_each_write_for_as_long_as_a_record_waits_in_it(tmp_path, usual):
    with Postgres(tmp_path / "postgres", settings=QUICK) as postgres, Redis(tmp_path / "redis") as broker:
        client = redis.Redis.from_url(broker.url)
        client.config_set("appendfsync", usual)
        with started(tmp_path, postgres.url, broker.url) as site:
            postgres.kill()
            assert gets_a_card(site) and gets_a_card(site)
            assert client.config_get("appendfsync") == {"appendfsync": "always"}
            postgres.start()
            wait_for(
                lambda: not client.llen(SPOOL) and client.config_get("appendfsync")["appendfsync"] == usual
            )
            assert stored(site) == [("inline", 2)]

            client.execute_command("ACL SETUSER default -config")
            assert "cannot make it sync" in site.cds("doctor", check=False).stdout
            postgres.kill()
            assert gets_a_card(site)
            assert client.llen(SPOOL) == 1


def test_it_is_not_ready_while_the_disk_is_full_though_nobody_calls(tmp_path, redis_url):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small file system")
    with ExitStack() as stack:
        stack.callback(subprocess.run, ["umount", "-l", disk])
        postgres = stack.enter_context(Postgres(disk / "postgres", log=tmp_path / "log", settings=QUICK))
        site = stack.enter_context(started(tmp_path, postgres.url, redis_url))
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(128 * 2**20))
        wait_for(lambda: not database_is_up(site))
        assert gets_a_card(site)
        assert "FIX   PostgreSQL" in site.cds("doctor", check=False).stdout
        (disk / "filler").unlink()
        site.wait_until_ready()
        wait_for(lambda: stored(site) == [("inline", 1)])


def test_it_is_not_ready_again_until_the_write_that_failed_succeeds(tmp_path, database_url, redis_url):
    with started(tmp_path, database_url, redis_url) as site:
        site.sql(
            "create sequence tries; create function no_room() returns trigger language plpgsql as"
            " $$ begin perform nextval('tries'); raise disk_full; end $$;"
            " create trigger no_room before insert on evaluation for each row execute function no_room()"
        )
        assert gets_a_card(site)
        wait_for(lambda: site.sql("select last_value from tries")[0][0] > 10)
        assert not database_is_up(site)
        assert site.metric("cds_faults_total", part="database") == 1
        site.sql("drop trigger no_room on evaluation")
        site.wait_until_ready()
        assert stored(site) == [("inline", 1)]


def test_connections_opened_to_a_read_only_server_are_not_kept(
    tmp_path, postgres_server, database_url, redis_url
):
    name = psycopg.conninfo.conninfo_to_dict(database_url)["dbname"]
    with (
        started(tmp_path, database_url, redis_url) as site,
        psycopg.connect(postgres_server.url, autocommit=True) as admin,
    ):
        # The setting holds for the life of each connection that is opened under it.
        admin.execute(f"alter database {name} set default_transaction_read_only = on")
        admin.execute("select pg_terminate_backend(pid) from pg_stat_activity where datname = %s", [name])
        wait_for(lambda: not database_is_up(site))
        assert gets_a_card(site)
        assert "FIX   PostgreSQL: the server is read-only" in site.cds("doctor", check=False).stdout
        admin.execute(f"alter database {name} reset default_transaction_read_only")
        site.wait_until_ready()
        wait_for(lambda: gets_a_card(site) and "worker" in dict(stored(site)))


def test_of_several_hosts_the_one_that_can_write_is_taken(tmp_path):
    with (
        Postgres(tmp_path / "old", settings=QUICK | {"default_transaction_read_only": "on"}) as old,
        Postgres(tmp_path / "new", settings=QUICK) as new,
    ):
        hosts = ",".join(psycopg.conninfo.conninfo_to_dict(it.url)["host"] for it in (old, new))
        with Database(f"postgresql://labcards@/labcards?host={hosts}&port=5432").connect() as connection:
            assert connection.execute("show transaction_read_only").fetchall() == [("off",)]


def test_doctor_finds_a_postgresql_that_logs_what_errors_quote(tmp_path, database_url, redis_url):
    site = Deployment(tmp_path, f"{database_url}&options=-clog_min_messages%3Dwarning", redis_url)
    assert "FIX   PostgreSQL: It logs errors" in site.cds("doctor", check=False).stdout


@contextmanager
def pooled(folder, postgres, mode):
    port = free_port()
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\nlabcards = host=127.0.0.1 port={postgres.port}"
        f" user=labcards password={postgres.password}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        f"pool_mode = {mode}\nserver_round_robin = 1\n" + ("user = nobody\n" if os.geteuid() == 0 else "")
    )
    log = folder / "pgbouncer.log"
    process = Process([PGBOUNCER, folder / "pgbouncer.ini"], log, environment={})
    try:
        wait_for(lambda: "process up" in log.read_text())
        yield f"postgresql://labcards@127.0.0.1:{port}/labcards"
    finally:
        process.kill()


@pytest.mark.skipif(not PGBOUNCER, reason="needs PgBouncer")
def test_hooks_jobs_and_pages_work_through_pgbouncer_in_transaction_mode(tmp_path, redis_url):
    with Postgres(tmp_path / "postgres", tcp=True, settings=QUICK) as postgres:
        with pooled(tmp_path, postgres, "transaction") as url, started(tmp_path, url, redis_url) as site:
            assert all(gets_a_card(site) for _ in range(20))
            assert stored(site) == [("worker", 20)]

            child = made_up("fever")
            del child.resources[1:]
            with Database(url).connect() as connection:
                enter(
                    connection,
                    "",
                    child.id,
                    {"fever": 1, "rash": 1, "illness_day": 6},
                    "Practitioner/typist",
                    "form",
                )
            assert wait_for(lambda: topics(site.call(child, "patient-view"))) == ["kawasaki"]

            site.start("worker", "--queue", "jobs", "--processes", "1")
            patient = adult(14.5)
            assert patient.id in site.cds("screen", saved(tmp_path / "one.ndjson", patient), "--json").stdout
            assert patient.id in site.http.get("/worklist").text
            assert "evaluation 1" in site.cds("patient", "erase", patient.id, "--yes").stdout
            assert "behind a pooler" in site.cds("doctor", check=False).stdout
            assert site.metric("cds_faults_total", part="database") == 0
            assert "ERROR" not in site.logs()
        (tmp_path / "pgbouncer.log").unlink()
        with pooled(tmp_path, postgres, "statement") as url:
            assert (
                "FIX   PostgreSQL" in Deployment(tmp_path, url, redis_url).cds("doctor", check=False).stdout
            )


@pytest.mark.parametrize(("seconds", "side"), [(600, "ahead of"), (-600, "behind")])
def test_a_worker_whose_clock_is_wrong_says_so_and_goes_on_scoring(
    tmp_path, database_url, redis_url, seconds, side
):
    (tmp_path / "sitecustomize.py").write_text(
        f"import time\nreal = time.time\ntime.time = lambda: real() + {seconds}\n"
    )
    site, elsewhere = (Deployment(tmp_path, database_url, redis_url) for _ in range(2))
    elsewhere.environment["PYTHONPATH"] = str(tmp_path)
    with ExitStack() as stack:
        stack.callback(site.stop), stack.callback(elsewhere.stop)
        elsewhere.start("worker", "--queue", "hooks")
        site.serve()
        site.wait_until_ready()
        assert gets_a_card(site)
        assert stored(site) == [("worker", 1)]
        assert f"clock is 600 s {side} PostgreSQL's" in elsewhere.logs()
        assert "clock" not in site.logs()
        assert "FIX   Clock" in elsewhere.cds("doctor", check=False).stdout


@pytest.fixture
def tls_redis(tmp_path):
    """Its URL, less any word on checking the certificate."""
    port, key, certificate = free_port(), tmp_path / "key.pem", tmp_path / "certificate.pem"
    subject = [
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-keyout",
        key,
        "-out",
        certificate,
    ]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject],
        check=True,
        capture_output=True,
    )
    tls = [
        "--tls-port",
        str(port),
        "--tls-key-file",
        key,
        "--tls-cert-file",
        certificate,
        "--tls-auth-clients",
        "no",
    ]
    log = tmp_path / "redis.log"
    process = Process(
        [find_redis(), "--bind", "127.0.0.1", "--port", "0", *tls], log, environment={}, folder=tmp_path
    )
    try:
        wait_for(lambda: "Ready to accept" in log.read_text())
        yield f"rediss://127.0.0.1:{port}/0", certificate
    finally:
        process.kill()


def test_redis_over_tls_takes_celery_s_spelling_and_is_checked_by_default(tmp_path, database_url, tls_redis):
    url, certificate = tls_redis
    with started(
        tmp_path, database_url, f"{url}?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={certificate}"
    ) as site:
        assert gets_a_card(site)
        assert stored(site) == [("worker", 1)]
        checking = ("worker", "--queue", "hooks", "--check")
        Deployment(tmp_path, database_url, f"{url}?ssl_ca_certs={certificate}").cds(*checking)
        assert "No worker" in Deployment(tmp_path, database_url, url).cds(*checking, check=False).stderr


@pytest.mark.parametrize(
    ("option", "named"), [("ssl_cert_reqs=sometimes", "sometimes"), ("colour=red", "colour")]
)
def test_a_bad_option_in_the_redis_url_is_named(option, named):
    with pytest.raises(LabcardsError, match=f"CDS_REDIS_URL has a bad option.*{named}"):
        Runtime(Settings(database_url="postgresql://", redis_url=f"rediss://localhost?{option}"))
