"""The names that charts and models share: analytes, findings and orders, from the tables beside this file."""

import csv
import difflib
from collections.abc import Iterable
from importlib.resources import files

from msgspec import Struct, convert


class Analyte(Struct, frozen=True):
    """Something measured. A chart holds every value of it in `unit`.

    `low` and `high` are assumed limits of what a living patient can have. A value beyond them is
    set aside, and a missing value is scored over all that lies between them.
    """

    name: str
    label: str
    unit: str
    low: float
    high: float
    digits: int
    panel: str  # analytes of one panel are searched for together
    ordered_as: str = ""  # the order that gives it, where that has another name
    own_code: bool = False  # it has no dependable standard code, so ours is searched for too
    second_to: str = ""  # a form offers it after this more usual result
    second_in: str = ""  # "us" or "si", where that holds in only one system of units

    def show(self, value: float) -> str:
        return with_unit(f"{value:.{self.digits}f}", self.unit)


def with_unit(number: str, unit: str) -> str:
    # "136 10³/µL" would read as one number.
    return f"{number} × {unit}" if unit.startswith("10") else f"{number} {unit}".rstrip()


def table_rows(table: str) -> list[dict[str, str]]:
    rows = csv.DictReader(files("models.core").joinpath(table).read_text("utf-8").splitlines())
    return [{column: cell for column, cell in row.items() if cell} for row in rows]


ANALYTES = {
    row["name"]: convert({"unit": ""} | row, Analyte, strict=False) for row in table_rows("analytes.csv")
}
FINDINGS = {row["name"]: row["label"] for row in table_rows("findings.csv")}
# These hold from the day they are recorded until they end. Other findings are signs and events, which pass.
LASTING = frozenset(row["name"] for row in table_rows("findings.csv") if "lasting" in row)
ORDERS = {row["name"]: row["label"] for row in table_rows("orders.csv")}

# For how long an order that is not yet carried out counts as on its way. Each is also a finding.
PENDING_DAYS = {
    row["name"]: float(row["pending_days"]) for row in table_rows("orders.csv") if "pending_days" in row
}
ORDERED = {name: f"ordered_{name}" for name in PENDING_DAYS}
FINDINGS |= {ORDERED[name]: f"Order for {ORDERS[name]}" for name in ORDERED}

LABELS = {name: analyte.label for name, analyte in ANALYTES.items()} | FINDINGS

# A site adds to ANALYTES and ORDERS as its files are read.
SHIPPED = frozenset({*ANALYTES, *FINDINGS, *ORDERS})
UNMAPPED: set[str] = set()  # analytes that a site's model reads, and that no mapping file defines
OWN_NAME = r"[a-z][a-z0-9_]{0,39}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name[:60].lower(), sorted(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def label(name: str) -> str:
    """What a clinician calls an analyte, a finding or a model's derived input."""
    if name.startswith("earlier_"):
        return f"{label(name.removeprefix('earlier_'))}, earlier"
    return LABELS.get(name) or name.replace("_", " ").capitalize()
