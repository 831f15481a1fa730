import json

import pytest

from fhir_mappings.coverage import Coverage
from fhir_mappings.reader import Reader
from fhir_mappings.searches import searches
from fhir_mappings.site import load_terminology
from models.core.errors import LabcardsError
from models.core.model import Input
from tests.fhir_mappings.records import (
    CALCIUM,
    LOINC,
    OURS,
    READER,
    chart,
    concept,
    condition,
    decoded,
    observation,
    reasons,
    resource,
    values,
)

LAB = "urn:lab"
HEADER = "system,code,name,unit\n"


@pytest.fixture
def site(tmp_path):
    def load(text, name="site.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return Reader(load_terminology([tmp_path / name]))

    return load


def test_local_codes_and_units(site):
    reader = site(
        HEADER
        + "urn:lab,CA,calcium_total,mmol/L\nunit,mgperdl,,mg/dL\nurn:lab,CIRR,Cirrhosis,\n"
        + "text,Serum Na,sodium,\nloinc,1751-7,ignore,\nurn:lab,BONE,alp,\nurn:lab,LATER,,\n"
    )
    made = chart(
        observation("CA", 2.5, "", system=LAB),
        observation("2160-0", 1.1, "mgperdl"),
        observation(code={"text": "serum na"}, value=140, unit="mmol/L"),
        observation("1751-7", 4, "g/dL"),
        condition("CIRR", LAB),
        reader=reader,
    )
    assert values(made) == {"calcium_total": [pytest.approx(10.0195)], "creatinine": [1.1], "sodium": [140]}
    assert made.has("cirrhosis")
    assert {
        it.order for it in reader.drafts(decoded(resource("ServiceRequest", code=concept("BONE", LAB))))
    } == {"alp"}
    assert reasons(chart(observation("2160-0", 1.1, "mgperdl"))) == [("creatinine", "unknown-unit")]


def test_a_file_as_a_spreadsheet_saves_it(site):
    reader = site("\ufeffOur codes;;\r\n\r\nSystem;Code;Name\r\nurn:lab; 007 ;Calcium total\r\n;;\r\n")
    assert values(chart(observation("007", system=LAB), reader=reader)) == {"calcium_total": [9.5]}


def test_site_codes_are_searched_for(site):
    terminology = site(HEADER + 'urn:lab,"CA,S",calcium_total,\n').terminology
    _, local, components = searches([Input("calcium_total", 30)], terminology)
    assert local.parameters["code"] == r"urn:lab|CA\,S"
    assert components.parameters["component-code"].endswith(r",urn:lab|CA\,S")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("urn:lab,X,calcuim_total,", "Did you mean calcium_total"),
        ("urn:lab,X,sodium,fL", "not a known unit of sodium"),
        ("urn:lab,CA,sodium,", "already mapped to calcium_total"),
        (",X,sodium,", "needs a system"),
        ("snomed,1.02243E+15,sodium,", "spreadsheet"),
        ("loinc,2161-8,creatinine,", "in Urine, which must not be read as creatinine"),
        ("unit,mg/dL,,mmol/L", "already means another unit"),
        ("unit,x,,furlongs", "not a known unit of any analyte"),
    ],
)
def test_a_bad_row_is_named(site, row, cause):
    with pytest.raises(LabcardsError, match=rf"site.csv, line 3: .*{cause}"):
        site(f"{HEADER}urn:lab,CA,calcium_total,\n{row}\n")


def concept_map(*groups):
    made = [
        {
            "source": LAB,
            "target": system,
            "element": [{"code": ours, "target": [{"code": code, "equivalence": how}]}],
        }
        for ours, system, code, how in groups
    ]
    return json.dumps({"resourceType": "ConceptMap", "group": made})


def test_a_concept_map(site):
    text = concept_map(
        ("CA", LOINC, CALCIUM, "equivalent"),
        ("K", LOINC, "2823-3", "inexact"),
        ("UCA", LOINC, CALCIUM, "disjoint"),
        ("RED", OURS, "red-colour-signs", "equal"),
        ("mgperdl", "http://unitsofmeasure.org", "mg/dL", "equal"),
    )
    made = chart(
        observation("CA", 9.5, "mgperdl", system=LAB),
        observation("UCA", 20, system=LAB),
        observation("RED", None, system=LAB, valueBoolean=True),
        reader=site(text, "map.json"),
    )
    assert (values(made), list(made.findings)) == ({"calcium_total": [9.5]}, ["red_colour_signs"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (concept_map(("CA", LOINC, CALCIUM, "narrower")), r"group\[0\].element\[0\].*narrower"),
        ('{\n"resourceType": }', "line 2"),
        ('{"resourceType": "ValueSet"}', "ValueSet"),
    ],
)
def test_a_bad_concept_map(site, text, cause):
    with pytest.raises(LabcardsError, match=rf"map.json.*{cause}"):
        site(text, "map.json")


def test_a_missing_file(tmp_path):
    with pytest.raises(LabcardsError, match="cannot be read"):
        load_terminology([tmp_path / "none.json"])


SENT = [
    observation("2000-8", 2.5, "mmol/L"),
    observation(unit="mgperdl"),
    observation(status="entered-in-error"),
    observation("2161-8"),
    observation("2823-3", 4, "mmol/L"),
    observation("CA", system=LAB),
    observation("CA", system=LAB),
    observation("=1+1", system=LAB),
]


def test_explanations():
    told = [item for sent in decoded(*SENT[:5]) for item in READER.explain(sent)]
    assert [item.outcome for item in told] == ["read", "set-aside", "set-aside", "look-alike", "unmapped"]
    assert (told[0].raw_value, told[0].raw_unit, told[0].detail) == ("2.5", "mmol/L", "10.0195 mg/dL")


def test_the_summary_can_be_pasted_into_a_site_file(site):
    coverage = Coverage()
    for sent in decoded(*SENT):
        coverage.add(READER.explain(sent))
    assert (coverage.share, coverage.set_aside) == (0.5, {"unknown-unit": 1, "withdrawn": 1})
    text = coverage.site_csv()
    assert [line.split(",")[1] for line in text.splitlines()] == ["code", "mgperdl", "CA", "'=1+1", "2823-3"]
    reader = site(text.replace("CA,,", "CA,calcium_total,"))
    assert values(chart(SENT[5], reader=reader)) == {"calcium_total": [9.5]}


def test_a_reader_counts_what_it_could_not_map():
    reader = Reader(READER.terminology)
    chart(*SENT[:7], observation("\0", system=LAB), reader=reader)
    met = reader.take_unmapped()
    assert met.codes == {(LAB, "CA"): 2, (LOINC, "2823-3"): 1}
    assert met.units == {("calcium_total", "mgperdl"): 1}
    assert not reader.take_unmapped().codes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "system,code,name,units\nurn:lab,CA,calcium_total,mmol/L\n",
            'unknown column, "units". Did you mean unit',
        ),
        ("system,code,name,unit,low,high\nanalyte,Na,sodium,mmol/L,1,2\n", "must be a new name"),
        ("system,code,name,unit\nanalyte,LDH,ldh,U/L\n", "lowest and highest possible value"),
        ('system,code,name,unit,low,high\nanalyte,LDH,ldh,U/L,1,"30,000"\n', "thousands or decimals"),
        ("system,code,name,unit,low,high\nurn:lab,CA,calcium_total,,8,10\n", "only for a row whose system"),
    ],
)
def test_an_unknown_column_or_a_bad_analyte_is_named(site, text, message):
    with pytest.raises(LabcardsError, match=message):
        site(text)
