"""What a call repeats is stored once, and is there for as long as any call needs it."""

import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import msgspec
import psycopg
import pytest
from msgspec import Raw

from cds.store.record import patients, records, trials
from cds.store.record.evaluations import stored_evaluation
from cds.store.record.records import AssessmentRow, Batch, CardRow, EvaluationRow, pack_chart
from cds.store.reporting.growth import growth
from cds.store.schema import migrate
from harness.processes import wait_for
from models.core.assessment import Assessment
from models.core.chart import Chart, Result


@pytest.fixture
def connection(database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        migrate(connection)
        yield connection


@pytest.fixture
def other(database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        yield connection


class Call:
    def __init__(self, as_of, calcium=9.5, result="low", server="s", user="u"):
        self.id = records.new_id()
        self.chart = Chart("p", as_of + 0.1234567, results={"calcium_total": [Result(1, "", calcium, "O/1")]})
        self.assessments = [Assessment("p", model, "scored", result, version="1") for model in "ab"]
        row = EvaluationRow(
            self.id, self.chart.as_of, server, "p", "hook", "worker", pack_chart(self.chart), user
        )
        self.batch = Batch([row], [AssessmentRow.of(self.id, it, False) for it in self.assessments])

    def write(self, connection):
        records.write(connection, self.batch.encode())
        return self

    def is_whole(self, connection):
        found = stored_evaluation(connection, self.id)
        return (found.chart, found.assessments) == (self.chart, self.assessments)

    def age(self, connection, days=40):
        query = "update evaluation set recorded_at = now() - make_interval(days => %s) where id = %s"
        connection.execute(query, [days, self.id])


def copies(connection):
    query = "select count(chart), (select count(detail) from assessment) from evaluation"
    return connection.execute(query).fetchone()


def test_200_calls_store_one_chart_and_each_reads_back_with_its_own_time(connection):
    calls = [Call(1e9 + number).write(connection) for number in range(200)]
    assert copies(connection) == (1, 2)
    assert all(it.is_whole(connection) for it in calls)
    history = "select count(*) from assessment_history where detail->>'result' = 'low'"
    assert connection.execute(history).fetchone() == (400,)

    exported = patients.export(connection, "s", "p")
    assert sorted(it["chart"]["as_of"] for it in exported["evaluation"]) == [it.chart.as_of for it in calls]
    assert [it["detail"]["result"] for it in exported["assessment"]] == ["low"] * 400
    [last] = trials.last_scorings(connection, trials.Trial("a", "1", None), None, {"p": 2e9})
    assert (last.chart, last.assessments[0]) == (calls[-1].chart, calls[-1].assessments[0])

    assert patients.erase(connection, "s", "p")["assessment"] == 400
    assert connection.execute("select from assessment union all select from evaluation").fetchall() == []


@pytest.mark.parametrize("change", [{"calcium": 9.6}, {"result": "high"}, {"server": "t"}, {"user": None}])
def test_nothing_is_shared_with_another_chart_answer_or_server_or_with_a_job(connection, change):
    calls = [Call(1e9).write(connection), Call(2e9, **change).write(connection)]
    assert copies(connection) == (2, 4)
    assert all(it.is_whole(connection) for it in calls)


def test_whichever_calls_expire_the_rest_are_whole_and_nothing_else_is_left(connection):
    chance, kept = random.Random(1), {}
    for _ in range(15):
        for calcium in chance.choices([9, 10, 11], k=4):
            kept[Call(chance.uniform(1e9, 2e9), calcium).write(connection)] = calcium
        for call in (old := chance.sample(list(kept), chance.randint(1, len(kept)))):
            call.age(connection)
            del kept[call]
        assert patients.expire(connection, 30) == len(old)
        assert all(it.is_whole(connection) for it in kept)
        assert copies(connection) == (distinct := len(set(kept.values())), 2 * distinct)


def test_retention_waits_for_a_repeat_that_has_yet_to_commit(connection, other):
    Call(1e9).write(connection).age(connection)
    with ThreadPoolExecutor() as pool:
        with connection.transaction():
            repeat = Call(2e9).write(connection)
            expiry = pool.submit(patients.expire, other, 30)
            blocked = "select where pg_backend_pid() = any (pg_blocking_pids(%s))"
            wait_for(lambda: connection.execute(blocked, [other.info.backend_pid]).rowcount)
        assert expiry.result() == 1
    assert repeat.is_whole(connection)


def test_a_call_neither_waits_for_nor_leans_on_a_chart_that_is_being_deleted(connection, other):
    Call(1e9).write(connection)
    with other.transaction():
        patients.erase(other, "s", "p")
        later = Call(2e9).write(connection)
    assert later.is_whole(connection)


def test_a_call_answered_twice_keeps_the_card_of_the_second_answer_until_it_expires(connection):
    Call(1e9).write(connection)
    call = Call(2e9).write(connection)
    card = CardRow(str(uuid.uuid4()), call.id, "s", "p", "u", "a", "1", "info", "", 0, [], Raw(b"{}"))
    call.batch.cards = [card]
    call.write(connection).write(connection).age(connection)
    assert connection.execute("select id::text from card").fetchall() == [(card.id,)]
    assert copies(connection) == (1, 2)
    patients.expire(connection, 30)
    assert connection.execute("select from card").fetchall() == []


def test_a_batch_that_an_earlier_release_left_in_the_spool_is_stored(connection):
    parts = msgspec.msgpack.decode((call := Call(1e9)).batch.encode())
    [row] = msgspec.json.decode(parts["evaluations"])
    del row["digest"]
    records.write(connection, msgspec.msgpack.encode(parts | {"evaluations": msgspec.json.encode([row])}))
    assert call.is_whole(connection)


def test_ids_are_of_version_7_and_begin_with_the_time(monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: 0x017F22E279B0 * 1_000_000)
    ids = {records.new_id() for _ in range(100)}
    assert len(ids) == 100
    assert {(it.version, it.hex[:12]) for it in ids} == {(7, "017f22e279b0")}


def test_growth_is_that_of_the_last_week_and_says_when_retention_is_behind(connection):
    assert growth(connection, None)[1:] == (0, 0, False)
    for days in [40, *[3] * 14]:
        Call(1e9).write(connection).age(connection, days)
    assert growth(connection, None).evaluations_a_day == 2
    assert [growth(connection, days).overdue for days in (None, 30, 40)] == [False, True, False]
