"""However the work is split, the output is the same."""

import gzip
import json
import random
import subprocess
import sys
from itertools import product

import msgspec
import pytest

import cds
from cds.files import blocks, facts, pipeline, spool
from cds.files.site import site_models
from cds.scoring.evaluate import evaluate_all
from harness.export import AS_OF, write_export
from tests.cds.fhir_files import DAY, WARD_MELD, meld, ndjson, run_cds, saved, ward
from tests.fhir_mappings.records import observation
from tests.support.shared import SHARED, needs_shared


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    assert write_export(folder, 3720, shuffled=False) == 30
    return folder


@pytest.mark.parametrize(
    "command", [["score"], ["score", "--json"], ["chart"], ["chart", "--summary"]], ids=" ".join
)
def test_order_spilling_and_processes_change_nothing(export, tmp_path, monkeypatch, capsys, command):
    command = command if "--summary" in command else [*command, "--as-of", AS_OF]
    expected = run_cds(capsys, *command, export)
    assert expected[0] == 0
    assert len(expected[1].splitlines()) > 30

    lines = [
        line for path in sorted(export.iterdir()) for line in path.read_bytes().splitlines(keepends=True)
    ]
    random.Random(0).shuffle(lines)
    shuffled = saved(tmp_path, b"".join(lines))
    assert run_cds(capsys, *command, shuffled) == expected

    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100_000)
    monkeypatch.setattr(pipeline, "_TASK_BYTES", 1)
    monkeypatch.setattr(facts, "PARTITION_BYTES", 300_000)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 20_000)
    compressed = saved(tmp_path, gzip.compress(shuffled.read_bytes(), 1), "export.gz")
    for path, processes in product((shuffled, compressed), (1, 2)):
        assert run_cds(capsys, *command, path, "--processes", processes) == expected


@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.parametrize("ending", [b"", b"\n"])
def test_bad_lines_keep_their_numbers_in_a_file_that_is_shared_out(tmp_path, monkeypatch, processes, ending):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 700)
    monkeypatch.setattr(pipeline, "_TASK_BYTES", 1)
    lines = ndjson(ward() * 10).splitlines()
    for number in (2, 70, 71, 140):
        lines[number - 1] = b'{"subject": {"reference": "Patient/well"'
    problems = []
    path = saved(tmp_path, b"\n".join(lines) + ending)
    ill, well = cds.read_charts(path, DAY, problems=problems, processes=processes)
    assert [problem.line for problem in problems] == [2, 70, 71, 140]
    assert {item.source for item in well.set_aside} == {f"export.ndjson, line {it.line}" for it in problems}
    assert (len(ill.results), ill.set_aside) == (5, [])


def test_spilled_data_has_no_name_and_a_full_disk_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    charts = cds.read_charts(ward(), DAY)
    assert next(charts).patient == "ill"
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(cds.LabcardsError, match="Set TMPDIR"):
        cds.score(ward(), DAY)


@pytest.mark.parametrize("threads", [0, 1])
def test_processes_do_not_run_an_unguarded_script_again(tmp_path, threads):
    script = f"""
import threading, cds
for _ in range({threads}):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print("started", flush=True)
scored = cds.score("export.ndjson", "{DAY}", models="cirrhosis", processes=2)
print({{it.patient: int(it.scores["meld"]) for it in scored}})
"""
    saved(tmp_path, ndjson(ward()))
    command = [sys.executable, saved(tmp_path, script.encode(), "script.py")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=True)
    assert (done.stdout, done.stderr) == (f"started\n{WARD_MELD}\n", "")


def test_a_closed_pipe_ends_quietly(export):
    command = [sys.executable, "-m", "cds", "chart", export]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"Patient sim-0\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_chart_that_breaks_a_model_spoils_no_other(monkeypatch):
    from models.cirrhosis import MODEL

    sound = MODEL.score
    monkeypatch.setattr(
        MODEL, "score", lambda self, charts: 1 / 0 if charts[-1].patient == "well" else sound(self, charts)
    )
    assert meld(cds.score(ward(), DAY)) == {"ill": 30, "well": None}


@needs_shared
@pytest.mark.filterwarnings("ignore:.*no patient")
def test_every_outside_file_is_read(capsys):
    root = SHARED / "data" / "fhir"
    for folder in sorted(root.iterdir()):
        scored = cds.score(folder, "latest")  # any problem would raise
        assert scored
        if folder.name == "mimic-demo":
            assert len({assessment.patient for assessment in scored}) == 76
        else:
            assert run_cds(capsys, "chart", folder)[0] == 0


def test_leaving_out_what_no_model_reads_changes_no_assessment_and_loses_no_patient(tmp_path):
    write_export(tmp_path, 3_000)
    old = observation(effectiveDateTime="2001-01-01", subject={"reference": "Patient/long-gone"})
    with (tmp_path / "Observation.ndjson").open("a") as file:
        file.write(json.dumps(old) + "\n")
    charts = cds.read_charts(tmp_path, AS_OF)
    expected = [it.assessment for _, results in evaluate_all(site_models(), charts) for it in results]
    assert msgspec.to_builtins(cds.score(tmp_path, AS_OF), order="sorted") == msgspec.to_builtins(
        expected, order="sorted"
    )
    assert expected[0].patient == "long-gone"
