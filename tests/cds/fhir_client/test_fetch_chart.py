"""A patient's chart from a server: what is found, what counts as a gap, and that every way in agrees."""

import asyncio
import json
import uuid
from datetime import UTC, datetime, timedelta
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cds
from cds.fhir_client.connections import StatusError
from cds.fhir_client.fetch_chart import fetch_chart
from cds.fhir_client.hiding import Hiding
from cds.scoring.active import ActiveModels
from cds.scoring.evaluate import evaluate
from cds.settings import Settings
from fhir_mappings.as_of import AsOf
from fhir_mappings.reader import Reader
from fhir_mappings.resources import decode
from fhir_mappings.site import load_terminology
from hooks.discovery import PATIENT_TOKEN, templates
from hooks.wire import read_request
from models.catalogue import shipped
from models.core.definition import ActiveVersion
from tests.fhir_mappings.records import (
    CALCIUM,
    HAEMOGLOBIN,
    NOW,
    READER,
    RXNORM,
    concept,
    condition,
    observation,
    resource,
    values,
)
from tests.support.searching import answer

MODELS = list(shipped().values())
RECORD_NUMBER = {"system": "urn:oid:1.2.3", "value": "42"}
PERSON = {
    "resourceType": "Patient",
    "id": "p",
    "birthDate": "1960-01-01",
    "gender": "male",
    "identifier": [RECORD_NUMBER],
}
LABORATORY = [concept("laboratory"), concept("LAB")]
ICD = "http://hl7.org/fhir/sid/icd-10-cm"


@cache
def active(reader=READER, **chosen):
    models = {ActiveVersion(it.id, it.version, False): it for it in MODELS}
    return ActiveModels(models, reader.terminology, MODELS, Settings(**chosen))


def fetched(
    resources,
    prefetched=None,
    wide=False,
    habit=lambda url, page: page,
    patient="p",
    reader=READER,
    size=200,
    hiding=None,
    **chosen,
):
    """`habit` may change any answer, or give None for a refusal. `prefetched` has the client's templates."""

    def ask(url):
        page = habit(url, answer(resources, url, size))
        return page and decode(json.dumps(page).encode())

    async def get(url):
        if (page := ask(url)) is None:
            raise StatusError(403)
        return page

    async def run():
        asked = templates(prefetched.searches) if prefetched else {}
        urls = {key: url.replace(PATIENT_TOKEN, patient) for key, url in asked.items()}
        pages = {key: page for key, url in urls.items() if (page := habit(url, answer(resources, url, size)))}
        call = {
            "hook": "",
            "hookInstance": "1",
            "context": {"userId": "u", "patientId": "p"},
            "prefetch": pages,
        }
        prefetch = read_request(json.dumps(call).encode(), "", active(reader, **chosen).decoder).prefetch
        deadline = asyncio.get_running_loop().time() + 60
        return await fetch_chart(
            reader,
            active(reader, **chosen),
            get,
            None,
            patient,
            AsOf(NOW, live=True),
            deadline,
            prefetch,
            "wide" if wide else "needed",
            hiding,
        )

    return asyncio.run(run())[0]


def said(chart):
    results = evaluate([(chart, MODELS)])[0]
    return {
        it.model.id: it.advice.summary if it.advice else "unchecked"
        for it in results
        if it.advice or it.assessment.unchecked
    }


def warning(code, text, kind="Observation"):
    issue = {
        "severity": "warning",
        "code": "suppressed" if code == "59204" else "processing",
        "diagnostics": text,
    }
    note = {"resource": {"resourceType": "OperationOutcome", "issue": [issue | {"details": concept(code)}]}}
    return lambda url, page: page | {"entry": [*page["entry"], note]} if url.startswith(f"{kind}?") else page


@pytest.mark.parametrize(
    ("habit", "unchecked"),
    [
        (warning("4119", "This may not be the entire record."), []),
        (warning("59204", "Client not authorized for Condition - Dental Finding.", "Condition"), []),
        (warning("59204", "Client not authorized for Observation - SmartData Elements."), []),
        (warning("59204", "Client not authorized for Outside Record."), []),
        (warning("59204", "Client not authorized for Observation - Vitals."), []),  # of an adult
        (
            warning("59204", "Client not authorized for Observation - Labs."),
            ["colorectal", "hypercalcaemia", "varices"],
        ),
        (
            warning("59204", "Client not authorized for Condition - Problems.", "Condition"),
            ["cirrhosis", "varices"],
        ),
        (lambda url, page: None if "QuestionnaireResponse" in url or "component-code" in url else page, []),
        (
            lambda url, page: (
                None if url.startswith("MedicationRequest") and "intent=order" not in url else page
            ),
            [],
        ),
    ],
)
def test_only_a_gap_that_a_model_reads_counts(habit, unchecked):
    assert said(fetched([PERSON, observation()], habit=habit)) == dict.fromkeys(unchecked, "unchecked")


