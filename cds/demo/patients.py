"""Made-up patients as FHIR resources, dated back from a given moment. No real person is among them."""

from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct

Json = dict[str, Any]

LOINC = "http://loinc.org"
SNOMED = "http://snomed.info/sct"
RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
FINDING = "urn:labcards:finding"

# The code and unit that this made-up laboratory reports each test in.
TESTS = {
    "calcium": ("17861-6", "mg/dL"),
    "albumin": ("1751-7", "g/dL"),
    "phosphate": ("2777-1", "mg/dL"),
    "alp": ("6768-6", "U/L"),
    "chloride": ("2075-0", "mmol/L"),
    "bicarbonate": ("1963-8", "mmol/L"),
    "bun": ("3094-0", "mg/dL"),
    "esr": ("4537-7", "mm/h"),
    "creatinine": ("2160-0", "mg/dL"),
    "sodium": ("2951-2", "mmol/L"),
    "bilirubin": ("1975-2", "mg/dL"),
    "inr": ("6301-6", "{INR}"),
    "haemoglobin": ("718-7", "g/dL"),
    "mcv": ("787-2", "fL"),
    "ferritin": ("2276-4", "ng/mL"),
    "platelets": ("777-3", "10*3/uL"),
    "wbc": ("6690-2", "10*3/uL"),
    "neutrophils": ("770-8", "%"),
    "lymphocytes": ("736-9", "%"),
    "monocytes": ("5905-5", "%"),
    "eosinophils": ("713-8", "%"),
    "crp": ("1988-5", "mg/L"),
    "alt": ("1742-6", "U/L"),
    "ggt": ("2324-2", "U/L"),
    "temperature": ("8310-5", "Cel"),
}


class MadeUpPatient(Struct):
    id: str
    story: str
    now: datetime
    resources: list[Json] = []
    order: Json = {}  # what the clinician is about to sign

    @classmethod
    def aged(cls, id: str, years: float, sex: str, story: str, now: datetime) -> "MadeUpPatient":
        born = (now - timedelta(days=years * 365.25 + 30)).date().isoformat()
        return cls(id, story, now, [{"resourceType": "Patient", "id": id, "gender": sex, "birthDate": born}])

    def labs(self, days_ago: float, **values: float) -> "MadeUpPatient":
        for test, value in values.items():
            code, unit = TESTS[test]
            quantity = {"value": value, "unit": unit, "system": "http://unitsofmeasure.org", "code": unit}
            self._observe(LOINC, code, days_ago, valueQuantity=quantity)
        return self

    def findings(self, days_ago: float, **values: bool | int) -> "MadeUpPatient":
        for name, value in values.items():
            field = "valueBoolean" if isinstance(value, bool) else "valueInteger"
            self._observe(FINDING, name.replace("_", "-"), days_ago, **{field: value})
        return self

    def condition(self, code: str, days_ago: float) -> "MadeUpPatient":
        active = _concept("http://terminology.hl7.org/CodeSystem/condition-clinical", "active")
        self._add(
            "Condition",
            clinicalStatus=active,
            code=_concept(SNOMED, code),
            onsetDateTime=self._time(days_ago),
        )
        return self

    def ordering(self, test: str, name: str) -> "MadeUpPatient":
        self.order = {
            "resourceType": "ServiceRequest",
            "id": f"{self.id}-order",
            "status": "draft",
            "intent": "order",
            "code": _concept(LOINC, TESTS[test][0]) | {"text": name},
            "subject": {"reference": f"Patient/{self.id}"},
        }
        return self

    def prescribing(self, code: str, name: str) -> "MadeUpPatient":
        self.order = {
            "resourceType": "MedicationRequest",
            "id": f"{self.id}-order",
            "status": "draft",
            "intent": "order",
            "medicationCodeableConcept": _concept(RXNORM, code) | {"text": name},
            "subject": {"reference": f"Patient/{self.id}"},
        }
        return self

    @property
    def order_name(self) -> str:
        return str((self.order.get("code") or self.order["medicationCodeableConcept"])["text"])

    def _observe(self, system: str, code: str, days_ago: float, **value: Any) -> None:
        time = self._time(days_ago)
        self._add("Observation", status="final", code=_concept(system, code), effectiveDateTime=time, **value)

    def _add(self, resource_type: str, **fields: Any) -> None:
        identity = {"resourceType": resource_type, "id": f"{self.id}-{len(self.resources)}"}
        self.resources.append(identity | {"subject": {"reference": f"Patient/{self.id}"}} | fields)

    def _time(self, days_ago: float) -> str:
        return (self.now - timedelta(days=days_ago)).isoformat(timespec="seconds")


def _concept(system: str, code: str) -> Json:
    return {"coding": [{"system": system, "code": code}]}


