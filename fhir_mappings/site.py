"""A site's own codes and units, from CSV files, FHIR ConceptMaps or expanded ValueSets."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from fhir_mappings.facts import quoted
from fhir_mappings.order_codes import OrderCode
from fhir_mappings.resources import Coding, Concept
from fhir_mappings.shipped import OURS, code_key
from fhir_mappings.terminology import IGNORE, TEXT, Code, Key, Terminology
from models.core.errors import LabcardsError
from models.core.text import plain
from models.core.vocabulary import ANALYTES, OWN_NAME, SHIPPED, Analyte, did_you_mean
from models.tables import column_key, read_rows

UNIT = "unit"  # the system of a row whose code is a unit's local spelling
UCUM = "http://unitsofmeasure.org"
ANALYTE = "analyte"  # the system of a row that defines one, whose code is its label
COLUMNS = ("system", "code", "name", "unit", "note")
_READ = (*COLUMNS[:4], "low", "high", "molar_mass")

_MANGLED = re.compile(r"\d[.,]\d+E\+\d+|\d{1,4}([/.-])\d\d?\1\d{4}|\d{4}-\d\d-\d\d.*|[A-Z][a-z]{2}-\d\d")


class _Row(Struct):
    place: str
    system: str
    code: str
    name: str
    unit: str = ""
    low: str = ""
    high: str = ""
    molar_mass: str = ""

    def error(self, cause: str) -> LabcardsError:
        return LabcardsError(f"{self.place}: {cause}")


def load_terminology(paths: Sequence[Path], order_codes: Mapping[str, OrderCode] = {}) -> Terminology:
    """The shipped tables with these files laid over them. An error names the file, the line and the cause."""
    terminology = Terminology()
    local: dict[Key, list[Code]] = {}
    tables = {path: list(_table(path)) for path in paths if path.suffix.lower() != ".json"}
    for row in (row for rows in tables.values() for row in rows if row.system.lower() == ANALYTE):
        _add_analyte(terminology, row)
    found = [
        row for path in paths for row in (tables[path] if path in tables else _json_rows(path, terminology))
    ]
    # Units first, so that a code may name a local one.
    for row in sorted(found, key=lambda row: row.system.lower() != UNIT):
        if row.system.lower() == UNIT:
            _add_unit(terminology, row)
        elif row.system.lower() != ANALYTE:
            _add_code(terminology, row, local)
    terminology.codes |= local
    coded = {code.name for codes in local.values() for code in codes}
    for row in found:
        if row.system.lower() == ANALYTE and _spelt(row.name) not in coded:
            raise row.error(f"no row gives a code for {_spelt(row.name)}.")
    for order, own in order_codes.items():
        terminology.own_orders.setdefault(code_key(own.system, own.code), set()).add(order)
    return terminology


def _spelt(name: str) -> str:
    return name.lower().replace("-", "_").replace(" ", "_")


def _names(terminology: Terminology) -> set[str]:
    return {*SHIPPED, *terminology.own_analytes, IGNORE}


def _name(row: _Row, terminology: Terminology) -> str:
    if (name := _spelt(row.name)) in (known := _names(terminology)):
        return name
    hint = did_you_mean(name, known) or f" Define an analyte of your own in a row whose system is {ANALYTE}."
    raise row.error(f"{quoted(row.name)} is not an analyte, a finding or an order.{hint}")


def _add_analyte(terminology: Terminology, row: _Row) -> None:
    name = _spelt(row.name)
    if name in (*SHIPPED, IGNORE, "age", "sex", "male", "female") or not re.fullmatch(OWN_NAME, name):
        raise row.error(f"{quoted(row.name)} must be a new name, of letters, digits and underscores.")
    low, high, molar_mass = (_number(row, it) for it in (row.low, row.high, row.molar_mass or "0"))
    if low >= high or molar_mass < 0:
        raise row.error("low must be below high, and molar_mass above 0.")
    analyte = Analyte(name, plain(row.code[:60]), row.unit[:30], low, high, 2, "local")
    if terminology.own_analytes.get(name, (analyte, molar_mass)) != (analyte, molar_mass):
        raise row.error(f"{name} is already defined otherwise.")
    terminology.define(analyte, molar_mass)


def _number(row: _Row, cell: str) -> float:
    if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3}|\.\d00)", cell):
        raise row.error(f"the separator in {quoted(cell)} may mark thousands or decimals.")
    if not re.fullmatch(r"-?\d{1,12}([.,]\d+)?([eE][+-]?\d\d?)?", cell):
        raise row.error(
            f"{quoted(cell)} is not a number. An analyte needs its lowest and highest possible value."
        )
    return float(cell.replace(",", "."))


def _add_code(terminology: Terminology, row: _Row, local: dict[Key, list[Code]]) -> None:
    name = _name(row, terminology)
    key = (TEXT, row.code.casefold()) if row.system.lower() == TEXT else code_key(row.system, row.code)
    if row.unit and (name not in ANALYTES or not terminology.units.named(name, row.unit)):
        raise row.error(f"{quoted(row.unit)} is not a known unit of {name}.")
    if (look_alike := terminology.look_alikes.get(key)) and look_alike["resembles"] == name:
        raise row.error(f"{row.code} is {look_alike['display']}, which must not be read as {name}.")
    code = Code(name, local=True, unit=row.unit)
    codes = local.setdefault(key, [])
    for other in codes:
        # A code may be several findings or orders, but only one measurement.
        names = {name, other.name}
        if other != code and (IGNORE in names or names <= ANALYTES.keys()):
            earlier = f"{other.name} in {other.unit}" if other.unit else other.name
            raise row.error(f"code {quoted(row.code)} is already mapped to {earlier}.")
    if code not in codes:
        codes.append(code)


def _add_unit(terminology: Terminology, row: _Row) -> None:
    units = terminology.units
    analytes = [_name(row, terminology)] if row.name else list(ANALYTES)
    meant = {name: units.named(name, row.unit) for name in analytes if name in ANALYTES}
    if not any(meant.values()):
        raise row.error(f"{quoted(row.unit)} is not a known unit of {row.name or 'any analyte'}.")
    for name, conversion in meant.items():
        if conversion is not None:
            known = units.named(name, row.code)
            if known and not math.isclose(known.factor, conversion.factor):
                raise row.error(f"{quoted(row.code)} already means another unit of {name}.")
            units.add(name, row.code, conversion)


def _table(path: Path) -> Iterator[_Row]:
    for line, cells in read_rows(path, COLUMNS[:3]):
        cells = {column_key(column): cell for column, cell in cells.items()}
        if unknown := [it for it in cells if it not in _READ and not it.startswith("note")]:
            hint = did_you_mean(unknown[0], _READ) or " Begin the header of a remark with note."
            raise LabcardsError(f"{path} has an unknown column, {quoted(unknown[0])}.{hint}")
        row = _Row(f"{path}, line {line}", *(cells.get(column, "").strip() for column in _READ))
        if row.system.lower() != ANALYTE and (row.low or row.high or row.molar_mass):
            raise row.error(f"low, high and molar_mass are only for a row whose system is {ANALYTE}.")
        if not row.system or not row.code:
            raise row.error("a row needs a system and a code.")
        if _MANGLED.fullmatch(row.code):
            raise row.error(
                f"a spreadsheet seems to have turned a code into {row.code}. Format the column as text."
            )
        # Rows from `cds chart --summary` may be pasted in and completed one by one.
        if row.unit if row.system.lower() == UNIT else row.name:
            yield row


class _Target(Struct):
    code: str = ""
    equivalence: str = ""  # R4
    relationship: str = ""  # R5
    dependsOn: list[object] = []


class _Element(Struct):
    code: str
    target: list[_Target] = []


class _MapGroup(Struct):
    source: str
    target: str
    element: list[_Element]


class _ConceptMap(Struct, tag_field="resourceType", tag="ConceptMap"):
    group: list[_MapGroup]


class _Member(Struct):
    """An expansion, or an entry in it."""

    system: str = ""
    code: str = ""
    total: int = 0
    contains: "list[_Member]" = []

    def members(self) -> "list[_Member]":
        return [it for member in self.contains for it in (*[member] * bool(member.code), *member.members())]


class _ValueSet(Struct, tag_field="resourceType", tag="ValueSet"):
    name: str = ""
    expansion: _Member | None = None


# The local code means the target, or a kind of it.
_SAME = {"equivalent", "equal", "wider", "subsumes", "source-is-narrower-than-target"}
_UNRELATED = {"unmatched", "disjoint", "not-related-to"}


def _json_rows(path: Path, terminology: Terminology) -> Iterator[_Row]:
    try:
        read: _ConceptMap | _ValueSet = msgspec.convert(
            json.loads(path.read_bytes()), _ConceptMap | _ValueSet
        )
    except OSError as error:
        raise LabcardsError(f"{path} cannot be read: {error.strerror}.") from None
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise LabcardsError(f"{path} is not a ConceptMap or a ValueSet that can be read: {error}") from None
    return (
        _value_set(path, read, terminology)
        if isinstance(read, _ValueSet)
        else _concept_map(path, read.group, terminology)
    )


def _value_set(path: Path, values: _ValueSet, terminology: Terminology) -> Iterator[_Row]:
    """Each of its codes means what the file, or else the ValueSet, is named for."""
    members = values.expansion.members() if values.expansion else []
    if not members or len(members) < (total := values.expansion.total if values.expansion else 0):
        found = f"only {len(members)} of its {total} codes" if members else "no expansion"
        raise LabcardsError(f"{path} has {found}. Save the whole answer of the ValueSet's $expand.")
    names = (_spelt(it) for it in (path.name.partition(".")[0], values.name))
    if (name := next((it for it in names if it in _names(terminology)), None)) is None:
        raise LabcardsError(f"{path}: name the file for what its codes mean, such as cirrhosis.json.")
    for member in members:
        # A site's row overrules ours, so it must repeat what else the code means.
        known = {code.name for code in terminology.meanings(Concept((Coding(member.system, member.code),)))}
        for each in sorted(known | {name}) if name not in known else ():
            yield _Row(f"{path}, code {quoted(member.code)}", member.system, member.code, each)


def _concept_map(path: Path, groups: list[_MapGroup], terminology: Terminology) -> Iterator[_Row]:
    for g, group in enumerate(groups):
        for e, element in enumerate(group.element):
            for target in element.target:
                row = _Row(f"{path}, group[{g}].element[{e}]", group.source, element.code, "")
                yield from _mapped(row, group.target, target, terminology)


def _mapped(row: _Row, system: str, target: _Target, terminology: Terminology) -> Iterator[_Row]:
    relation = target.equivalence or target.relationship
    if relation in _UNRELATED:
        return
    if system == UCUM:
        # A hospital's whole map may be given: what no model needs is passed over.
        needed = any(terminology.units.named(name, target.code) for name in ANALYTES)
        mapped = [_Row(row.place, UNIT, row.code, "", target.code)] if needed else []
    else:
        codes = terminology.meanings(Concept((Coding(system, target.code),)))
        names = [target.code] if system == OURS else [code.name for code in codes]
        mapped = [_Row(row.place, row.system, row.code, name) for name in names]
    if mapped and (relation not in _SAME or target.dependsOn):
        how = "only under a condition" if target.dependsOn else f"as {quoted(relation)}"
        raise row.error(f"code {quoted(row.code)} is mapped {how}, so it may not mean {target.code}.")
    yield from mapped
