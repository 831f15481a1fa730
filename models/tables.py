"""The one reader of tables as people save them: CSV in any common dialect, gzip, Excel and Parquet.

Title rows, empty rows and repeated headers are skipped. Only `read_sheet` and Parquet load a
data-frame library, so the service may call `read_rows` as it starts.
"""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import charset_normalizer

from models.core.errors import LabcardsError
from models.fit_extra import require_fit_extra

if TYPE_CHECKING:
    import polars as pl

MAX_BYTES = 1 << 30  # after decompression
_HEADER_WITHIN = 100  # rows
_PARQUET = b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNIT = re.compile(r"(.+?)(?:(?:\s+\(|\s*\uff08)(.*)[)\uff09]|\s*\[(.*)\])")

Row = tuple[int, list[str]]  # a line number and its cells


class Sheet(NamedTuple):
    """A table's cells. They are text, with "" where empty, unless the file gave them a type."""

    cells: "pl.DataFrame"
    lines: "pl.Series"
    decimal_point: bool = True  # whether its format makes 1.234 a decimal, unless its cells say otherwise


class _Header(NamedTuple):
    found: int  # how many of the required columns it has
    alike: int  # how many of the first rows are as long
    width: int
    row: Row


def split_unit(header: str) -> tuple[str, str | None]:
    """The name and unit of a header such as "Albumin (g/L)" or "Albumin [g/L]"."""
    match = _UNIT.fullmatch(header)
    return (match[1], (match[2] or match[3] or "").strip()) if match else (header, None)


