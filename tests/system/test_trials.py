"""What ran silently: compared, validated against outcomes, and promoted."""

import json
import re

import pytest
from msgspec.structs import replace

from models.core.definition import shipped_definition
from models.definition_file import save_definition
from tests.cds.fhir_files import cirrhotic, ndjson, patient, result
from tests.models.linear.test_linear import EXAMPLE
from tests.support.jobs import JobsDeployment
from tests.support.servers import empty_database, empty_redis

# With INR alone raised, a man's MELD 3.0 is 6 + 9.09 ln INR: 6, 16 and 21.
INRS = [1] * 10 + [3] * 6 + [5] * 4
DIED = [0] * 9 + [1] + [0] * 3 + [1] * 3 + [0] + [1] * 3


@pytest.fixture
def site(tmp_path, monkeypatch, postgres_server, redis_server):
    monkeypatch.chdir(tmp_path)
    lower = shipped_definition("cirrhosis").with_values({"meld3_cuts": [10, 15]}, "assumed", "A test.")
    save_definition(replace(lower, version="lower"), "lower.json")
    (tmp_path / "ward.ndjson").write_bytes(
        ndjson(it for n, inr in enumerate(INRS) for it in cirrhotic(f"p{n}", inr=inr))
    )
    with empty_database(postgres_server) as database_url, empty_redis(redis_server) as redis_url:
        site = JobsDeployment(tmp_path, database_url, redis_url)
        try:
            yield site
        finally:
            site.stop()


def screen(site, file="ward.ndjson", as_of="2026-06-30", *options):
    if not site.processes:
        site.start_worker(1)
    site.cds("screen", file, "--as-of", as_of, *options)


def outcomes(site, header="patient,died", row="p{n},{died}", more=""):
    rows = (row.format(n=n, died=died) for n, died in enumerate(DIED))
    (site.folder / "outcomes.csv").write_text("\n".join([header, *rows, more]))


def validate(site, *options, check=True):
    command = "validate --outcomes outcomes.csv --outcome died --model cirrhosis --overwrite --json"
    done = site.cds(*command.split(), *options, check=check)
    return json.loads(done.stdout) if check else done.stderr


def test_from_a_silent_run_to_a_promotion(site):
    site.environment["CDS_MODES"] = '{"cirrhosis": "silent"}'
    screen(site)
    assert re.search(
        r"is the current version.*\n  high +4\n", site.cds("models", "compare", "cirrhosis").stdout
    )
    site.cds("models", "add", "lower.json")
    assert "has scored nobody here" in site.cds("models", "promote", "cirrhosis", "lower", check=False).stderr
    screen(site)
    assert "on 14 of 20 charts" in site.cds("models", "compare", "cirrhosis").stdout
    del site.environment["CDS_MODES"]
    screen(site)
    compared = site.cds("models", "compare", "cirrhosis").stdout
    assert "on 28 of 40 charts" in compared and "not-applicable" not in compared

    outcomes(site, more="never-seen,1")
    v = validate(site, "--horizon", "90")
    assert v["version"].startswith("cirrhosis lower+") and v["against"]["version"].startswith("cirrhosis 2+")
    assert [(it["name"], it["events"]) for it in v["unscored"]] == [("No result is in the record.", 1)]
    mine, theirs = v["rules"][0], v["against"]["rules"][0]
    assert (mine["alerts"], mine["sensitivity"]["value"], mine["ppv"]["value"]) == (10, 6 / 8, 6 / 10)
    assert (theirs["alerts"], theirs["sensitivity"]["value"], theirs["ppv"]["value"]) == (4, 3 / 8, 3 / 4)
    assert v["comparison"]["changes"] == {"meld3_cuts": ["10, 15", "15, 20"]}
    page = (site.folder / "validation.html").read_text()
    assert "High in this version, intermediate in the other" in page and "never-seen" not in page

    shown = site.cds("models", "promote", "cirrhosis", "lower", "--reason", "Committee of 3 July").stdout
    assert "has scored 20 patients" in shown and "on 28 of 40 charts" in shown
    assert re.search(r"High +476.2 .* 75.0% .* 60.0%", shown)
    [(evidence, reason)] = site.sql("select evidence, reason from model_change where action = 'promote'")
    assert evidence in shown and reason == "Committee of 3 July"


