"""Requests, answers and records that must cost no other call its answer."""

import asyncio
import gzip
import json
import socket
import uuid
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx
import psutil
import psycopg
import pytest
import redis

from cds.fhir_client.client import FhirClient
from cds.fhir_client.connections import Allowance, Connections
from cds.files.workers import usable_processes
from cds.hook_service.failover import Failover
from cds.hook_service.metrics import Metrics
from cds.hook_service.spool import SPOOL
from cds.store.record.records import Batch
from cds.store.schema import migrate
from harness.ehr import Ehr, bundle
from harness.processes import frozen
from hooks.feedback import Feedback
from hooks.prefetch import FetchError
from models.core.errors import LabcardsError
from tests.support.deployment import deployed, made_up, topics
from tests.support.servers import wait_for

GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture
def ehr():
    with Ehr() as ehr:
        yield ehr


def using(work):
    async def run():
        async with Connections(30) as http:
            return await work(http)

    return asyncio.run(run())


def read(ehr, headers, body):
    async def work(http):
        async with http.stream("GET", f"{ehr.fhir}/page") as response:
            return await Allowance().read(response)

    ehr.answers["page"] = lambda: (200, headers, body)
    return using(work)


def with_entries(service, entry, count):
    request = service.request(made_up("hypercalcaemia"))
    request["prefetch"]["counts"] = bundle([], entry="HERE")
    return json.dumps(request).replace('"HERE"', f"[{','.join([entry] * count)}]").encode()


@pytest.mark.parametrize(
    ("entry", "count"), [("{}", 10**7), ("0", 10**7), ('{"resource":{"resourceType":"Basic"}}', 200_000)]
)
def test_a_body_of_tiny_parts_is_refused(service, entry, count):
    response = service.http.post("/cds-services/labs-order-sign", content=with_entries(service, entry, count))
    assert response.status_code == 413
    assert "150,000 resources" in response.text


@pytest.mark.parametrize("chunked", [False, True])
def test_large_bodies_are_answered_and_give_their_room_back(service, chunked):
    for _ in range(10):  # more than the 128 MiB that may be in hand
        body = with_entries(service, json.dumps({"id": "x" * 2**20}), 30)
        sent = iter([body]) if chunked else body
        assert topics(service.http.post("/cds-services/labs-order-sign", content=sent)) == ["hypercalcaemia"]


def large(service, patient, mebibytes=5):
    return service.request(patient) | {"extension": {"padding": "x" * mebibytes * 2**20}}


def scorer_of(service):
    [process] = [
        it for it in psutil.Process(service.web.pid).children() if "side_process" in " ".join(it.cmdline())
    ]
    return process


def test_a_large_call_gets_the_card_of_a_small_one_and_its_override_holds(service):
    patient, inline = made_up("hypercalcaemia"), service.metric("cds_assessments_total", path="inline")
    [small] = service.call(patient, user="Practitioner/other").json()["cards"]
    [card] = service.send(large(service, patient)).json()["cards"]
    assert (card["summary"], card["detail"]) == (small["summary"], small["detail"])
    assert "11.6 mg/dL" in service.http.get(card["links"][0]["url"]).text
    service.feedback(card["uuid"])
    assert topics(service.send(large(service, patient))) == []
    assert service.metric("cds_assessments_total", path="inline") > inline
    scorer_of(service).kill()
    assert topics(service.send(large(service, made_up("hypercalcaemia")))) == ["hypercalcaemia"]


def test_small_calls_are_answered_while_large_ones_wait_and_more_large_ones_are_refused(service):
    def faults():
        return [service.metric("cds_faults_total", part=it) for it in ("database", "broker", "worker")]

    service.send(large(service, made_up("hypercalcaemia"))).raise_for_status()
    bodies = [json.dumps(large(service, made_up("hypercalcaemia"), 31)).encode() for _ in range(8)]
    before, url = faults(), f"{service.url}/cds-services/labs-order-sign"
    with ThreadPoolExecutor(8) as pool:
        with frozen(scorer_of(service).pid):
            sent = [pool.submit(httpx.post, url, content=body, timeout=120) for body in bodies]
            wait_for(lambda: sum(it.done() for it in sent) == 4, 60)
            assert topics(service.call(made_up("hypercalcaemia"))) == ["hypercalcaemia"]
            assert [it.result().status_code for it in sent if it.done()] == [503] * 4
        assert [topics(it.result()) for it in sent if it.result().is_success] == [["hypercalcaemia"]] * 4
    assert faults() == before


def test_a_large_chart_that_is_fetched_is_kept_from_the_worker_too(
    tmp_path, postgres_server, redis_server, ehr
):
    with deployed(tmp_path, postgres_server, redis_server, fhir_servers=[ehr.fhir]) as service:
        patient = made_up("hypercalcaemia")
        request = service.request(patient) | {"fhirServer": ehr.fhir}
        chemistry = request["prefetch"]["chemistry"]
        ehr.answers["page"] = chemistry | {"id": "x" * 5 * 2**20}
        request["prefetch"]["chemistry"] = bundle([], link=[{"relation": "next", "url": f"{ehr.fhir}/page"}])
        [card] = service.send(request).json()["cards"]
        assert "11.6 mg/dL" in card["summary"]
        assert service.sql("select path from evaluation") == [("inline",)]


