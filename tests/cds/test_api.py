import codecs
import gzip
import json
import subprocess
import sys
from datetime import UTC, date, datetime

import pytest

import cds
from tests.cds.fhir_files import (
    DAY,
    WARD_MELD,
    bundle,
    cirrhotic,
    meld,
    ndjson,
    patient,
    result,
    saved,
    sodium,
    ward,
)

LINES = ndjson(ward())
PRETTY = json.dumps(bundle(ward()), indent=2).encode()


def request(**prefetch):
    return {
        "hook": "patient-view",
        "hookInstance": "1",
        "context": {"patientId": "well"},
        "prefetch": prefetch,
    }


def results(assessments):
    return {it.patient: it.result or it.status for it in assessments if it.model == "cirrhosis"}


SHAPES = {
    "ndjson": LINES,
    "no final newline": LINES[:-1],
    "windows": codecs.BOM_UTF8 + b"\r\n" + LINES.replace(b"\n", b"\r\n\r\n"),
    "joined by cat": codecs.BOM_UTF8
    + ndjson(ward()[:3])[:-1]
    + ndjson(ward()[3:6])
    + codecs.BOM_UTF8
    + ndjson(ward()[6:]),
    "gzip": gzip.compress(LINES),
    "bundle": json.dumps(bundle(ward())).encode(),
    "pretty bundle": codecs.BOM_UTF8 + PRETTY.replace(b"\n", b"\r\n"),
    "gzip bundle": gzip.compress(PRETTY),
    "bundles as lines": ndjson([bundle(ward()[:5]), bundle([bundle(ward()[5:])])]),
    "array": json.dumps(ward(), indent=1).encode(),
    "array, one a line": b"[\n" + b",\n".join(LINES.splitlines()) + b"\n]",
    "through jq": "\n".join(json.dumps(resource, indent=2) for resource in ward()).encode(),
    "hook request": json.dumps(request(all=bundle(ward()), none=None), indent=2).encode(),
}


