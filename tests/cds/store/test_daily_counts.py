import random
import time
import uuid
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from msgspec import Raw

from cds.pages.monitoring import ModelStatistics
from cds.store.record import records, trials
from cds.store.record.records import AssessmentRow, Batch, CardRow, EvaluationRow
from cds.store.reporting.daily_counts import count_step, read_counts, uncounted
from cds.store.schema import migrate
from harness.processes import wait_for
from hooks.feedback import Feedback
from models.core.assessment import Assessment, Concern, Fired, Used


@pytest.fixture
def connection(database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        migrate(connection)
        connection.execute("insert into model_change values ('epoch', 'someone', 'add', 'm', '2')")
        yield connection


def call(
    batch, result="high", days_ago=0, silent=None, hook=True, inr=1.0, missing=(), instance=None, rules=()
):
    """Add an assessment to the batch, and return its card's id."""
    id, card, as_of = uuid.uuid4(), str(uuid.uuid4()), time.time() - days_ago * 86_400
    asked = ("user", None, instance or str(id)) if hook else ()
    batch.evaluations.append(EvaluationRow(id, as_of, "", "p", "order-sign", "worker", b"", *asked))
    concerns = [Concern(rule, "warning") for rule in rules]
    inputs = {"inr": Used(inr), "sex": Used("male"), "cirrhosis": Used(True)}
    for version, it in (("1", result), ("2", silent)):
        if it:
            assessment = Assessment(
                "p", "m", "scored", it, missing=list(missing), inputs=inputs, version=version
            )
            assessment.rules = [Fired(it.rule, "", concern=it) for it in concerns]
            batch.assessments.append(AssessmentRow.of(id, assessment, version == "2"))
    if hook and result == "high":
        batch.cards.append(
            CardRow(card, id, "", "p", "user", "m", "1", "warning", "", 1, concerns, Raw(b"{}"))
        )
    return card


def said(card, outcome, reason=None, minute=0):
    given = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=minute)
    return Feedback(uuid.uuid4(), card, outcome, given, [], None, reason, None)


def count_all(connection, size=1000):
    """Move the record and its mark back in time, where a test would otherwise wait."""
    for table, column in (
        ("evaluation", "recorded_at"),
        ("feedback", "recorded_at"),
        ("daily_count_mark", "counted_to"),
    ):
        connection.execute(f"update {table} set {column} = {column} - interval '2 seconds'")
    while not count_step(connection, size):
        pass


def standing(connection, source="hooks"):
    return ModelStatistics(read_counts(connection, source, 7, 90), "m", "")


@pytest.mark.parametrize("seed", range(3))
def test_counts_made_in_steps_equal_a_scan_of_the_record(connection, seed):
    chance, cards, delayed = random.Random(seed), [], []
    for minute in range(60):
        batch = Batch()
        cards.append(
            call(batch, chance.choice(["low", "high", "high"]), silent=chance.choice([None, "low", "high"]))
        )
        delayed.append(batch)
        while delayed and chance.random() < 0.6:  # so some are stored late
            records.write(connection, delayed.pop().encode())
        feedback = said(
            chance.choice([*cards, "not-a-card"]), chance.choice(["accepted", "overridden"]), "known", minute
        )
        records.write(connection, Batch(feedback=[feedback]).encode())
        if chance.random() < 0.3:
            count_all(connection, chance.choice([1, 3, 100]))
    count_all(connection)

    counted = standing(connection)
    [scanned] = connection.execute(
        "select sum(assessed), sum(fired), sum(accepted), sum(overridden) from card_rates"
    )
    assert min(scanned) > 0
    assert (counted.assessed, counted.fired, counted.accepted, counted.overridden) == scanned
    assert counted.reasons == [("Already known and being managed", counted.overridden)]
    pairs = trials.pairs(connection, trials.Trial("m", "2", "1"))
    assert counted.trials["2"].met == {(it.other_result, it.result): it.charts for it in pairs}


@pytest.mark.parametrize("size", [1, 100])
def test_a_call_sent_three_times_counts_once_with_the_answer_to_its_last_card(connection, size):
    for result in ("low", "high", "high"):
        batch = Batch()
        card = call(batch, result, instance="same")
        records.write(connection, batch.encode())
        count_all(connection, size)
    records.write(connection, Batch(feedback=[said(card, "overridden")]).encode())
    count_all(connection, size)
    counted = standing(connection)
    assert (counted.assessed, counted.fired, counted.overridden) == (1, 1, 1)
    assert connection.execute("select assessed, fired, overridden from card_rates").fetchall() == [(1, 1, 1)]