def test_a_chart_that_one_version_was_not_running_for_is_not_one_that_it_did_not_apply_to(site):
    older = shipped_definition("hypercalcaemia").with_values({"adult_from": 30}, "assumed", "A test.")
    save_definition(replace(older, version="older"), "older.json")
    site.cds("models", "add", "older.json")

    def calcium(id, born):
        records = [patient(id, born), result(id, "29265-6", 11.6, "mg/dL")]
        (site.folder / "one.ndjson").write_bytes(ndjson(records))
        screen(site, "one.ndjson")

    calcium("both", "1940-01-01")
    calcium("too-young-for-one", "2001-01-01")
    site.cds("models", "retire", "hypercalcaemia", "older")
    calcium("meanwhile", "1940-01-01")
    site.sql("update model_version set silent = true where version like 'older%'")
    compared = site.cds("models", "compare", "hypercalcaemia").stdout
    assert "on 1 of 2 charts" in compared and re.search(r"insufficient-data +not-applicable +1\n", compared)


def test_no_result_after_the_listed_day_is_used(site):
    screen(site)
    # At 8 in the evening in California it is the next day in UTC.
    later = [it for n, inr in enumerate(INRS) for it in cirrhotic(f"p{n}", inr=inr)]
    later += [result(f"p{n}", "6301-6", 9, "{INR}", "2026-07-10T20:00:00-07:00") for n in range(20)]
    (site.folder / "later.ndjson").write_bytes(ndjson(later))
    screen(site, "later.ndjson", "2026-07-10")
    for day, high in ("2026-07-09", 4), ("2026-07-10", 20):
        outcomes(site, "patient,died,as_of", "p{n},{died}," + day)
        assert validate(site)["rules"][0]["alerts"] == high
    outcomes(site, "patient,died,as_of", "p{n},{died},2026-06-29")
    assert "has no result of cirrhosis" in validate(site, check=False)

    # With no as_of, time runs from the first result. One death came before it, and one after day 90.
    deaths = {9: "2026-06-29", 13: "2026-09-29"}
    rows = (f"p{n},{died},{deaths.get(n, '2026-09-28') if died else ''}" for n, died in enumerate(DIED))
    (site.folder / "outcomes.csv").write_text("\n".join(["patient,died,death_date", *rows]))
    v = validate(site)
    assert (v["horizon"], v["patients"], v["events"], v["rules"][0]["alerts"]) == (90, 19, 5, 4)

    screen(site, "later.ndjson", "2026-07-10", "--server", "elsewhere")
    assert "--server" in validate(site, check=False)
    assert validate(site, "--server", "elsewhere")["rules"][0]["alerts"] == 19


def test_only_a_first_promotion_with_no_evidence_needs_the_flag(site):
    (site.folder / "new.toml").write_text(EXAMPLE)
    site.cds("models", "add", "new.toml")
    assert "--unscored" in site.cds("models", "promote", "liverscore", "1", check=False).stderr
    assert site.sql("select from model_version where promoted_at is not null") == []
    assert "has scored 0 patients" in site.cds("models", "promote", "liverscore", "1", "--unscored").stdout
    site.cds("models", "rollback", "liverscore")
    assert "is live" in site.cds("models", "promote", "liverscore", "1").stdout
    assert "is live" in site.cds("models", "promote", "cirrhosis", "2").stdout

    site.cds("models", "add", "lower.json")
    outcomes(site, "patient,died,as_of", "p{n},{died},2026-06-30")
    validate(site, "ward.ndjson", "--version", "lower", "--against", "2")
    assert "Validated on" in site.cds("models", "promote", "cirrhosis", "lower").stdout
