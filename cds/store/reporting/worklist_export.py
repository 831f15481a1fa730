"""The worklist as a file. Each piece is in the audit before it is given."""

import csv
import io
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from tempfile import TemporaryDirectory

from cds.store.database import Connection
from cds.store.record.audit import Viewer, record_access
from cds.store.reporting import worklist
from cds.store.reporting.worklist import Filter, Order
from fhir_mappings.contacts import Contact
from models.core.errors import LabcardsError
from models.core.text import csv_cell, plain

MOST_EXCEL_ROWS = 50_000
_PAGE = 1000
_FIELDS = (
    *("server", "patient", "model", "level", "result", "summary", "unchecked", "assessed_at", "listed_at"),
    *("followed_up_by", "followed_up_at", "version", "evaluation", "held"),
    *Contact.__struct_fields__,
)
_HEADER = (*_FIELDS, "note")
_WIDTHS = dict.fromkeys(("level", "result", "unchecked"), 12) | {"summary": 80}


def _pages(connection: Connection, wanted: Filter, viewer: Viewer, order: Order) -> Iterator[list[list[str]]]:
    after = None
    while True:
        found = worklist.page(connection, wanted, order, after, _PAGE)
        record_access(connection, viewer, "export", [it.evaluation for it in found.entries])
        marks = worklist.marks_of(connection, [it for it in found.entries if it.followed_up_at])
        notes = {entry: some[0].note for entry, some in marks.items() if some}
        yield [
            [*(_text(getattr(it, name)) for name in _FIELDS), notes.get(it.id, "")] for it in found.entries
        ]
        if (after := found.after) is None:
            return


def _text(value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="seconds")
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value or "")


def export_csv(
    connection: Connection, wanted: Filter, viewer: Viewer, order: Order = "urgent"
) -> Iterator[bytes]:
    """In UTF-8, with the byte order mark that tells Excel so."""
    yield "\ufeff".encode() + _lines([_HEADER])
    yield from map(_lines, _pages(connection, wanted, viewer, order))


def _lines(rows: Sequence[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(csv_cell, row) for row in rows)
    return text.getvalue().encode()


def export_excel(
    connection: Connection, wanted: Filter, viewer: Viewer, order: Order = "urgent"
) -> Iterator[bytes]:
    """Every cell is text, so the id 00123 keeps its zeros and nothing is a formula.

    The file comes last. An empty piece for each page before it lets a caller bound each wait.
    """
    from xlsxwriter import Workbook  # type: ignore[import-untyped]

    if sum(it.entries for it in worklist.counts(connection, wanted)) > MOST_EXCEL_ROWS:
        raise LabcardsError(
            f"An Excel file takes {MOST_EXCEL_ROWS:,} entries. Narrow the filter, or export CSV."
        )
    file, row = io.BytesIO(), 0
    with TemporaryDirectory() as folder, Workbook(file, {"constant_memory": True, "tmpdir": folder}) as book:
        sheet, text = book.add_worksheet("Worklist"), book.add_format({"num_format": "@"})
        for column, name in enumerate(_HEADER):
            sheet.set_column(column, column, _WIDTHS.get(name, 25), text)
        sheet.write_row(0, 0, _HEADER, book.add_format({"bold": True}))
        sheet.freeze_panes(1, 0)
        for rows in _pages(connection, wanted, viewer, order):
            for cells in rows:
                row += 1
                for column, cell in enumerate(map(plain, cells)):
                    if cell:  # XlsxWriter would take <r>...</r> for its own markup
                        sheet.write_string(row, column, cell + " " * cell.endswith("</r>"), text)
            yield b""
        sheet.autofilter(0, 0, row, len(_HEADER) - 1)
    yield file.getvalue()
