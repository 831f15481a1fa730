"""A plain install, which has none of the fitting libraries."""

import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import polars as pl
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.deployment import CDS, deployed, made_up, topics
from tests.support.jobs import saved

RELEASED = Path(__file__).with_name("released")


def brought_by(name, extras=()):
    """The distributions that installing this one brings."""
    found = {canonicalize_name(name)}
    for it in map(Requirement, metadata.requires(name) or ()):
        if not it.marker or any(it.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            found |= brought_by(it.name, it.extras)
    return found


@pytest.fixture(autouse=True)
def _plain_install(tmp_path, monkeypatch):
    """No Python process that a test starts can import what only an extra brings."""
    plain, owners = brought_by("labcards"), metadata.packages_distributions()
    absent = [module for module, names in owners.items() if plain.isdisjoint(map(canonicalize_name, names))]
    assert {"lightgbm", "polars", "scipy", "statsmodels", "jwt"} <= set(absent)
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def test_hooks_pages_jobs_and_fitted_models_work(tmp_path, postgres_server, redis_server):
    with deployed(tmp_path, postgres_server, redis_server) as site:
        site.start("worker", "--queue", "jobs", "--processes", "1")
        response = site.call(made_up("hypercalcaemia"))
        assert topics(response) == ["hypercalcaemia"]
        assert site.http.get(response.json()["cards"][0]["links"][0]["url"]).status_code == 200
        for name in "linear.json", "trees.json":
            site.cds("models", "add", RELEASED / name)
        file = saved(tmp_path / "two.ndjson", made_up("cirrhosis"), made_up("colorectal"))
        lines = map(json.loads, site.cds("screen", file, "--json").stdout.splitlines())
        assert {"cirrhosis", "colorectal"} <= {it["model"] for it in lines if it["status"] == "scored"}
        silent = site.sql("select model from assessment where silent and status = 'scored'")
        assert set(silent) == {("liver",), ("colorectal",)}


def failure(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1
    assert "pip install '.[fit]'" in done.stderr.splitlines()[-1]
    return done.stderr


@pytest.mark.parametrize(
    "command",
    [
        "fit logistic",
        "fit discriminant",
        "fit trees",
        "fit refit cirrhosis",
        "fit table --outcomes a.csv --inputs inr -o b.csv",
        "thresholds --score inr",
        "validate --model cirrhosis",
    ],
)
def test_a_command_says_how_to_get_the_extra(tmp_path, command):
    assert failure(tmp_path, *CDS, *command.split(), "a.csv", "--outcome", "died").startswith("cds: Fitting")


@pytest.mark.parametrize("module", ["models.fitting", "cds.training"])
def test_an_import_says_how_to_get_the_extra(tmp_path, module):
    assert "missing: lightgbm, polars" in failure(tmp_path, sys.executable, "-c", f"import {module}")


def test_a_parquet_mapping_file_says_how_to_get_the_extra(tmp_path, monkeypatch):
    row = {"system": "text", "code": "Serum Na", "name": "sodium"}
    pl.DataFrame([row]).write_parquet(tmp_path / "site.parquet")
    monkeypatch.setenv("CDS_MAPPINGS", '["site.parquet"]')
    file = saved(tmp_path / "one.ndjson", made_up("cirrhosis"))
    assert failure(tmp_path, *CDS, "score", file).startswith("cds: site.parquet is Parquet. Save it as CSV")
