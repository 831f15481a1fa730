"""What the chart held on each day."""

from datetime import date

import pytest
from msgspec.structs import replace

import cds
from cds.backtesting.dating import DatingReader, iso
from cds.backtesting.timeline import Timeline
from cds.files.blocks import Block
from cds.files.facts import extract, unpack
from cds.files.site import site_reader
from tests.cds.backtesting.histories import DAYS, FIRST, History, about, coded, diagnosis, on, stay
from tests.cds.fhir_files import ndjson, patient, result, sodium


def timeline(resources):
    found = extract(DatingReader(site_reader()), Block("export", 1, "lines", ndjson(resources)), 1)
    [record] = unpack(found.pieces.values())
    return Timeline(record)


def charts(resources, days=range(DAYS)):
    return [chart for _, chart in timeline(resources).charts(FIRST.toordinal() + day for day in days)]


def looks(resources):
    return [day - FIRST.toordinal() for day in timeline([patient("p"), *resources]).days]


@pytest.mark.parametrize("seed", range(25))
def test_no_later_fact_can_reach_an_earlier_day(seed):
    """From the last export alone, each day's chart is the one that the EHR would have served that day."""
    history = History(seed)
    for day, chart in enumerate(charts(history.export())):
        [served] = cds.read_charts(history.on(day), on(day))
        # An export that keeps a corrected result's first copy also says that it was replaced.
        kept = [it for it in chart.set_aside if it.detail != "a later copy replaces it"]
        assert replace(chart, set_aside=kept) == served, day


@pytest.mark.parametrize("seed", range(8))
def test_the_cards_up_to_a_day_are_the_same_whatever_comes_after_it(seed):
    history, day = History(seed), 12 + 3 * seed
    today = [sodium("p", time=f"{on(day)}T12:00:00Z")]
    then, since = (
        cds.backtest(history.export(last) + today, end=on(day), sample=1000) for last in (day, 10**6)
    )
    assert then.cards > 0
    assert (then.patient_days, then.sample) == (since.patient_days, since.sample)


def days_with(name, *resources):
    found = charts([patient("p"), *resources], range(8))
    return [day for day, chart in enumerate(found) if name in chart.results or chart.active(name)]


@pytest.mark.parametrize(
    ("changes", "first"),
    [
        ({}, 1),
        ({"issued": f"{on(4)}T09:00:00-05:00"}, 4),
        ({"issued": f"{on(2)}T03:00:00Z"}, 1),  # still that evening, where it was taken
        ({"meta": {"lastUpdated": f"{on(6)}T12:00:00Z"}}, 1),  # a server may be loaded at any time
        ({"meta": {"lastUpdated": f"{on(6)}T12:00:00Z"}, "status": "corrected"}, 6),
        ({"meta": {"lastUpdated": f"{on(6)}T12:00:00Z", "versionId": "2"}, "status": "corrected"}, 6),
        ({"meta": {"lastUpdated": f"{on(6)}T12:00:00Z", "versionId": "1"}, "status": "corrected"}, 1),
        ({"meta": {"versionId": [None]}}, 1),
        ({"effectiveDateTime": "", "effectivePeriod": {"start": on(1), "end": on(3)}}, 3),
    ],
)
def test_a_result_is_known_once_it_is_reported(changes, first):
    taken = sodium("p", time=f"{on(1)}T20:00:00-05:00") | changes
    assert days_with("sodium", taken) == [*range(first, 8)]
    assert looks([taken]) == [first]


def test_a_result_inside_a_report_waits_for_the_report():
    inner = sodium("p", time=on(1)) | {"id": "na"}
    report = about("DiagnosticReport", "r", status="final", issued=f"{on(5)}T10:00:00Z", contained=[inner])
    assert days_with("sodium", report) == [5, 6, 7]


@pytest.mark.parametrize(
    ("fields", "days"),
    [
        ({"onsetDateTime": "2019-01-01", "recordedDate": on(5)}, [5, 6, 7]),
        ({"onsetDateTime": on(6)}, [6, 7]),
        ({"recordedDate": on(1), "abatementDateTime": on(4)}, [1, 2, 3]),
        ({"recordedDate": on(5), "onsetDateTime": on(1), "abatementDateTime": on(4)}, []),
        ({"recordedDate": "2025-03"}, []),  # it may have been the 31st
        ({"encounter": {"reference": f"Encounter/p-stay-{on(1)}"}}, [3, 4, 5, 6, 7]),
        ({"meta": {"lastUpdated": f"{on(7)}T10:00:00Z"}}, [7]),
        ({}, []),
    ],
)
def test_a_diagnosis_is_known_from_when_it_was_written_until_it_abated(fields, days):
    assert days_with("cirrhosis", diagnosis("K74.60", **fields), stay(on(1), on(3))) == days


def test_what_could_not_be_dated_is_counted():
    resources = [
        patient("p"),
        sodium("p"),
        diagnosis("K74.60"),
        diagnosis("R18.8", onsetDateTime=on(1)),
        diagnosis("N18.4", recordedDate=on(1), clinicalStatus=coded("resolved", "")),
    ]
    notes = cds.backtest(resources).notes
    assert [it.split(",")[0] for it in notes if it.endswith(": 1.")] == [
        "Records with no date at all",
        "Results with no `issued`",
        "Diagnoses with no `recordedDate`",
        "Ends and withdrawals with no date",
    ]


def test_a_clinician_looks_on_each_day_with_any_result_or_in_hospital():
    potassium = result("p", "2823-3", 4, "mmol/L", on(9))
    cancelled = sodium("p", time=on(12), status="cancelled")
    assert looks([stay(on(2), on(4)), sodium("p", time=on(3)), potassium, cancelled]) == [2, 3, 4, 9]


@pytest.mark.parametrize("end", [None, "2999-12-31"])
def test_a_stay_that_was_never_closed_ends_where_its_results_do(end):
    assert looks([stay(on(0), end), sodium("p", time=on(3)), sodium("p", time=on(200))]) == [0, 1, 2, 3, 200]


def test_a_patient_is_alive_until_the_day_of_death():
    record = [patient("p") | {"deceasedDateTime": f"{on(3)}T04:00:00+10:00"}, stay(on(1), on(5))]
    assert [iso(day) for day in timeline(record).days] == [on(1), on(2)]
    assert [it.deceased for it in charts(record, range(1, 4))] == [False, False, True]
    undated = [patient("p") | {"deceasedBoolean": True}, sodium("p", time=on(1))]
    assert [it.deceased for it in charts(undated, [1])] == [False]


def test_dates_survive_a_merge_and_a_medication_in_another_resource():
    retired = patient("old") | {"link": [{"type": "replaced-by", "other": {"reference": "Patient/p"}}]}
    late = sodium("old", time=on(1), issued=f"{on(6)}T10:00:00Z")
    drug = {"resourceType": "Medication", "id": "m", "code": {"text": "warfarin"}}
    order = about("MedicationRequest", "o", status="stopped", authoredOn=on(2))
    order |= {"medicationReference": {"reference": "Medication/m"}, "meta": {"lastUpdated": on(7)}}
    found = cds.backtest([patient("p"), retired, late, drug, order])
    assert (found.patients, date.fromisoformat(found.first_day)) == (1, date(2025, 3, 7))
    anaemic = [result("p", "718-7", value, "g/dL", on(day)) for day, value in ((1, 14), (5, 11))]
    [card] = cds.backtest([patient("p"), drug, order, *anaemic]).sample
    assert (card.date, card.rule) == (on(5), "fall-on-anticoagulant")
