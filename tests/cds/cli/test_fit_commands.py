import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import cds
from cds.training import read_histories
from harness.blood_counts import simulate
from models.catalogue import build, shipped
from models.colorectal.trends import features
from models.core.plots import Axis, Plot
from models.definition_file import load_definition
from tests.cds.fhir_files import DAY, cirrhotic, ndjson, patient, result, run_cds, saved
from tests.models.charts import chart


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def command(line, fails=False):
        status, out, err = run_cds(capsys, *shlex.split(line))
        assert bool(status) == fails, err
        return err if fails else out

    return command


@pytest.fixture
def liver():
    random = np.random.default_rng(0)
    bilirubin, fahrenheit = random.lognormal(3.5, 0.8, 300), random.normal(99, 1.5, 300)
    male = random.random(300) < 0.5
    died = random.logistic(size=300) < 3 * np.log(bilirubin / 40) + fahrenheit - 99 + male
    columns = {"bili": bilirubin, "Temperature (degF)": fahrenheit, "sex": np.where(male, "M", "F")}
    pl.DataFrame(columns | {"died": np.where(died, "Yes", "No")}).write_csv("liver.csv")


def test_the_json_keys_of_the_public_interface(run, liver):
    options = "liver.csv --outcome died --json"
    assert list(json.loads(run(f"fit logistic {options} --predictors bili"))["coefficients"]) == [
        "intercept",
        "bili",
    ]
    (function,) = json.loads(run(f"fit discriminant {options}"))["functions"]
    assert list(function) == ["bili", "Temperature (degF)", "sex=male"]
    rows = json.loads(run(f"thresholds {options} --score bili"))
    for name in ("logistic", "canonical", "normal"):
        assert list(rows[name]) == [f"0.{n}" for n in range(1, 10)]


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("fit logistic", "Hosmer-Lemeshow"),
        ("fit discriminant", "Cross-validated AUC"),
        ("thresholds --score bili", "canonical"),
    ],
)
def test_text_says_which_is_the_event(run, liver, command, shown):
    text = run(f"{command} liver.csv --outcome died")
    assert "The event is died = Yes." in text and shown in text


@pytest.mark.parametrize("method", ["logistic", "discriminant"])
def test_a_saved_model_is_in_our_units(run, liver, method):
    command = (
        f"fit {method} liver.csv --outcome died --predictors log(bili),temperature,sex --json --save m.json"
    )
    assert "not an analyte" in run(command, fails=True)
    assert "does not state its unit" in run(f"{command} --column bili=bilirubin_total", fails=True)
    assert "Is its unit right?" in run(f"{command} --column bili=bilirubin_total:mg/dL", fails=True)
    assert not Path("m.json").exists()
    fit = json.loads(run(f"{command} --column bili=bilirubin_total:umol/L"))
    w = fit.get("coefficients") or fit["functions"][0]
    # 2 mg/dL is 34.21 µmol/L, and 38 °C is 100.4 °F.
    expected = (
        w.get("intercept", 0) + w["log(bili)"] * np.log(34.21) + w["temperature"] * 100.4 + w["sex=male"]
    )
    (one,) = build(load_definition("m.json")).assess([chart(sex="male", bilirubin_total=2, temperature=38)])
    assert one.scores["score"] == pytest.approx(expected, abs=1e-3)
    assert "already exists" in run(command, fails=True)

    # On its own patients, its constant and cuts are already the best.
    pl.read_csv("liver.csv").with_columns(age=60).write_csv("aged.csv")
    options = "--outcome died --column bili=bilirubin_total:umol/L --json"
    refit = json.loads(run(f"fit refit m.json aged.csv {options}"))
    (name,) = refit["after"]
    assert refit["after"][name] == pytest.approx(refit["before"][name], abs=1e-5)


def test_a_column_under_another_name_gets_a_hint_that_fits_it(run, liver):
    pl.read_csv("liver.csv").rename({"bili": "bilirubin_umol_l"}).with_columns(age=60, cirrhosis=1).write_csv(
        "named.csv"
    )
    hint = run(
        "fit logistic named.csv --outcome died --predictors bilirubin_umol_l --save m.json", fails=True
    )
    assert "The nearest names are: bilirubin_total" in hint and "albumin" not in hint
    for command in "validate named.csv --model cirrhosis", "fit refit cirrhosis named.csv":
        assert "--column HEADER=NAME:UNIT" in run(f"{command} --outcome died", fails=True)