def test_each_rule_and_each_reason_is_counted_by_the_cards_last_answer(connection):
    batch = Batch()
    both, one = call(batch, rules=["a", "b"]), call(batch, rules=["a"])
    call(batch, "low", rules=["b"])
    call(batch, "low")
    batch.feedback = [said(both, "overridden", "known"), said(both, "overridden", "data-wrong")]
    batch.feedback += [said(one, "overridden", "known")]
    records.write(connection, batch.encode())
    assert uncounted(connection, read_counts(connection, "hooks", 7, 0).counted_to, "hooks", 100) == 7
    count_all(connection)
    assert [count for _, count in standing(connection).reasons] == [2, 1]
    records.write(connection, Batch(feedback=[said(one, "accepted", minute=1)]).encode())
    count_all(connection)
    counted = standing(connection)
    assert (counted.overridden, [count for _, count in counted.reasons]) == (1, [1, 1])
    assert {it.id: (it.held, it.fired, it.accepted, it.overridden) for it in counted.rules} == {
        "a": (2, 2, 1, 1),
        "b": (2, 1, 0, 1),
    }
    assert uncounted(connection, read_counts(connection, "hooks", 7, 0).counted_to, "hooks", 100) == 0


def test_a_row_that_commits_late_is_still_counted(connection, database_url):
    early, late = Batch(), Batch()
    call(early), call(late)
    with psycopg.connect(database_url) as slow:
        records.write(slow, late.encode())
        records.write(connection, early.encode())
        old_enough = "select bool_and(recorded_at < now() - interval '1 second') from evaluation"
        wait_for(lambda: connection.execute(old_enough).fetchone()[0])
        count_step(connection, 100)
    count_step(connection, 100)
    assert standing(connection).assessed == 2


def test_a_long_backlog_is_counted_in_steps(connection):
    for _ in range(5):
        batch = Batch()
        call(batch)
        records.write(connection, batch.encode())
    connection.execute("update evaluation set recorded_at = recorded_at - interval '2 seconds'")
    assert not count_step(connection, 2)
    assert standing(connection).assessed == 3
    assert count_step(connection, 10)
    assert standing(connection).assessed == 5


def test_a_trial_is_held_against_the_current_version_while_the_model_is_silent(connection):
    batch = Batch()
    for current, candidate in [
        ("low", "low"),
        ("low", "low"),
        ("low", "high"),
        (None, "high"),
        ("low", None),
    ]:
        call(batch, current, silent=candidate)
    for row in batch.assessments:
        row.silent = True
    records.write(connection, batch.encode())
    connection.execute("insert into model_change values (now(), 'someone', 'promote', 'm', '2')")
    count_all(connection)
    assert {version: it.met for version, it in standing(connection).trials.items()} == {
        "2": {("low", "low"): 2, ("low", "high"): 1, ("not-applicable", "high"): 1}
    }
    assert standing(connection).results == [("Low", 4)]


def test_jobs_are_counted_apart_and_on_the_day_they_ran(connection):
    batch = Batch()
    call(batch, hook=False, days_ago=900)
    records.write(connection, batch.encode())
    count_all(connection)
    assert (standing(connection, "jobs").assessed, standing(connection).assessed) == (1, 0)


def test_drift_is_the_shift_in_standard_deviations_and_the_change_in_what_is_missing(connection):
    batch = Batch()
    for number in range(40):
        call(batch, days_ago=20, inr=(1, 3)[number % 2])
        call(batch, inr=(2, 4)[number % 2], missing=["sodium"] * (number < 10))
    records.write(connection, batch.encode())
    count_all(connection)
    drifts = {it.name: it for it in standing(connection).drifts}
    assert (drifts["inr"].before.mean, drifts["inr"].now.mean, drifts["inr"].shift) == (2, 3, 1)
    assert (drifts["sodium"].before.missing, drifts["sodium"].now.missing) == (0, 0.25)
    assert {name: it.notable for name, it in drifts.items()} == {
        "inr": True,
        "sodium": True,
        "cirrhosis": False,
    }
