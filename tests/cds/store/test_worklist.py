import csv
import io
import itertools
import uuid
from datetime import UTC, datetime

import psycopg
import pytest

from cds.store.record import patients, records
from cds.store.record.audit import Viewer
from cds.store.reporting import worklist
from cds.store.reporting.worklist import Filter, Listing
from cds.store.reporting.worklist_export import export_csv, export_excel
from cds.store.schema import migrate
from models.core.assessment import Concern
from models.core.errors import LabcardsError
from tests.cds.pages.documents import excel_rows

NOW = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture
def connection(database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        migrate(connection)
        yield connection


def listed(connection, patient, model="varices", level="warning", severity=1, summary="At risk", **fields):
    evaluation = uuid.uuid4()
    row = records.EvaluationRow(evaluation, NOW.timestamp(), "s", patient, "screen", "worker", b"")
    records.write(connection, records.Batch([row]).encode())
    unchecked = level == "unchecked"
    listing = Listing(
        "s", patient, model, "1", evaluation, NOW, "high", summary, level, severity, unchecked, **fields
    )
    worklist.put(connection, [listing])
    return worklist.page(connection, Filter("all", model, patient=patient)).entries[0]


def walk(connection, wanted, order):
    found, after = [], None
    while True:
        page = worklist.page(connection, wanted, order, after, size=3)
        found += [entry.patient for entry in page.entries]
        if (after := page.after) is None:
            return found


def total(connection, **wanted):
    return sum(count.entries for count in worklist.counts(connection, Filter(**wanted)))


def test_pages_follow_each_order_and_filter_with_no_gap_or_repeat(connection):
    levels = ["unchecked", "info", "warning", "critical"]
    made = [
        (f"p{number}", model, level)
        for number, (_, model, level) in enumerate(itertools.product(range(3), ["a", "b"], levels))
    ]
    for row in made:
        listed(connection, *row)
    for model, level in itertools.product([None, "a"], [None, *levels]):
        rows = [row for row in made if model in (None, row[1]) and level in (None, row[2])]
        urgent = sorted(rows, key=lambda row: levels.index(row[2]))[::-1]
        for order, expected in {"oldest": rows, "newest": rows[::-1], "urgent": urgent}.items():
            assert walk(connection, Filter(model=model, level=level), order) == [row[0] for row in expected]
        assert total(connection, model=model, level=level) == len(rows)


def test_a_followed_up_entry_opens_again_only_with_news(connection):
    entry = listed(connection, "p", severity=2)
    assert worklist.mark(connection, entry.id, entry.evaluation, "nurse")
    assert (total(connection), total(connection, state="followed-up")) == (0, 1)
    assert listed(connection, "p", severity=3, is_news=False).followed_up_by == "nurse"
    assert listed(connection, "p", severity=1, is_news=True).followed_up_at is None
    assert (total(connection), total(connection, state="followed-up")) == (1, 0)


def test_nobody_signs_off_a_result_that_they_have_not_seen(connection):
    seen = listed(connection, "p")
    listed(connection, "p", severity=3)
    assert not worklist.mark(connection, seen.id, seen.evaluation, "nurse")
    assert worklist.entry(connection, seen.id).followed_up_at is None


def test_erasing_a_patient_takes_them_off_the_list_and_its_counts(connection):
    entry = listed(connection, "p")
    listed(connection, "q")
    worklist.mark(connection, entry.id, entry.evaluation, "nurse")
    patients.erase(connection, "s", "p")
    assert (walk(connection, Filter("all"), "urgent"), total(connection, state="all")) == (["q"], 1)
    assert connection.execute("select count(*) from follow_up").fetchone() == (0,)


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("\t@SUM(A1)", "' @SUM(A1)"),
        ("-2+3", "'-2+3"),
        ("a;=1+1", "a;'=1+1"),
        ('Ca "high", 3 µg', 'Ca "high", 3 µg'),
    ],
)
def test_the_export_holds_no_formula(connection, text, cell):
    listed(connection, text, summary=text)
    exported = b"".join(export_csv(connection, Filter(), Viewer("a", "command"))).decode("utf-8-sig")
    [row] = csv.DictReader(io.StringIO(exported))
    assert (row["patient"], row["summary"]) == (cell, cell)


@pytest.mark.parametrize("text", ["00123", "1E5", "=1+1", "2026-01-02", "<r><t>x</t></r>", "Zoë & <b>"])
def test_every_cell_of_the_excel_file_is_the_text_that_was_stored(connection, text):
    entry = listed(connection, text, summary=text)
    worklist.mark(connection, entry.id, entry.evaluation, "nurse", note=text)
    [row] = excel_rows(b"".join(export_excel(connection, Filter("all"), Viewer("a", "command"))))
    assert [row[name].strip() for name in ("patient", "summary", "note")] == [text] * 3


def test_a_mark_is_made_once_and_replaces_nobodys(connection):
    entry = listed(connection, "p")

    def mark(by, done, seen, note=""):
        return worklist.mark(connection, entry.id, entry.evaluation, by, done, note, seen)

    assert [mark("ana", True, 0, "Rang"), mark("ana", True, 0, "Rang"), mark("ben", True, 0)] == [
        True,
        True,
        False,
    ]
    assert mark("ben", False, 1)
    assert not mark("ana", True, 0, "Rang")  # her old form, sent again
    marks = worklist.marks_of(connection, [entry])[entry.id]
    assert [(it.by, it.followed_up, it.note) for it in marks] == [("ben", False, ""), ("ana", True, "Rang")]


def test_a_patient_ranks_by_their_worst_measure_whichever_rule_leads(connection):
    injury = Concern("kidney-injury", "warning", level=3, worse_by=1)
    for meld, others in ((40, [injury]), (35, []), (20, [injury])):
        concerns = [*others, Concern("high-risk", "warning", level=meld, worse_by=5)]
        listed(connection, f"meld {meld}", severity=50 + int(concerns[0].level), concerns=concerns)
    assert walk(connection, Filter(), "urgent") == ["meld 40", "meld 35", "meld 20"]


@pytest.mark.parametrize("after", ["", "x", "1_2", f"1_{10**30}_1", f"1_1_{10**30}"])
def test_a_made_up_position_is_refused(connection, after):
    with pytest.raises(LabcardsError, match="first page"):
        worklist.page(connection, Filter(), after=after)
