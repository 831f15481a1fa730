"""The back-test against the real service, whose clock is set to each day in turn."""

import gzip
import json
from types import SimpleNamespace

import pytest

import cds
from cds.backtesting.dating import iso
from models.catalogue import shipped
from models.definition_file import save_definition
from tests.cds.backtesting.histories import FIRST, History
from tests.cds.backtesting.test_backtest import ward
from tests.cds.backtesting.test_timeline import timeline
from tests.cds.fhir_files import ndjson, saved
from tests.support.deployment import deployed
from tests.support.shared import SHARED, needs_shared

_CLOCK = """
import pathlib, types
from cds.hook_service import answering
now = pathlib.Path(__file__).with_name("now")
answering.time = types.SimpleNamespace(time=lambda: float(now.read_text()))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres_server, redis_server):
    folder = tmp_path_factory.mktemp("backtest")
    (folder / "sitecustomize.py").write_text(_CLOCK)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=":")
        with deployed(folder, postgres_server, redis_server) as deployment:
            yield deployment


def assert_same_cards(site, id, export, served_on):
    """Open the chart on each of the patient's days, and override each card. Returns how many there were."""
    record, sent = timeline(export), []
    for day, chart in record.charts(record.days):
        (site.folder / "now").write_text(str(chart.as_of))
        response = site.call(SimpleNamespace(id=id, resources=served_on(day), order={}), "patient-view")
        for card in response.json()["cards"]:
            offers = [it["label"] for it in card.get("suggestions", ())]
            words = card["indicator"], card["summary"], card["detail"], offers
            sent.append((iso(day), card["source"]["topic"]["code"], *words))
            if reasons := card.get("overrideReasons"):
                site.feedback(card["uuid"], overrideReason={"reason": reasons[0]})
    replayed = cds.backtest(export, sample=10_000).sample
    assert sorted(sent) == sorted(
        (it.date, it.model, it.indicator, it.summary, it.detail, it.suggestions) for it in replayed
    )
    return len(sent)


@pytest.mark.parametrize("seed", range(3))
def test_the_back_tests_cards_are_the_real_hooks(site, seed):
    history = History(seed, f"made-up-{seed}")

    def served_on(day):
        return history.export(day - FIRST.toordinal())

    assert assert_same_cards(site, history.who, history.export(), served_on) > 3


def mimic(patients):
    files = (SHARED / "data/fhir/mimic-demo").glob("*.ndjson.gz")
    lines = [line for file in files for line in gzip.decompress(file.read_bytes()).splitlines()]
    for id in patients:
        marks = f'"Patient/{id}"'.encode(), f'"Patient","id":"{id}"'.encode()
        yield id, [json.loads(line) for line in lines if marks[0] in line or marks[1] in line]


def as_it_stood(export, day):
    for it in export:
        period = it.get("period", {})
        if (it.get("effectiveDateTime") or it.get("recordedDate") or period.get("start", ""))[:10] <= day:
            is_open = period.get("end", "")[:10] > day
            yield it | {"status": "in-progress", "period": {"start": period["start"]}} if is_open else it


@needs_shared
def test_the_back_tests_cards_on_mimic_patients_are_the_real_hooks(site):
    for id, export in mimic(["10000032", "10038081", "10020306", "10005866"]):
        assert assert_same_cards(site, id, export, lambda day, it=export: [*as_it_stood(it, iso(day))])


def test_a_stored_version_is_compared_and_a_promoted_one_is_current(site):
    ours = shipped()["hypercalcaemia"].definition.with_values({"calcium_above": 11.5}, "assumed", "Ours.")
    save_definition(ours, site.folder / "ours.json")
    site.cds("models", "add", "ours.json")
    export, version = saved(site.folder, ndjson(ward())), f"hypercalcaemia@{ours.fingerprint()}"
    found = json.loads(site.cds("backtest", export, "--against", version, "--json").stdout)
    assert (found["cards"], found["against"]["cards"]) == (2, 1)
    assert json.loads(site.cds("backtest", export, "--model", version, "--json").stdout)["cards"] == 1
    site.sql("update model_version set promoted_at = now() where version = %s", ours.fingerprint())
    assert json.loads(site.cds("backtest", export, "--json").stdout)["cards"] == 1
    site.cds("models", "rollback", "hypercalcaemia")