def test_the_report_stands_alone_and_keeps_text_as_text(run, liver):
    pl.read_csv("liver.csv").rename({"bili": "<b>x</b>"}).write_csv("odd.csv")
    assert "300 patients" in run("validate odd.csv --outcome died --score '<b>x</b>'")
    page = Path("validation.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;x" in page
    assert not re.search(r"\b(src|href|style)=|url\(|<script|\bnan\b", page)
    plots = [ElementTree.fromstring(svg) for svg in re.findall(r"<svg xmlns.*</svg>", page)]
    assert [plot[0].text for plot in plots] == [
        "ROC curve",
        "Outcome by score",
        "Outcome by tier",
        "Decision curve",
    ]


def test_a_plot_puts_marks_where_their_values_are():
    plot = Plot("Plane", Axis("x", 0, 10), Axis("y", 5, 0), equal_scales=True)
    plot.circle(5, 1, 2)
    svg = ElementTree.fromstring(plot.svg())
    circle = {key: float(svg.find(".//{*}ellipse").get(key)) for key in ("cx", "cy", "rx", "ry")}
    unit = circle["cx"] / 5
    assert circle == pytest.approx({"cx": 5 * unit, "cy": unit, "rx": 2 * unit, "ry": 2 * unit}, abs=0.3)
    assert list(Axis.covering("", [0.013, 0.27], percent=True).marks().values())[::3] == ["0%", "15%", "30%"]


def test_a_training_table_holds_what_the_service_would_have_read(run, tmp_path):
    records = [
        *(patient(name) for name in "abc"),
        result("a", "1975-2", 34.2, "umol/L", "2026-06-20T08:00:00Z"),
        result("a", "1975-2", 9, "mg/dL", "2026-06-26T08:00:00Z"),
        result("b", "1975-2", 3, "mg/dL", "2026-06-20T08:00:00Z", status="entered-in-error"),
        result("c", "1975-2", 3, "mg/dL", "2026-05-20T08:00:00Z"),
    ]
    saved(tmp_path, ndjson(records))
    Path("outcomes.csv").write_text("patient,died\na,1\n")
    command = "fit table export.ndjson --outcomes outcomes.csv --outcome died "
    command += "--inputs bilirubin_total -o t.csv --days 14"
    assert "needs a column as_of" in run(command, fails=True)
    Path("outcomes.csv").write_text(
        "Patient;As of;Died\n" + "".join(f"{id};25.06.2026;1\n" for id in ("Patient/a", "b", "c", "=d"))
    )
    assert re.search(r"bilirubin_total +1 +1 +0 +1 +1", run(command))
    table = pl.read_csv("t.csv").sort("patient")
    assert table["patient"].to_list() == ["'=d", "a", "b", "c"]
    assert table["bilirubin_total (mg/dL)"].to_list() == [None, pytest.approx(2, abs=1e-3), None, None]
    assert table["window_days"].to_list() == [14] * 4
    assert Path("t.csv").stat().st_mode & 0o077 == 0


def test_validating_on_fhir_counts_patients_who_are_not_there(run, tmp_path):
    records = [one for n in range(20) for one in cirrhotic(f"p{n}", bilirubin=1 + n, inr=1 + (n >= 12))]
    saved(tmp_path, ndjson(records))
    Path("outcomes.csv").write_text(
        "patient,as_of,died\n" + "".join(f"p{n},{DAY},{n >= 12}\n" for n in range(22))
    )
    v = json.loads(
        run("validate export.ndjson --outcomes outcomes.csv --outcome died --model cirrhosis --json")
    )
    assert (v["patients"], v["with_score"], v["auc"]["value"]) == (22, 20, 1)
    assert [(item["patients"], item["name"][:15]) for item in v["unscored"]] == [(2, "Could not check")]


def test_what_was_written_after_the_day_of_scoring_cannot_give_the_outcome_away(run, tmp_path):
    records = [one for n in range(20) for one in cirrhotic(f"p{n}")]
    for n in range(12, 20):  # drawn on the day, and reported when the patient had died
        late = result(f"p{n}", "1975-2", 30, "mg/dL", f"{DAY}T23:00:00Z")
        records.append(late | {"id": f"late-{n}", "issued": "2099-01-01T00:00:00Z"})
    records[1]["recordedDate"] = "2099-01-01"
    saved(tmp_path, ndjson(records))
    rows = "".join(f"p{n},{DAY},{n >= 12}\n" for n in range(20))
    Path("outcomes.csv").write_text("patient,as_of,died\n" + rows)
    given = "export.ndjson --outcomes outcomes.csv --outcome died"
    v = json.loads(run(f"validate {given} --model cirrhosis --json"))
    assert (v["with_score"], v["auc"]["value"]) == (19, pytest.approx(0.5))
    assert "issued or recorded after the day of scoring: 9." in json.dumps(v)
    run(f"fit table {given} --inputs bilirubin_total -o table.csv")
    assert set(pl.read_csv("table.csv")["bilirubin_total (mg/dL)"]) == {1}


def test_trees_see_the_same_features_in_fhir_as_in_a_table(run, tmp_path):
    counts = simulate(250, 100, ("haemoglobin",), loss=3).with_columns(
        pl.col("patient").cast(str), sex=pl.lit("male")
    )
    counts.write_parquet("counts.parquet")
    people = counts.unique("patient")
    people.select("patient", "diagnosis_date").write_csv("outcomes.csv")
    records = [patient(id, str(born)) for id, born in people.select("patient", "birth_date").rows()]
    records += [result(row[0], "718-7", row[-1] * 10, "g/L", f"{row[1]}T08:00:00Z") for row in counts.rows()]
    saved(tmp_path, ndjson(records))
    default = shipped()["colorectal"]
    table = read_histories(["counts.parquet"], "diagnosis_date", default)
    fhir = read_histories(
        ["export.ndjson"], "diagnosis_date", default, outcomes="outcomes.csv", predictors=["haemoglobin"]
    )
    assert len(fhir.events) == 250
    np.testing.assert_allclose(features(fhir.counts, default.p), features(table.counts, default.p), atol=1e-5)
    np.testing.assert_allclose(fhir.ages, table.ages, atol=0.005)

    text = run("fit trees export.ndjson --outcomes outcomes.csv --outcome diagnosis_date --save trees.json")
    assert "Age and sex" in text and "Default model" in text
    scored = cds.score("export.ndjson", "latest", models="colorectal", model_files="trees.json")
    assert {"high", "low"} <= {one.result for one in scored}


def test_the_tutorial_goes_from_a_csv_to_a_card(run):
    page = (Path(__file__).parents[3] / "docs/own-model.md").read_text()
    for script in re.findall(r"```python\n(.*?)```", page, re.S):
        subprocess.run([sys.executable, "-c", script], check=True)
    commands = re.findall(r"^cds (?!models)(.*)", page.replace("\\\n", ""), re.M)
    outputs = [run(command) for command in commands]
    card = re.search(r"^> \*\*(.*)\*\*", page, re.M)[1]
    assert card in " ".join(outputs[-1].split())


def test_each_predictor_alone_has_its_odds_ratio(run):
    Path("t.csv").write_text("x,y\n" + "1,1\n" * 20 + "1,0\n" * 10 + "0,1\n" * 10 + "0,0\n" * 20)
    alone = run("fit logistic t.csv --outcome y --method stepwise").partition("Each term alone")[2]
    # 20 × 20 ÷ (10 × 10), and Woolf's interval: exp(± 1.96 √0.3) times that.
    assert re.match(r".*\nx +4 \(1.367 to 11.7\)", alone)


def test_a_threshold_in_another_unit_is_in_ours_in_the_equation(run):
    Path("m.toml").write_text(
        'based_on = "cirrhosis"\nversion = "si"\nparameters.meld.creatinine_cap = "265.26 umol/L"\n'
    )
    rows = "".join(f"50,1,{1 + n},1,1,{n > 3}\n" for n in range(8))
    Path("t.csv").write_text(f"age,cirrhosis,inr,bilirubin (mg/dL),creatinine (mg/dL),y\n{rows}")
    v = json.loads(run("validate t.csv --outcome y --model m.toml --against cirrhosis --json"))
    assert "Creatinine is at most 3.00" in v["equation"][1]
    assert list(v["comparison"]["changes"]) == ["meld creatinine_cap"]
