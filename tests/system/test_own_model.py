"""A site refits a model, runs it silently, promotes it and rolls it back, with no restart."""

import json
import re

import httpx
import pytest

from tests.models.formula.test_formula import LDH_ROWS, WITH_LDH
from tests.models.test_site_file import EXAMPLE
from tests.support.deployment import deployed, made_up
from tests.support.servers import wait_for


def mortality(card):
    return re.search(r"90-day mortality ([^%]+)%", card["detail"])[1]


@pytest.mark.slow
def test_from_a_fit_to_a_card_and_back(tmp_path, postgres_server, redis_server):
    # Half of these patients die at the lowest MELD, so the refitted risk is far above the shipped one.
    rows = "".join(f"50,1,1,1,1,{n % 2}\n" for n in range(40))
    (tmp_path / "ours.csv").write_text(f"age,cirrhosis,inr,bilirubin (mg/dL),creatinine (mg/dL),died\n{rows}")
    with deployed(tmp_path, postgres_server, redis_server) as site:

        def card():
            cards = site.call(made_up("cirrhosis"), "patient-view").json()["cards"]
            (found,) = (it for it in cards if it["source"]["topic"]["code"] == "cirrhosis")
            return found

        def refitted_card():
            return found if "Refitted at this site on 40 patients" in (found := card())["detail"] else None

        def compared():
            assert not refitted_card()
            return re.search(r"on \d+ of [1-9]\d* charts", site.cds("models", "compare", "cirrhosis").stdout)

        before = card()
        site.cds("fit", "refit", "cirrhosis", "ours.csv", "--outcome", "died", "--save", "ours.json")
        site.cds("models", "add", "ours.json")
        wait_for(compared, 60)

        site.cds("models", "promote", "cirrhosis", "local")
        promoted = wait_for(refitted_card)
        assert mortality(promoted) != mortality(before)

        site.cds("models", "rollback", "cirrhosis")
        wait_for(lambda: not refitted_card())
        assert mortality(card()) == mortality(before)
        for shown, version in (before, "cirrhosis 2+"), (promoted, "cirrhosis local+"):
            replay = site.cds("replay", shown["uuid"]).stdout
            assert version in replay and "agrees with the record" in replay


@pytest.mark.slow
def test_a_sites_words_and_scores_reach_hooks_pages_and_replay(tmp_path, postgres_server, redis_server):
    patient = made_up("hypercalcaemia")
    model = patient.resources[1]
    patient.resources[1:] = [
        model
        | {"id": code, "code": {"coding": [{"system": system, "code": code}]}}
        | {"valueQuantity": {"value": value, "unit": unit}, "referenceRange": [{"text": normal}]}
        for system, code, value, unit, normal in (
            ("http://loinc.org", "17861-6", 10.3, "mg/dL", "8.6-10.2"),
            ("urn:oid:1.2.3", "LD", 10, "ukat/L", ""),
        )
    ]
    (tmp_path / "site.csv").write_text(LDH_ROWS)
    (tmp_path / "calcium.toml").write_text(EXAMPLE.replace('calcium_above = "2.55 mmol/L"', ""))
    (tmp_path / "ldh.toml").write_text(WITH_LDH)
    with deployed(tmp_path, postgres_server, redis_server, mappings=[str(tmp_path / "site.csv")]) as site:
        for file, *version in ("calcium.toml", "hypercalcaemia", "ours-1"), ("ldh.toml", "fib4", "1"):
            site.cds("models", "add", file)
            site.cds("models", "promote", *version, "--unscored")

        def both():
            cards = site.call(patient, "patient-view").json()["cards"]
            cards = {it["source"]["topic"]["code"]: it for it in cards}
            return len(cards) == 2 and (cards["hypercalcaemia"], cards["fib4"])

        calcium, ldh = wait_for(both)
        assert calcium["summary"] == "Raised calcium 10.3 mg/dL: follow the calcium pathway."
        assert "laboratory's upper limit 10.2 mg/dL" in calcium["detail"]
        assert "Source: Set by this site. Calcium committee" in calcium["detail"]
        [referral] = calcium["suggestions"][1]["actions"]
        assert referral["resource"]["code"]["coding"][0]["code"] == "REF123"
        assert "(FIB-4 6)" in ldh["summary"] and "| LDH | 10 µkat/L |" in ldh["detail"]
        for card in calcium, ldh:
            assert card["summary"] in httpx.get(card["links"][0]["url"]).text
            assert "agrees with the record" in site.cds("replay", card["uuid"]).stdout
        assert "LDH" in httpx.get(f"{site.url}/calculators/fib4").text

        (tmp_path / "export.ndjson").write_text("\n".join(map(json.dumps, patient.resources)))
        site.start("worker", "--queue", "jobs")
        screened = site.cds("screen", "export.ndjson", "--json").stdout
        lines = {it["model"]: it for it in map(json.loads, screened.splitlines())}
        assert lines["fib4"]["scores"] == {"score": 6}
        assert lines["hypercalcaemia"]["rules"][0]["summary"] == calcium["summary"]
