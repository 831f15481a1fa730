"""A new model is one folder. It scores, validates, refits and gets its pages with no other file touched."""

import json
import shutil
from pathlib import Path

import httpx

import models
from harness.deployment import made_up
from tests.support.deployment import deployed


def with_enzymes():
    patient = made_up("hypercalcaemia")
    patient.resources[1:] = [
        patient.resources[1]
        | {"id": code, "code": {"coding": [{"system": "http://loinc.org", "code": code}]}}
        | {"valueQuantity": {"value": value, "unit": "U/L"}}
        for code, value in (("1920-8", 120), ("1742-6", 40))
    ]
    return patient


def test_a_sixth_model(tmp_path, monkeypatch, postgres_server, redis_server):
    copy = shutil.copytree(Path(models.__file__).parent, tmp_path / "code" / "models")
    shutil.copytree(Path(__file__).parent / "sixth", copy / "sixth")
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    # Ratios of 0.1 to 30. Every patient above 20 has the outcome, and no other.
    rows = "".join(f"50,{10 * n},100,{int(n > 200)}\n" for n in range(1, 301))
    (tmp_path / "ours.csv").write_text(f"age,ast (U/L),alt (U/L),ill\n{rows}")

    with deployed(tmp_path, postgres_server, redis_server, worker=False) as site:
        [card] = site.call(with_enzymes()).json()["cards"]
        assert (card["summary"], card["suggestions"][0]["label"]) == ("AST is 3 times ALT.", "Order GGT")
        explanation = httpx.get(card["links"][0]["url"]).text
        assert "AST to ALT ratio" in explanation and "<svg" in explanation
        typed = {"age": "50", "ast": "100", "alt": "40"}
        assert (
            "AST is 2.5 times ALT."
            in httpx.post(f"{site.url}/calculators/sixth", data=typed, follow_redirects=True).text
        )
        assert "The ratio is 2 or more" in " ".join(site.cds("models", "show", "sixth").stdout.split())

        outcome = ("ours.csv", "--outcome", "ill")
        assert (
            json.loads(site.cds("validate", *outcome, "--model", "sixth", "--json").stdout)["auc"]["value"]
            == 1
        )
        site.cds("fit", "refit", "sixth", *outcome, "--save", "ours.json")
        low, high = json.loads((tmp_path / "ours.json").read_text())["parameters"]["cuts"]["value"]
        assert 19.5 < low <= high <= 20.1
