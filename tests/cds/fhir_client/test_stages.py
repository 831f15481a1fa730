"""A hook asks the EHR for little, and says what it would have said of the whole record."""

import asyncio
import gzip
import json
import statistics
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cds.fhir_client.connections import StatusError
from cds.fhir_client.fetch_chart import fetch_chart
from fhir_mappings.as_of import AsOf
from fhir_mappings.resources import decode
from hooks.discovery import templates
from tests.cds.fhir_client.test_fetch_chart import ICD, LABORATORY, PERSON, active, fetched, said
from tests.fhir_mappings.records import (
    HAEMOGLOBIN,
    NOW,
    READER,
    RXNORM,
    chart,
    concept,
    condition,
    decoded,
    observation,
    resource,
)
from tests.support.searching import answer
from tests.support.shared import SHARED, needs_shared


def ago(days):
    return (datetime.fromtimestamp(NOW, UTC) - timedelta(days)).isoformat()


def count(days, haemoglobin, mcv=90, platelets=250):
    tests = (HAEMOGLOBIN, haemoglobin, "g/dL"), ("787-2", mcv, "fL"), ("777-3", platelets, "10*3/uL")
    return [observation(*it, effectiveDateTime=ago(days), category=LABORATORY) for it in tests]


def staged(resources, patient="p", now=NOW):
    """The chart, the calls, and the longest run of them in which each waited for the one before."""
    calls, trips = [], [0]

    async def get(url):
        calls.append(url)
        trip = max(trips) + 1
        for _ in range(20):  # until every call that can be made now has been
            await asyncio.sleep(0)
        trips.append(trip)
        return decode(json.dumps(answer(resources, url)).encode())

    async def run():
        deadline = asyncio.get_running_loop().time() + 600
        return await fetch_chart(
            READER, active(), get, None, patient, AsOf(now, live=True), deadline, {}, "needed"
        )

    return asyncio.run(run())[0], calls, max(trips)


def test_a_long_search_is_divided_and_loses_nothing():
    """900 results are five pages in a row. Of each test, 168 are within the year and 133 are older."""
    counts = [it for day in range(300) for it in count(day + 200, 15.0)]
    made, calls, trips = staged([PERSON, observation(), *counts])
    assert [len(made.results[it]) for it in ("haemoglobin", "mcv")] == [300, 300]
    assert (trips, made.unavailable, [it for it in calls if "start=" in it]) == (3, frozenset(), [])


def test_a_well_adult_costs_five_calls_at_once():
    yearly = [
        it for year, value in enumerate((15.0, 14.6, 15.3, 14.9)) for it in count(365 * year + 3, value)
    ]
    made, calls, trips = staged([PERSON, observation(), condition("I10", ICD), *yearly])
    assert (said(made), len(calls), trips) == ({}, 5, 1)


def test_a_child_is_screened_for_fever_and_an_adult_is_not():
    def asks_for_temperature(born):
        return any("8310-5" in url for url in staged([PERSON | {"birthDate": born}])[1])

    assert (asks_for_temperature("2023-01-01"), asks_for_temperature("1960-01-01")) == (True, False)


def test_only_what_the_concerned_model_reads_is_fetched_and_each_search_is_bounded():
    _, calls, trips = staged([PERSON, observation(value=14.5)])
    [phosphate] = [url for url in calls if "?patient=p&code=" in url and "2777-1" in url]
    assert "date=ge2025-" in phosphate and trips == 2
    assert not [url for url in calls if "6301-6" in url or url.startswith("Encounter")]  # INR and stays
    medicines = [url for url in calls if url.startswith("MedicationRequest")]
    assert [
        "intent=order" in it and ("status=active" in it or "authoredon=ge" in it) for it in medicines
    ] == [True] * 2


def test_a_server_that_refuses_a_bound_is_asked_without_it():

    def refusing(url, page):
        if "authoredon" in url or "status=" in url:
            raise StatusError(400)
        return page

    lithium = resource(
        "MedicationRequest",
        status="active",
        intent="order",
        medicationCodeableConcept=concept("42351", RXNORM),
    )
    made = fetched([PERSON, observation(value=11.5), lithium], habit=refusing)
    assert (made.unavailable, "on lithium" in said(made)["hypercalcaemia"]) == (frozenset(), True)


def test_a_prefetch_with_many_more_pages_gives_way_to_a_dated_search():
    old = [observation("2951-2", 140, "mmol/L", effectiveDateTime=ago(3000 + day)) for day in range(1000)]
    asked = []
    made = fetched(
        [PERSON, *old, observation(value=14.5)],
        prefetched=active(),
        habit=lambda url, page: asked.append(url) or page,
    )
    assert said(made)["hypercalcaemia"].startswith("Severe") and not made.unavailable
    assert not [url for url in asked if "start=" in url]


def test_dated_templates():
    assert templates(active().searches, dated=True)["temperature"].endswith("&date=ge{{today() - 32 days}}")
    assert (
        "today"
        not in str(templates(active().searches)) + templates(active().searches, dated=True)["conditions"]
    )


@settings(max_examples=150)
@given(
    st.dictionaries(
        st.sampled_from([2, 40, 200, 340, 700, 1100, 1500]),
        st.tuples(st.floats(13, 15.5), st.sampled_from([82, 88, 92]), st.sampled_from([200, 350])),
        max_size=6,
    ),
    st.sets(st.sampled_from([2, 40, 200, 700]), max_size=3),
    st.sampled_from(["1940-01-01", "1960-01-01", "1995-01-01"]),
)
def test_counts_that_seem_steady_get_the_advice_of_the_whole_record(counts, stays, born):
    sent = [
        PERSON | {"birthDate": born},
        *(it for days, (hb, *rest) in counts.items() for it in count(days, round(hb, 1), *rest)),
    ]
    sent += [
        resource(
            "Encounter",
            status="finished",
            period={"start": ago(days + 1), "end": ago(days - 1)},
            **{"class": {"code": "IMP"}},
        )
        for days in stays
    ]
    assert said(staged(sent)[0]) == said(chart(*sent))


@needs_shared
@pytest.mark.slow
def test_each_mimic_patient_gets_the_whole_answer_in_a_median_of_at_most_four_round_trips():
    records = defaultdict(list)
    for path in sorted((SHARED / "data/fhir/mimic-demo").glob("*.ndjson.gz")):
        for it in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
            records[
                it["subject"]["reference"].removeprefix("Patient/") if "subject" in it else it["id"]
            ].append(it)
    now, every = NOW + 86_400, []
    for patient, resources in records.items():
        made, calls, trips = staged(resources, patient, now)
        assert (said(made), made.unavailable) == (
            said(READER.chart(patient, decoded(*resources), now)),
            frozenset(),
        )
        every.append((trips, len(calls)))
    print(f"Round trips: median {statistics.median(it[0] for it in every)}, most {max(every)}")
    assert statistics.median(it[0] for it in every) <= 4
