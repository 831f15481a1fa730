"""A hook finds the results that no code finds, and asks no more of a server that has none."""

import asyncio
import json

import pytest

from cds.fhir_client.connections import StatusError
from cds.fhir_client.fetch_chart import fetch_chart
from cds.fhir_client.hiding import MOST_DOUBTS, SURVEY_CALLS, Hiding
from fhir_mappings.as_of import AsOf
from fhir_mappings.resources import decode
from tests.cds.fhir_client.test_fetch_chart import LABORATORY, PERSON, UNCODED, active, fetched, said
from tests.cds.fhir_client.test_stages import ago, count
from tests.fhir_mappings.records import CALCIUM, NOW, READER, concept, observation, resource
from tests.support.searching import answer

SHAPES = dict(zip(("reports", "identifier", "laboratory"), UNCODED, strict=True))
WELL = [PERSON, observation(category=LABORATORY), *count(3, 15.0)]


def hidden(place, value=15.2, days=1):
    code = concept(CALCIUM) | {"text": "Total calcium"}
    result = observation(value=value, code=code, category=LABORATORY, effectiveDateTime=ago(days))
    return {key: it for key, it in SHAPES[place](result).items() if it is not None}


def asked(resources, **options):
    """The advice, and the calls that Labcards made itself."""
    calls = []
    made = fetched(resources, habit=lambda url, page: calls.append(url) or page, **options)
    return said(made), calls[len(active().searches) + 1 if "prefetched" in options else 0 :]


@pytest.mark.parametrize("prefetched", [None, active()], ids=["fetched", "prefetched"])
@pytest.mark.parametrize("place", SHAPES)
def test_the_first_call_finds_a_hidden_calcium_and_later_ones_know_where_to_look(place, prefetched):
    hiding = Hiding()
    first = said(fetched([PERSON, hidden(place)], hiding=hiding, prefetched=prefetched))
    assert first["hypercalcaemia"].startswith("Severe") and hiding.known == {(place, "calcium_total")}
    # An older calcium by code would otherwise stand for this patient's.
    beside = [*WELL, hidden(place, days=0.1)]
    assert "15.2" in said(fetched(beside, hiding=hiding, prefetched=prefetched))["hypercalcaemia"]


def test_a_server_that_codes_its_blood_counts_may_not_code_its_calcium():
    made = fetched([PERSON, *count(3, 15.0), hidden("laboratory")], prefetched=active())
    assert "15.2" in said(made)["hypercalcaemia"]


def test_a_server_that_has_given_both_by_code_is_asked_no_more():
    hiding = Hiding()
    assert asked(WELL, hiding=hiding, prefetched=active()) == ({}, [])
    assert asked([PERSON], hiding=hiding, prefetched=active()) == ({}, [])
    assert len(asked([PERSON], hiding=hiding)[1]) == 5


def test_nor_is_one_that_never_has_either():
    hiding = Hiding()
    calls = [len(asked([PERSON], hiding=hiding, prefetched=active())[1]) for _ in range(MOST_DOUBTS + 1)]
    assert calls == [3] * MOST_DOUBTS + [0]


def test_a_hidden_result_that_only_one_model_reads_costs_a_well_adult_nothing():
    hiding = Hiding(known=frozenset({("laboratory", "pth")}))
    assert asked(WELL, hiding=hiding, prefetched=active()) == ({}, [])
    calls = asked([PERSON, observation(value=11.5)], hiding=hiding, prefetched=active())[1]
    assert calls == ["Observation?patient=p&category=laboratory&date=ge2025-12-30&_count=200"]


def test_once_a_server_has_withdrawn_a_report_hooks_ask_for_those():
    wrong = observation(value=15.2, category=LABORATORY)
    report = resource(
        "DiagnosticReport",
        status="entered-in-error",
        category=LABORATORY,
        effectiveDateTime=ago(1),
        result=[{"reference": f"Observation/{wrong['id']}"}],
    )
    hiding = Hiding(supplied={"calcium_total"})
    fetched([PERSON, wrong, report], wide=True, hiding=hiding)
    advice, [call] = asked([PERSON, wrong, report, *count(3, 15.0)], hiding=hiding, prefetched=active())
    assert advice == {} and "status=entered-in-error" in call


@pytest.mark.parametrize(("status", "advice"), [(503, {"hypercalcaemia": "unchecked"}), (403, {})])
def test_a_known_place_that_fails_is_a_gap_and_one_that_is_refused_is_the_integrators(status, advice):
    def failing(url, page):
        if "category=laboratory" in url:
            raise StatusError(status)
        return page

    hiding = Hiding(known=frozenset({("laboratory", "calcium_total")}))
    assert said(fetched(WELL, hiding=hiding, habit=failing)) == advice


def test_a_survey_after_the_answer_finds_what_an_ordinary_chart_gives_no_sign_of():
    hiding, sent = Hiding(calls=SURVEY_CALLS - 2), [*WELL, hidden("reports", 9.1, days=30)]

    async def get(url):
        return decode(json.dumps(answer(sent, url)).encode())

    async def call():
        deadline = asyncio.get_running_loop().time() + 60
        await fetch_chart(
            READER, active(), get, None, "p", AsOf(NOW, live=True), deadline, {}, "needed", hiding
        )
        at_the_answer = hiding.known
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        return at_the_answer, hiding.known

    assert [asyncio.run(call()) for _ in range(2)] == [
        (set(), set()),
        (set(), {("reports", "calcium_total")}),
    ]