@pytest.mark.skipif(usable_processes() < 2, reason="needs two cores")
def test_long_charts_that_overlap_are_read_on_another_core_and_outlive_its_process(
    tmp_path, postgres_server, redis_server
):
    def is_held_up():
        sent.append(pool.submit(service.send, large(service, made_up("hypercalcaemia"), 1)))
        return futures.wait(sent, 2).not_done

    sent = []
    with (
        deployed(tmp_path, postgres_server, redis_server) as service,
        ThreadPoolExecutor(8) as pool,
        socket.create_connection(("127.0.0.1", service.http.base_url.port)) as other,
    ):
        other.sendall(
            b"POST /cds-services/labs-order-sign HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
        )
        [reader] = wait_for(lambda: not is_held_up() and psutil.Process(service.web.pid).children(), 60)
        wait_for(lambda: len(reader.net_connections("all")) > 4, 60)  # it has reached the servers
        is_held_up()
        reader.suspend()
        wait_for(is_held_up, 20)
        reader.kill()
        assert [topics(it.result()) for it in sent] == [["hypercalcaemia"]] * len(sent)
        assert service.metric("cds_assessments_total", path="worker") == 2 * len(sent)  # and colorectal


def test_one_feedback_cannot_become_any_number_of_rows(service):
    assert service.feedback("card", overrideReasons=[{}] * 11).status_code == 400


def test_gzip_is_read_whole_also_in_several_members(ehr):
    text = b"calcium " * 200_000
    assert read(ehr, GZIP, gzip.compress(text) * 2) == text * 2


@pytest.mark.parametrize(
    ("headers", "body", "cause"),
    [
        (GZIP, gzip.compress(b" " * 2**20) * 4096, "over 32 MiB"),
        (GZIP, gzip.compress(b"{}")[:-8], "cut short"),
        (GZIP, b"{ }", "not valid gzip"),
        ({"Content-Encoding": "zstd"}, b"", "not asked for"),
        ({"Content-Encoding": "gzip, gzip"}, b"", "not asked for"),
    ],
    ids=["bomb", "cut", "plain", "zstd", "twice"],
)
def test_a_bad_compressed_answer_is_a_failed_fetch(ehr, headers, body, cause):
    with pytest.raises(FetchError, match=cause):
        read(ehr, headers, body)


def test_the_pages_of_one_call_share_an_allowance(ehr):
    async def work(http):
        client = FhirClient(http, ehr.fhir, allowance=Allowance(2**20))
        await client.get("page")
        with pytest.raises(FetchError, match="over 1 MiB"):
            await client.get("page")

    ehr.answers["page"] = bundle([], id="x" * 600_000)
    using(work)


def test_connections_are_kept_however_many_searches_run_at_once(ehr):
    async def work(http):
        async def port():
            async with http.stream("GET", f"{ehr.fhir}/metadata") as response:
                address = response.extensions["network_stream"].get_extra_info("client_addr")
                await Allowance().read(response)
                return address

        return [set(await asyncio.gather(*(port() for _ in range(60)))) for _ in range(2)]

    first, second = using(work)
    assert second <= first


def test_a_batch_that_postgresql_refuses_holds_up_no_other(service):
    def batch(card, outcome):
        return Batch(
            feedback=[Feedback(uuid.uuid4(), card, outcome, datetime.now(UTC), [], None, None, None)]
        )

    broker = redis.Redis.from_url(service.redis_url)
    card = service.call(made_up("hypercalcaemia")).json()["cards"][0]["uuid"]
    faults, refused = service.metric("cds_faults_total", part="database"), batch(card, None).encode()
    broker.rpush(SPOOL, refused, batch(card, "accepted").encode())
    try:
        wait_for(lambda: broker.lrange(SPOOL, 0, -1) == [refused])
    finally:
        broker.lrem(SPOOL, 0, refused)
    assert service.sql("select outcome from feedback where card = %s", card) == [("accepted",)]
    assert service.metric("cds_faults_total", part="database") == faults


def test_a_batch_stranded_while_another_is_being_stored_is_stored_too():
    settings = SimpleNamespace(deadline_ms=500)
    backend = Failover(SimpleNamespace(settings=settings, redis_url="redis://localhost"), Metrics())
    backend.up["database"], kept = False, []

    async def keep(batch, _):
        if not kept:
            backend.keep_eventually(b"second")
        kept.append(batch)

    backend.keep = keep
    backend.keep_eventually(b"first")
    asyncio.run(backend._drain(0))
    assert kept == [b"first", b"second"]


def test_a_database_that_cannot_hold_every_character_is_refused(database_url):
    name = f"latin_{uuid.uuid4().hex}"
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(f"create database {name} encoding 'LATIN1' locale 'C' template template0")
        with (
            psycopg.connect(database_url, dbname=name) as latin,
            pytest.raises(LabcardsError, match="LATIN1"),
        ):
            migrate(latin)
        connection.execute(f"drop database {name} with (force)")
