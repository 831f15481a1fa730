from itertools import pairwise

import pytest

from fhir_mappings.shipped import code_key, rows
from models.core.units import CHEMISTRY, UNITS
from models.core.vocabulary import ANALYTES, FINDINGS, ORDERED, ORDERS, SHIPPED
from tests.fhir_mappings.records import READER

CODED = [
    row
    for table in ("analyte_codes", "finding_codes", "order_codes", "look_alikes", "answers", "specimens")
    for row in rows(table)
]


def luhn(digits):
    doubled = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return sum(sum(divmod(value, 10)) for value in doubled) % 10 == 0


def test_every_loinc_code_has_its_check_digit_and_one_name():
    names = {}
    for row in CODED:
        if row["system"] == "loinc":
            assert luhn(row["code"].removeprefix("LA").replace("-", "")) or row["code"].startswith("LA"), row
            assert row["display"] and names.setdefault(row["code"], row["display"]) == row["display"], row


@pytest.mark.parametrize(
    ("table", "known"),
    [
        ("analyte_codes", ANALYTES),
        ("unitless", ANALYTES),
        ("finding_codes", FINDINGS),
        ("findings", FINDINGS),
        ("order_codes", ORDERS),
        ("orders", ORDERS),
        ("drugs", ORDERS),
    ],
)
def test_tables_use_the_models_names(table, known):
    for row in rows(table):
        assert None not in row and None not in row.values(), row
        assert set(row["name"].split()) <= known.keys(), row


def test_every_analyte_has_a_specimen():
    assert CHEMISTRY.keys() == ANALYTES.keys()


def test_every_finding_and_order_has_a_row():
    assert {row["name"] for row in rows("findings")} == FINDINGS.keys() - ORDERED.values()
    assert {row["name"] for row in rows("orders") + rows("drugs")} == ORDERS.keys() & SHIPPED


def test_no_look_alike_is_mapped():
    codes = READER.terminology.codes
    mapped = {it.name for key in READER.terminology.look_alikes for it in codes.get(key, ())}
    # What only looks like one thing may be another: an order for urine calcium, or a cancer elsewhere.
    assert mapped == {"urine_calcium", "cancer"}
    keys = [code_key(row["system"], row["code"]) for row in rows("analyte_codes")]
    assert len(keys) == len(set(keys))


def test_a_bare_number_never_fits_two_units():
    spans = sorted((row["name"], float(row["from"]), float(row["to"])) for row in rows("unitless"))
    assert all(first[2] < second[1] for first, second in pairwise(spans) if first[0] == second[0])


def test_unit_factors_agree_with_ucum():
    from ucumvert import PintUcumRegistry

    registry = PintUcumRegistry()
    # Units of one kind only: UCUM knows no molar mass or valence.
    bases = {}
    for unit in UNITS:
        if unit.ucum not in ("", "1", "Cel", "[degF]"):
            base = bases.setdefault(unit.kind, unit)
            ratio = (registry.from_ucum(unit.ucum) / registry.from_ucum(base.ucum)).to("dimensionless")
            assert float(ratio.magnitude) == pytest.approx(unit.scale / base.scale), unit.label