def test_a_site_can_accept_a_gap():
    history = warning("59204", "Client not authorized for Condition - Medical History.", "Condition")
    assert said(fetched([PERSON], habit=history))
    assert not said(fetched([PERSON], habit=history, accepted_gaps=("Condition - Medical History",)))
    assert not fetched(
        [PERSON], habit=lambda url, page: None if "Procedure" in url else page, accepted_gaps=("procedures",)
    ).unavailable


def test_a_dangerous_result_on_the_page_in_hand_is_kept_with_the_caveat():
    sent = [PERSON, observation(value=14.5), observation("1751-7", 4, "g/dL")]
    chart = fetched(sent, size=1, habit=lambda url, page: None if "start=" in url else page)
    assert (values(chart), "calcium_total" in chart.unavailable) == ({"calcium_total": [14.5]}, True)


def test_a_server_that_ignores_a_parameter_is_not_read_to_the_end():
    asked, others = [], [observation(subject={"reference": "Patient/other"}) for _ in range(3)]

    def ignoring(url, page):
        asked.append(url)
        return (
            answer(others, "Observation?", 1)
            if "component-code" in url or "subject:identifier" in url
            else page
        )

    chart = fetched([PERSON], wide=True, habit=ignoring)
    assert (chart.set_aside, chart.unavailable, [it for it in asked if "start=" in it]) == (
        [],
        frozenset(),
        [],
    )


def test_templates_from_before_a_local_code_was_added_do_not_hide_its_results(tmp_path):
    (path := tmp_path / "site.csv").write_text("system,code,name\nurn:lab,CA,calcium_total\n")
    reader, sent = Reader(load_terminology([path])), [PERSON, observation("CA", 14.5, system="urn:lab")]
    assert values(fetched(sent, prefetched=active(), reader=reader)) == {"calcium_total": [14.5]}
    refused = fetched(
        sent, prefetched=active(), reader=reader, habit=lambda url, page: None if "urn:lab" in url else page
    )
    assert said(refused) == {"hypercalcaemia": "unchecked"}


def test_a_result_that_is_mapped_by_its_name_is_searched_for(tmp_path):
    (path := tmp_path / "site.csv").write_text("system,code,name\ntext,Kalk,calcium_total\n")
    sent = [PERSON, observation(value=14.5, code={"text": "Kalk"}, category=LABORATORY)]
    assert values(fetched(sent, reader=Reader(load_terminology([path])))) == {"calcium_total": [14.5]}


def test_a_medication_that_is_only_a_reference_is_fetched():
    order = resource(
        "MedicationRequest",
        status="active",
        intent="order",
        medicationReference={"reference": "Medication/m"},
    )
    warfarin = {"resourceType": "Medication", "id": "m", "code": concept("11289", RXNORM)}
    whole = fetched([PERSON, order, warfarin], prefetched=active())
    assert whole.has("anticoagulant") and from_files([PERSON, order, warfarin]).findings == whole.findings
    assert "anticoagulant" in fetched([PERSON, order], prefetched=active()).unavailable
    alone = from_files([PERSON, order])
    assert (alone.findings, [it.reason for it in alone.set_aside]) == ({}, ["unsure-name"])


def test_in_files_an_identifier_that_is_nobodys_or_two_patients_is_not_passed_over():
    result = observation(value=14.5, subject={"identifier": RECORD_NUMBER})
    assert said(from_files([PERSON, PERSON | {"id": "twin"}, result])) == {"hypercalcaemia": "unchecked"}
    with pytest.warns(UserWarning, match="1 results name no patient"):
        from_files([PERSON | {"identifier": []}, result])


def link(kind, other):
    return {"link": [{"type": kind, "other": {"reference": f"Patient/{other}"}}]}


def test_merged_records_are_followed_either_way_and_one_that_cannot_be_read_is_a_gap():
    retired = {"resourceType": "Patient", "id": "old", "birthDate": "2020-01-01"} | link("replaced-by", "p")
    sent = [
        PERSON | link("replaces", "old"),
        retired,
        observation(value=14.5, subject={"reference": "Patient/old"}),
    ]
    survivor, asked_as_retired = fetched(sent), fetched(sent, patient="old")
    assert values(survivor) == values(asked_as_retired) == {"calcium_total": [14.5]}
    assert (survivor.merged, asked_as_retired.replaced_by, int(asked_as_retired.age)) == (("old",), "p", 66)
    assert values(fetched([sent[0], sent[2]])) == {"calcium_total": [14.5]}
    assert (
        said(fetched(sent, habit=lambda url, page: None if "old" in url else page))["hypercalcaemia"]
        == "unchecked"
    )


