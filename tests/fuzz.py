"""Coverage-guided fuzzing with atheris: `python -m tests.fuzz request|file|unit|table [SECONDS]`.

A target may refuse its input with our own error. Any other exception is a fault.
"""

import json
import sys
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["cds", "fhir_mappings", "hooks", "models"]):
    from cds.demo.ehr import hook_request
    from cds.demo.patients import made_up_patients
    from cds.files.blocks import stream_blocks
    from cds.files.charts import charts
    from cds.files.facts import extract
    from cds.store.record.records import pack_chart, unpack_chart
    from fhir_mappings.as_of import AsOf
    from fhir_mappings.reader import Reader
    from fhir_mappings.resources import decode, flatten
    from fhir_mappings.searches import searches
    from fhir_mappings.terminology import Terminology
    from hooks.cards import advice_card, unchecked_card
    from hooks.feedback import read_feedback
    from hooks.prefetch import Gathered
    from hooks.wire import Refusal, draft_orders, read_request, request_decoder
    from models.catalogue import shipped
    from models.core.advice import advise
    from models.core.errors import LabcardsError
    from models.tables import read_rows

    MODELS = shipped()

NOW = datetime(2026, 6, 30, tzinfo=UTC)
PATIENTS = made_up_patients(NOW)
READER = Reader(Terminology())
SEARCHES = searches([it for model in MODELS.values() for it in model.all_inputs], READER.terminology)
DECODER = request_decoder(SEARCHES)
SCRATCH = Path(tempfile.mkdtemp())


def to_cards(chart):
    chart = unpack_chart(pack_chart(chart))
    for model in MODELS.values():
        [assessment] = model.assess([chart])
        assert (assessment.result is not None) == (assessment.status == "scored")
        if advice := advise(assessment):
            assert len(advice.summary) < 140
            advice_card("id", model, assessment, advice, frozenset(), None)
        unchecked_card("id", [(model, assessment)])


def request(data):
    with suppress(Refusal):
        read_feedback(data)
    with suppress(Refusal):
        call = read_request(data, "order-sign", DECODER)
        READER.drafts(draft_orders(call.context))
        patient, server = call.context.patientId, call.fhirServer
        found = Gathered(patient, SEARCHES, prefetch := call.prefetch or {}, frozenset(), READER.read_many)
        resources = [
            *flatten(prefetch.get("patient") or decode(b'{"resourceType":"Basic"}')),
            *found.resources,
        ]
        to_cards(READER.chart(patient, resources, NOW.timestamp(), server=server, known=found.facts))


def file(data):
    pieces = [
        piece for block in stream_blocks("f", [data]) for piece in extract(READER, block, 1).pieces.values()
    ]
    for chart in charts(pieces, AsOf()):
        to_cards(chart)


def unit(data):
    value, _, text = data.decode(errors="replace").partition(" ")
    for result in PATIENTS[0].resources[1:3] + PATIENTS[1].resources[4:7]:
        for written in (
            {"valueQuantity": {"value": 5, "unit": text}},
            {"valueQuantity": None, "valueString": f"{value} {text}"},
        ):
            READER.explain(decode(json.dumps(result | written).encode()))


def table(data):
    (path := SCRATCH / "table.csv").write_bytes(data)
    with suppress(LabcardsError):
        read_rows(path, ["code"])


SEEDS = {
    request: [
        json.dumps(hook_request(it, {"a": "Patient/1", "b": "Observation", "c": "Condition"}, "u"))
        for it in PATIENTS
    ],
    file: ["\n".join(map(json.dumps, it.resources)) for it in PATIENTS],
    unit: ["<0.2 mmol/L", "12 x10E3/uL", "1,5 10*9/L", "98.6 [degF]"],
    table: ['Title\n\ncode;name\n1;"a;b"\n', "code,value\r\n1,2.5\r\n"],
}

if __name__ == "__main__":
    [target] = [it for it in SEEDS if it.__name__ == sys.argv[1]]
    (corpus := SCRATCH / "corpus").mkdir()
    for number, seed in enumerate(SEEDS[target]):
        (corpus / str(number)).write_text(seed)
    seconds = sys.argv[2] if len(sys.argv) > 2 else 60
    options = [
        f"-max_total_time={seconds}",
        "-timeout=10",
        "-rss_limit_mb=1024",
        f"-artifact_prefix={SCRATCH}/",
    ]
    atheris.Setup([sys.argv[0], str(corpus), *options], target)
    atheris.Fuzz()
