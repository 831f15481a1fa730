"""Plain vitamin D is right in mild hyperparathyroidism. Calcium and the active forms are not."""

import pytest

from models.catalogue import shipped
from models.core.advice import advise
from tests.fhir_mappings.records import READER, RXNORM, concept, decoded, resource
from tests.models.charts import chart

MODEL = shipped()["hypercalcaemia"]
PLAIN = {"text": "Colecalciferol 800 unit capsules"}


def warned_of(*drugs, **inputs):
    patient = chart(**{"calcium_total": 11, "hyperparathyroidism": True} | inputs)
    orders = (resource("MedicationRequest", status="draft", medicationCodeableConcept=it) for it in drugs)
    patient.drafts = READER.drafts(decoded(*orders))
    advice = advise(MODEL.assess([patient])[0])
    return len(advice.drafts) if advice else 0


@pytest.mark.parametrize(
    ("drug", "warnings"),
    [
        (PLAIN, 0),
        (concept("1367410", RXNORM), 0),
        ({"text": "Vitamin D3 1000 IU"}, 0),
        ({"text": "Calcium + vitamin D"}, 1),
        ({"text": "Adcal-D3 (colecalciferol)"}, 1),
        ({"text": "Calcitriol (vitamin D)"}, 1),
        ({"text": "1,25-dihydroxy vitamin D"}, 1),
        (concept("1297389", RXNORM), 1),
        ({"coding": [{"system": RXNORM, "code": code} for code in ("1897", "2418")]}, 1),
    ],
)
def test_only_plain_vitamin_d_is_spared(drug, warnings):
    assert warned_of(drug) == warnings


@pytest.mark.parametrize(
    "inputs",
    [{"calcium_total": 12.5}, {"hyperparathyroidism": None}, {"granulomatous_disease": True}, {"pth": 8}],
)
def test_it_is_still_warned_of_elsewhere(inputs):
    assert warned_of(PLAIN, **inputs) == 1


def test_a_thiazide_beside_it_is_warned_of_alone():
    assert warned_of(PLAIN, {"text": "Indapamide"}) == 1
