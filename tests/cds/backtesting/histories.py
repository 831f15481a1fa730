"""Made-up records as an EHR would write them, state by state, so that any day's true chart is known."""

import random
from datetime import date, timedelta
from itertools import count

from tests.cds.fhir_files import patient, result

FIRST = date(2025, 3, 1)
DAYS = 40
LABS = [
    ("17861-6", "mg/dL", 9, 14.5),
    ("718-7", "g/dL", 6, 14),
    ("787-2", "fL", 70, 95),
    ("2160-0", "mg/dL", 0.7, 3),
    ("2951-2", "mmol/L", 118, 140),
    ("1975-2", "mg/dL", 0.5, 8),
    ("6301-6", "{INR}", 1, 2.5),
    ("2823-3", "mmol/L", 3, 5),  # no model reads it
]
DIAGNOSES = ["K74.60", "K74.60", "R18.8", "E21.0", "C18.9", "I85.01", "N18.4", "Z51.5"]


def on(day):
    return (FIRST + timedelta(day)).isoformat()


def coded(code, system="http://hl7.org/fhir/sid/icd-10-cm"):
    return {"coding": [{"system": system, "code": code}]}


def about(kind, id, who="p", **fields):
    return {"resourceType": kind, "id": f"{who}-{id}", "subject": {"reference": f"Patient/{who}"}} | fields


def diagnosis(code, who="p", **fields):
    return about("Condition", code, who, code=coded(code), **fields)


def stay(start, end=None, who="p"):
    period = {"start": start} | ({"end": end} if end else {})
    status = "finished" if end else "in-progress"
    return about("Encounter", f"stay-{start[:10]}", who, status=status, period=period) | {
        "class": {"code": "IMP"}
    }


class History:
    """`writes` has the day of each write, the resource as it then stood, and whether exports keep it."""

    def __init__(self, seed, who="p"):
        self.chance, self.who, self.writes, self._ids = random.Random(seed), who, [], count()
        self.zone = self.chance.choice(["Z", "-08:00", "+10:00"])
        self.writes.append((-1, patient(who), False))
        if self.chance.random() < 0.3:
            day = self.chance.randrange(DAYS // 2, DAYS)
            self._write(day, patient(who) | {"deceasedDateTime": self._at(day)})
        for make in [self._lab] * 70 + [self._diagnosis] * 4 + [self._order] * 3 + [self._procedure]:
            make(self.chance.randrange(DAYS))
        for first in (0, 20):
            self._stay(first + self.chance.randrange(8))
        self.writes.sort(key=lambda it: it[0])

    def on(self, day):
        """What the EHR would serve at the end of that day."""
        return list(
            {(it["resourceType"], it["id"]): it for when, it, _ in self.writes if when <= day}.values()
        )

    def export(self, day=10**6):
        last = self.on(day)
        return last + [it for when, it, kept in self.writes if kept and when <= day and it not in last]

    def _at(self, day):
        return f"{on(day)}T{self.chance.choice(['00:30', '06:00', '14:00', '23:30'])}:00{self.zone}"

    def _write(self, day, resource, kept=False):
        self.writes.append((day, resource | {"meta": {"lastUpdated": self._at(day)}}, kept))

    def _later(self, day):
        return day + self.chance.randint(1, 9)

    def _new(self, kind, **fields):
        return about(kind, next(self._ids), self.who, **fields)

    def _lab(self, day):
        chance = self.chance
        loinc, unit, low, high = chance.choice(LABS)
        unit = "furlongs" if chance.random() < 0.04 else unit
        known = self._later(day) if chance.random() < 0.25 else day
        lab = result(self.who, loinc, round(chance.uniform(low, high), 1), unit, self._at(day))
        lab |= {"id": f"{self.who}-{next(self._ids)}", "issued": f"{on(known)}T23:45:00{self.zone}"}
        fate, later = chance.random(), self._later(known)
        self._write(known, lab, kept=fate < 0.1)  # without the first copy, its value would be lost
        corrected = {"status": "corrected", "valueQuantity": {"value": low, "unit": unit}}
        if fate < 0.1:
            self._write(later, lab | corrected)
        elif fate < 0.2:
            self._write(later, lab | corrected | {"id": f"{lab['id']}-again", "issued": self._at(later)})
        elif fate < 0.3:
            self._write(later, lab | {"status": "entered-in-error"})

    def _diagnosis(self, day):
        chance, later = self.chance, self._later(day)
        found = self._new("Condition", code=coded(chance.choice(DIAGNOSES)), recordedDate=self._at(day))
        found |= chance.choice([{}, {"onsetDateTime": on(day - chance.randrange(60))}])
        resolved, fate = {"clinicalStatus": coded("resolved", "")}, chance.randrange(7)
        self._write(day, found | ({"verificationStatus": coded("provisional", "")} if fate == 3 else {}))
        changes = [
            resolved | {"abatementDateTime": self._at(later)},
            resolved,
            {"verificationStatus": coded("entered-in-error", "")},
            {"verificationStatus": coded("refuted", "")},
        ]
        if fate < len(changes):
            self._write(later, found | changes[fate])

    def _order(self, day):
        drug = {
            "medicationCodeableConcept": {"text": self.chance.choice(["warfarin", "lithium", "ibuprofen"])}
        }
        kind, what, ends = self.chance.choice(
            [
                ("MedicationRequest", drug, ["stopped", "completed", "entered-in-error"]),
                ("ServiceRequest", {"code": coded("2731-8", "http://loinc.org")}, ["completed", "revoked"]),
            ]
        )
        order = self._new(kind, status="active", intent="order", authoredOn=self._at(day), **what)
        self._write(day, order)
        if self.chance.random() < 0.7:
            self._write(self._later(day), order | {"status": self.chance.choice(ends)})

    def _procedure(self, day):
        code = coded("73761001", "http://snomed.info/sct")  # colonoscopy
        self._write(
            day, self._new("Procedure", status="completed", code=code, performedDateTime=self._at(day))
        )

    def _stay(self, day):
        start, end = self._at(day), self._later(day)
        self._write(day, stay(start, who=self.who))
        self._write(end, stay(start, self._at(end), self.who))