@pytest.mark.parametrize("name", ["a.json", "A.NDJSON"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_file_gives_the_same_scores(tmp_path, shape, name):
    saved(tmp_path, SHAPES[shape], name)
    assert meld(cds.score(tmp_path, DAY)) == WARD_MELD


@pytest.mark.parametrize("block_bytes", [1, 700, 2**20])
def test_results_as_dicts_are_all_read_however_they_are_batched(monkeypatch, block_bytes):
    monkeypatch.setattr("cds.api.BLOCK_BYTES", block_bytes)
    assert meld(cds.score(ward(), DAY)) == meld(cds.score(ward()[::-1], DAY)) == WARD_MELD


def test_a_patient_may_be_spread_over_files_and_dicts(tmp_path):
    *in_files, last, very_last = ward()
    for number, resource in enumerate(in_files):
        saved(tmp_path, json.dumps(resource, indent=2).encode(), f"{number % 3}/{number}.json")
    saved(tmp_path, b'{"transactionTime": "2026-06-30T00:00:00Z", "output": []}', "manifest.json")
    assert meld(cds.score([last, str(tmp_path), bundle([very_last])], DAY)) == WARD_MELD


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "x.json: it is empty"),
        (b"[]", "nothing to read"),
        (b"name,value\nSmith,3\n", "x.json: it is not JSON"),
        (b"<Bundle/>", "x.json: it is XML"),
        (LINES.decode().encode("utf-16"), "x.json: it is UTF-16"),
        (b"\x1f\x8bSmith and others", "x.json: the gzip data is damaged"),
        (b'{"name": "Smith"}', "line 1: it is not a FHIR resource"),
        (b'["Smith"]', "line 1: it is not a list of FHIR resources"),
        (b'{\n"resourceType": "Patient",\n"id": Smith\n}', "line 3: JSON is malformed"),
        (b'{\n"resourceType": "Patient",\n"id": "Smith\n', "line 3: JSON is"),
        (b'{"resourceType": "Patient", "a":' + b"[" * 100_000, "line 1: JSON is nested too deeply"),
        (b"Smith's export\n" + LINES, "line 1: JSON is malformed"),
        (LINES + b'{"resourceType": "Patient", "id": "Smith', "line 15: JSON is cut short"),
        (
            b'{"resourceType": "Bundle", "entry": [{"resource": "Smith"}]}',
            "line 1: it holds something that is not",
        ),
        (
            b'{"resourceType": "OperationOutcome", "issue": [{"severity": "error"}]}',
            "an error from the server",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_raises_with_its_place_and_cause_and_none_of_its_text(tmp_path, data, message):
    with pytest.raises(cds.LabcardsError, match=message) as raised:
        cds.read_charts(saved(tmp_path, data, "x.json"))
    assert "Smith" not in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": "absent.json"}, "absent.json: no such file"),
        ({"source": 3}, "not int"),
        ({"source": []}, "nothing to read"),
        ({"source": {"resourceType": "Patient", "id": object()}}, "item 1: it cannot be written as JSON"),
        ({"source": ward(), "as_of": "01/02/2026"}, "must be like 2026-06-30"),
        ({"source": ward(), "as_of": float("nan")}, "must be a date"),
        ({"source": ward(), "as_of": {"ill": None}}, "has no as-of date"),
        ({"source": ward(), "models": "liver"}, "There is no model 'liver'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(cds.LabcardsError, match=message):
        cds.score(**arguments)


BROKEN = json.dumps(sodium("well", 120)).encode()


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        (BROKEN[:-20], "insufficient-data"),
        (BROKEN.replace(b"Patient/", b"Patient\\/")[:-20], "insufficient-data"),
        (BROKEN.replace(b"Patient/", b"urn:uuid:")[:-20], "insufficient-data"),
        (BROKEN.replace(b"Observation", b"OBSERVATION"), "insufficient-data"),
        (json.dumps(bundle([patient("well"), "words"])).encode(), "insufficient-data"),
        (BROKEN.replace(b"resourceType", b"type"), "insufficient-data"),
        (json.dumps(request(labs={"resourceType": "OperationOutcome"})).encode(), "insufficient-data"),
        (
            json.dumps(request(labs=bundle([]) | {"link": [{"relation": "next"}]})).encode(),
            "insufficient-data",
        ),
        (BROKEN.replace(b"Observation", b"Claim")[:-20], "low"),
        (BROKEN[: BROKEN.index(b"Patient/well") + 12], "insufficient-data"),  # it may be anyone's
    ],
    ids=[
        "cut",
        "escaped",
        "urn",
        "misspelt",
        "bad entry",
        "untyped",
        "failed prefetch",
        "paged prefetch",
        "claim",
        "cut in the id",
    ],
)
def test_a_bad_line_never_leaves_its_patient_looking_low_risk(tmp_path, line, outcome):
    problems = []
    assessments = cds.score(saved(tmp_path, LINES + line + b"\n"), DAY, problems=problems)
    assert [problem.line for problem in problems] == [15]
    assert results(assessments) == {"ill": "high", "well": outcome}


def test_a_file_of_rubbish_lists_some_lines_and_counts_all(tmp_path):
    problems = []
    assert meld(cds.score(saved(tmp_path, LINES + b"x\n" * 1000), DAY, problems=problems)) == WARD_MELD
    assert len(problems) == 101
    assert str(problems[-1]).endswith("export.ndjson: 900 more lines could not be read")


def test_results_with_no_patient_are_counted_and_set_aside_in_that_patients_bundle():
    orphan = result("well", "1975-2", 9, "mg/dL", f"{DAY}T09:00:00Z", subject=None)
    with pytest.warns(UserWarning, match="2 results name no patient"):
        loose = cds.score([*cirrhotic("well"), orphan, sodium("g", subject={"reference": "Group/1"})], DAY)
    with pytest.warns(UserWarning, match="no patient"):
        bundled = cds.score(bundle([*cirrhotic("well"), orphan]), DAY)
    assert results(loose) == {"well": "low"}
    assert results(bundled) == {"well": "insufficient-data"}


def sodiums(resources, as_of):
    charts = cds.read_charts(resources, as_of)
    return {chart.patient: [it.value for it in chart.results.get("sodium", [])] for chart in charts}


@pytest.mark.parametrize("as_of", [DAY, date(2026, 6, 30)])
def test_a_date_is_that_whole_day_wherever_the_result_was_taken(as_of):
    times = ["2026-06-30T23:30:00-08:00", "2026-07-01T00:30:00+10:00", "2026-07-01", "2026-06-30"]
    resources = [sodium("p", 130 + number, time) for number, time in enumerate(times)]
    assert sodiums(resources, as_of) == {"p": [133, 130]}


def test_other_moments():
    resources = [
        sodium("a", 131, "2020-01-01T08:00:00Z"),
        sodium("a", 132, "2020-01-01T10:00:00Z"),
        sodium("b", 133, "2999-01-01T08:00:00Z"),
    ]
    nine = datetime(2020, 1, 1, 9, tzinfo=UTC)
    assert sodiums(resources, None) == {"a": [131, 132], "b": []}
    assert sodiums(resources, "2020-01-01T10:00+01:00") == {"a": [131], "b": []}
    assert sodiums(resources, {"a": nine, "absent": DAY}) == {"a": [131]}
    assert sodiums(resources, {"a": nine.timestamp(), "b": "latest"}) == {"a": [131], "b": [133]}
    years = [datetime.fromtimestamp(it.as_of, UTC).year for it in cds.read_charts(resources, "latest")]
    assert years == [2020, 2999]


def test_advice_speaks_of_high_risk_and_of_what_could_not_be_checked():
    unreadable = result("well", "1975-2", 9, "furlongs", f"{DAY}T09:00:00Z")
    ill, well, other = cds.score([*ward(), unreadable, patient("x")], DAY, models="cirrhosis")
    assert "high risk" in cds.advise(ill).summary
    assert well.unchecked == ["bilirubin_total"]
    assert cds.advise(well) is not None
    assert cds.advise(other) is None


def test_settings_apply(tmp_path, monkeypatch):
    saved(tmp_path, b"system,code,name\nurn:lab,NA,sodium\n", "site.csv")
    saved(tmp_path, b'mappings = ["site.csv"]\n[modes]\nkawasaki = "off"\n', "cds.toml")
    monkeypatch.chdir(tmp_path)
    local = sodium("p", code={"coding": [{"system": "urn:lab", "code": "NA"}]})
    assert sodiums(local, DAY) == {"p": [140]}
    assert "kawasaki" not in {it.model for it in cds.score(local, DAY)}


def test_importing_cds_loads_nothing_else():
    code = "import cds, sys; print([m for m in ('cds.api', 'msgspec', 'numpy') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