def made_up_patients(now: datetime | None = None) -> list[MadeUpPatient]:
    """One for each model, one whose signs are yet to be recorded, and one with nothing to find."""
    moment = now or datetime.now(UTC)

    def patient(name: str, years: float, sex: str, story: str) -> MadeUpPatient:
        return MadeUpPatient.aged(f"demo-{name}", years, sex, story, moment)

    def febrile_child(name: str, story: str) -> MadeUpPatient:
        return (
            patient(name, 3, "male", story)
            .findings(0.1, fever=True, illness_day=6, rash=True)
            .labs(0.1, temperature=39.4, wbc=15.2, neutrophils=64, lymphocytes=22, monocytes=6, eosinophils=4)
            .labs(0.1, haemoglobin=11.1, platelets=380, esr=62, crp=108, alt=70, ggt=85)
            .ordering("crp", "CRP")
        )

    falling = patient("colorectal", 67, "male", "Man of 67 whose blood counts have all been normal")
    for days, haemoglobin, mcv, platelets in (
        (1460, 15.6, 92, 228),
        (1100, 15.5, 92, 235),
        (730, 15.0, 90, 250),
        (370, 14.2, 87, 281),
        (3, 13.2, 83, 322),
    ):
        falling.labs(days, haemoglobin=haemoglobin, mcv=mcv, platelets=platelets)

    return [
        patient("hypercalcaemia", 62, "female", "Woman of 62, tired, with a raised calcium")
        .labs(
            1, calcium=11.6, albumin=4.1, phosphate=2.3, alp=78, chloride=108, bicarbonate=24, bun=14, esr=10
        )
        .ordering("calcium", "Calcium"),
        febrile_child("kawasaki", "Boy of 3 on day 6 of a fever").findings(
            0.1, conjunctival_injection=True, extremity_changes=True, oral_changes=True, cervical_node=False
        ),
        febrile_child("fever", "Boy of 3 with fever and a rash, not yet fully examined"),
        patient("varices", 55, "male", "Man of 55 with compensated cirrhosis, after an endoscopy")
        .condition("19943007", 900)
        .findings(10, large_varices=True, red_colour_signs=True, portal_gastropathy=False)
        .labs(2, bilirubin=1.1, inr=1.1, creatinine=0.8, sodium=139, albumin=3.8, platelets=96)
        .ordering("inr", "INR"),
        patient("cirrhosis", 58, "female", "Woman of 58 with cirrhosis and ascites, now jaundiced")
        .condition("19943007", 1500)
        .condition("389026000", 20)
        .findings(60, large_varices=False, red_colour_signs=False, portal_gastropathy=False)
        .labs(0.5, bilirubin=6.0, inr=1.5, creatinine=1.5, sodium=131, albumin=2.2)
        .ordering("creatinine", "Creatinine"),
        falling.ordering("haemoglobin", "Haemoglobin"),
        patient("well", 45, "female", "Woman of 45 with normal results")
        .labs(400, haemoglobin=13.6, mcv=90, platelets=250)
        .labs(2, calcium=9.4, albumin=4.3, haemoglobin=13.7, mcv=90, platelets=244)
        .ordering("haemoglobin", "Haemoglobin"),
    ]


def playground_patients() -> list[MadeUpPatient]:
    """Those, and some whose advice comes from the order or the rest of the chart, more than from a score."""
    now = datetime.now(UTC)

    def patient(name: str, years: float, sex: str, story: str) -> MadeUpPatient:
        return MadeUpPatient.aged(f"demo-{name}", years, sex, story, now)

    def with_ascites(name: str, years: float, sex: str, story: str) -> MadeUpPatient:
        return (
            patient(name, years, sex, story)
            .condition("19943007", 1200)
            .condition("389026000", 90)
            .findings(120, large_varices=False, red_colour_signs=False, portal_gastropathy=False)
            .labs(20, bilirubin=1.6, inr=1.3, creatinine=0.9, sodium=136, albumin=3.2, platelets=130)
        )

    unread = patient("unread", 70, "male", "Man of 70 whose calcium came in an unknown unit").labs(
        1, calcium=13.1
    )
    unread.resources[-1]["valueQuantity"] |= {"unit": "mg/dx", "code": "mg/dx"}
    return [
        *made_up_patients(now),
        with_ascites("nsaid", 61, "male", "Man of 61 with cirrhosis, about to get ibuprofen").prescribing(
            "5640", "Ibuprofen"
        ),
        with_ascites("kidney", 52, "female", "Woman of 52 with ascites and a rising creatinine")
        .labs(0.2, bilirubin=2.4, inr=1.5, creatinine=2.2, sodium=130, albumin=2.9)
        .ordering("creatinine", "Creatinine"),
        patient("thiazide", 74, "female", "Woman of 74 with a raised calcium, about to get a thiazide")
        .labs(3, calcium=11.2, albumin=4.0)
        .prescribing("5487", "Hydrochlorothiazide"),
        patient("anaemia", 71, "male", "Man of 71 with anaemia and a low ferritin")
        .labs(400, haemoglobin=14.4, mcv=89, platelets=240)
        .labs(2, haemoglobin=10.4, mcv=75, platelets=390, ferritin=8)
        .ordering("haemoglobin", "Haemoglobin"),
        unread.ordering("calcium", "Calcium"),
    ]