def column_key(name: str) -> str:
    """What two spellings of one column's name have in common."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def read_rows(path: str | Path, required: Sequence[str] = ()) -> list[tuple[int, dict[str, str]]]:
    """Each row of a small table, with its line number. Headers are lower-cased; cells are stripped."""
    data = _load(path)
    if data.startswith(_PARQUET):
        sheet = _parquet(path, data, required)
        names, lines = sheet.cells.columns, sheet.lines
        cells = (["" if cell is None else str(cell) for cell in row] for row in sheet.cells.iter_rows())
        rows: Iterable[Row] = zip(lines, cells, strict=True)
    else:
        names, rows, _ = _grid(path, data, required, _as_text)
    spelling = {column_key(name): name for name in required}
    keys = [spelling.get(column_key(split_unit(name)[0]), name).lower() for name in names]
    return [
        (line, {key: cell.strip() for key, cell in zip(keys, row, strict=True) if key}) for line, row in rows
    ]


def read_sheet(path: str | Path, required: Sequence[str] = ()) -> Sheet:
    """A table of any size, by column."""
    import polars as pl

    data = _load(path)
    if data.startswith(_PARQUET):
        return _parquet(path, data, required)
    names, rows, delimiter = _grid(path, data, required, _unmistakable)
    del data
    lines: list[int] = []
    parts = [pl.DataFrame(schema={name: pl.String for name in names if name})]
    while batch := list(islice(rows, 5_000)):
        lines += [line for line, _ in batch]
        columns = zip(names, zip(*(row for _, row in batch), strict=True), strict=True)
        part = pl.DataFrame([pl.Series(name, cells, pl.String) for name, cells in columns if name])
        parts.append(part.select(pl.all().str.strip_chars()))
    return Sheet(pl.concat(parts, rechunk=False), pl.Series(lines, dtype=pl.Int64), delimiter == ",")


def _load(path: str | Path) -> bytes:
    try:
        with Path(path).open("rb") as file:
            data = (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(
                MAX_BYTES + 1
            )
    except (OSError, EOFError, zlib.error) as error:
        raise LabcardsError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    if len(data) > MAX_BYTES:
        raise LabcardsError(f"{path} is over the limit of 1 GB. Save it as Parquet, or with fewer columns.")
    return data


def _parquet(path: str | Path, data: bytes, required: Sequence[str]) -> Sheet:
    require_fit_extra(f"{path} is Parquet. Save it as CSV, since reading Parquet", "polars")
    import polars as pl

    try:
        cells = pl.read_parquet(data)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise LabcardsError(f"{path} is not valid Parquet: {error}") from None
    _check_names(path, cells.columns, required)
    return Sheet(cells, pl.int_range(1, cells.height + 1, eager=True))


def _grid(
    path: str | Path, data: bytes, required: Sequence[str], as_text: Callable[[object], str]
) -> tuple[list[str], Iterator[Row], str]:
    """The header, the rows below it, and the delimiter."""
    if data.startswith(_WORKBOOKS):
        sheets = _workbook(path, data, as_text)
        headers = {name: _header(rows[:_HEADER_WITHIN], required) for name, rows in sheets.items()}
        if len(fitting := [name for name in sheets if required and headers[name].found == len(required)]) > 1:
            raise LabcardsError(f"{path} has such a table on sheets {' and '.join(fitting)}. Keep only one.")
        chosen = max(headers, key=lambda name: (headers[name].found, headers[name].width))
        header, rows, delimiter = headers[chosen], iter(sheets[chosen]), ""
    else:
        text = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
        if (decoded := text.best()) is None or "\0" in str(decoded):
            raise LabcardsError(f"{path} is not CSV, Excel or Parquet. Save it as CSV in UTF-8.")
        data = str(decoded).encode()
        headers = {
            mark: _header(list(islice(_csv(path, data, mark, strict=False), _HEADER_WITHIN)), required)
            for mark in (",;\t| " if required else ",;\t|")
        }
        delimiter = max(headers, key=lambda mark: headers[mark][:3])
        header, rows = headers[delimiter], _csv(path, data, delimiter, strict=True)
    names = [" ".join(cell.split()) for cell in header.row[1][: header.width]]
    _check_names(path, names, required)
    return names, _body(path, rows, header), delimiter


def _csv(path: str | Path, data: bytes, delimiter: str, strict: bool) -> Iterator[Row]:
    # The sentinel comes out as a row of its own unless a quotation mark was left open.
    lines = chain(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), ["\0"])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells and cells[-1].endswith("\0"):
                if cells != ["\0"]:
                    raise csv.Error
            elif "".join(cells).strip("\x1a \t\xa0"):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        if strict:
            raise LabcardsError(f"{path}, line {line}: a quotation mark is never closed.") from None


def _as_text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _unmistakable(cell: object) -> str:
    """A true number gains a zero, as 1.2340, where text of 1.234 might mean thousands."""
    text = _as_text(cell)
    return f"{text}0" if isinstance(cell, float) and text[-4:-3] == "." and "e" not in text else text


def _workbook(path: str | Path, data: bytes, as_text: Callable[[object], str]) -> dict[str, list[Row]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        grids = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except CalamineError:
        raise LabcardsError(f"{path} is not a workbook that can be opened. Save it as CSV.") from None
    numbered = {name: enumerate(([*map(as_text, row)] for row in grid), 1) for name, grid in grids.items()}
    return {name: [row for row in rows if "".join(row[1]).strip()] for name, rows in numbered.items()}


def _absent(names: Sequence[str], required: Sequence[str]) -> list[str]:
    keys = {column_key(form) for name in names for form in (name, split_unit(name.strip())[0])}
    return [name for name in required if column_key(name) not in keys]


def _header(rows: list[Row], required: Sequence[str]) -> _Header:
    """The row with most of the required names; failing that, the first that is not a title."""
    lengths = Counter(len(cells) for _, cells in rows)
    candidates = [_Header(0, 0, 0, (0, []))]
    for line, cells in rows:
        width = max((index for index, cell in enumerate(cells, 1) if cell.strip()), default=0)
        found = len(required) - len(_absent(cells, required))
        candidates.append(_Header(found, lengths[len(cells)] * (width > 1), width, (line, cells)))
    widest = max(candidate.width for candidate in candidates)
    return max(candidates, key=lambda header: (header.found, header.width > widest / 2))


def _check_names(path: str | Path, names: Sequence[str], required: Sequence[str]) -> None:
    if not names:
        raise LabcardsError(f"{path} is empty.")
    if absent := _absent(names, required):
        raise LabcardsError(
            f"{path} has no column {' or '.join(absent)}. Its header reads: {', '.join(names)[:400]}."
        )
    counts = Counter(column_key(name) for name in names if name)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise LabcardsError(f"{path} has two columns named {twice[0]}. Rename or remove one.")


def _body(path: str | Path, rows: Iterator[Row], header: _Header) -> Iterator[Row]:
    (start, names), width = header.row, header.width
    for line, cells in rows:
        if line <= start or cells == names:
            continue
        if len(cells) != width:
            if "".join(cells[width:]).strip():
                raise LabcardsError(
                    f"{path}, line {line}: {len(cells)} cells under {width} headers. "
                    "Name every column, and quote any cell that holds the separator."
                )
            cells = cells[:width] + [""] * (width - len(cells))
        yield line, cells