def _inside(kind, field):
    def shape(result):
        held = {key: result[key] for key in ("code", "valueQuantity")} if field == "component" else result
        return result | {
            "resourceType": kind,
            "code": {"text": "Panel"},
            "valueQuantity": None,
            field: [held],
        }

    return shape


# The ways in which a server may hold one result. Only the wide searches find the second group.
CODED = [
    lambda it: it,
    _inside("Observation", "component"),
    lambda it: it | {"subject": {"reference": "Patient/old"}},
]
UNCODED = [
    _inside("DiagnosticReport", "contained"),
    lambda it: it | {"subject": {"identifier": RECORD_NUMBER}},
    lambda it: it | {"code": {"text": it["code"]["text"]}},
]
TESTS = {
    "Total calcium": (CALCIUM, "mg/dL", [9.4, 11.5, 14.8]),
    "Haemoglobin": (HAEMOGLOBIN, "g/dL", [14.5, 11, 6.2]),
    "Ferritin": ("2276-4", "ng/mL", [8, 150]),
    "Bilirubin": ("1975-2", "mg/dL", [1, 9]),
    "Sodium": ("2951-2", "mmol/L", [139, 118]),
}


@st.composite
def records(draw, shapes):
    sent = [
        PERSON | link("replaces", "old"),
        {"resourceType": "Patient", "id": "old"} | link("replaced-by", "p"),
    ]
    sent += [condition(code, ICD) for code in draw(st.sets(st.sampled_from(["K74.60", "R18.8", "C50.9"])))]
    for text, days in sorted(
        draw(st.sets(st.tuples(st.sampled_from(list(TESTS)), st.sampled_from([1, 20, 400])), max_size=6))
    ):
        code, unit, usual = TESTS[text]
        when = (datetime.fromtimestamp(NOW, UTC) - timedelta(days)).isoformat()
        result = observation(
            value=draw(st.sampled_from(usual)),
            unit=unit,
            code=concept(code) | {"text": text},
            effectiveDateTime=when,
            category=LABORATORY,
        )
        sent.append({key: it for key, it in draw(st.sampled_from(shapes))(result).items() if it is not None})
    return sent


def from_files(sent):
    return next(it for it in cds.read_charts(sent, NOW, processes=1) if it.patient == "p")


@settings(max_examples=40)
@given(records(CODED))
def test_a_patient_gets_the_same_advice_by_file_search_and_hook(sent):
    ways = [fetched(sent, prefetched=active()), fetched(sent, size=2), fetched(sent, wide=True)]
    assert list(map(said, ways)) == [said(from_files(sent))] * 3


@settings(max_examples=40)
@given(records(CODED + UNCODED))
def test_and_so_with_results_that_no_code_finds(sent):
    """Once the server has shown where it keeps them."""
    hiding = Hiding()
    ways = [
        fetched(sent, wide=True, hiding=hiding),
        fetched(sent, hiding=hiding, size=2),
        fetched(sent, hiding=hiding, prefetched=active()),
        fetched(sent, prefetched=active(wide_searches=True), wide_searches=True),
    ]
    assert list(map(said, ways)) == [said(from_files(sent))] * 4


@settings(max_examples=40)
@given(records(CODED + UNCODED[-1:]))
def test_and_from_the_first_call_with_results_known_by_name(sent):
    assert said(fetched(sent)) == said(from_files(sent))


def _spoilt(field, value):
    return lambda it: it | {field: it[field] | value} if field in it else it


DAMAGE = [
    _spoilt("valueQuantity", {"unit": "furlongs"}),
    _spoilt("valueQuantity", {"unit": ""}),
    _spoilt("valueQuantity", {"value": "high"}),
    _spoilt("code", {"coding": [{"system": "urn:lab", "code": str(uuid.UUID(int=1))}]}),
    lambda it: it | {"status": "unknown"},
    lambda it: it | {"effectiveDateTime": "last week"},
    lambda it: it | {"valueQuantity": {}, "dataAbsentReason": concept("masked")},
]


@settings(max_examples=100)
@given(records(CODED[:1]), st.data())
def test_no_damage_turns_a_card_into_silence_without_a_word(sent, data):
    before = said(fetched(sent, wide=True))
    damage, chosen = (
        data.draw(st.sampled_from(DAMAGE)),
        data.draw(st.sets(st.sampled_from([it["id"] for it in sent]))),
    )
    damaged = [
        damage(it) if it["id"] in chosen and it["resourceType"] == "Observation" else it for it in sent
    ]
    lost = data.draw(st.sampled_from(["start=1", "start=2", "Condition?", "nothing"]))
    after = said(fetched(damaged, wide=True, size=1, habit=lambda url, page: None if lost in url else page))
    assert before.keys() <= after.keys()
