"""`cds backtest` on simulated hospital records.

python -m benchmarks.backtest [--quick] [--observations N]

The values are made up, and good only for timing. Each row is a whole process, start-up included.
"""

import argparse
import json
import random
import tempfile
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import count
from pathlib import Path

from benchmarks.files import measure
from harness.export import CIRRHOSIS, TESTS

# The share of patients who are admitted, and their stays' shortest and longest lengths in days.
MIXES = {
    "Outpatients": (0, 0, 0),
    "A hospital: a quarter admitted, for 2 to 60 days": (0.25, 2, 60),
    "Every patient in hospital for a year": (1, 365, 365),
}
_PANELS = (TESTS[:9], TESTS[9:18], TESTS[18:22], TESTS[22:])
# What illness multiplies, as it comes and goes.
_ILL = {"Haemoglobin": 0.6, "MCV": 0.85, "Calcium": 1.25, "Creatinine": 2.5, "Bilirubin": 4, "INR": 1.6}


def _patient(number: int, mix: tuple[float, int, int], chance: random.Random) -> Iterator[dict[str, object]]:
    id, serial = f"sim-{number}", count()

    def about(kind: str, **fields: object) -> dict[str, object]:
        subject = {"reference": f"Patient/{id}"}
        return {"resourceType": kind, "id": f"{id}-{next(serial)}", "subject": subject, **fields}

    def at(day: int, hour: int) -> str:
        return f"{date(2021, 1, 1) + timedelta(day)}T{hour:02}:00:00-05:00"

    def diagnosis(code: str, day: int) -> dict[str, object]:
        coding = {"system": "http://hl7.org/fhir/sid/icd-10-cm", "code": code}
        return about("Condition", code={"coding": [coding]}, recordedDate=at(day, 12))

    yield {
        "resourceType": "Patient",
        "id": id,
        "gender": ("female", "male")[number % 2],
        "birthDate": f"{1935 + number % 65}-06-15",
    }
    draws = [(day, 9, chance.sample(_PANELS, chance.randint(1, 2))) for day in chance.sample(range(1800), 8)]
    is_admitted = chance.random() < mix[0]
    if is_admitted:
        first, length = chance.randrange(1400), round(mix[1] + (mix[2] - mix[1]) * chance.random() ** 4)
        period = {"start": at(first, 3), "end": at(first + length, 15)}
        yield about("Encounter", status="finished", period=period) | {"class": {"code": "IMP"}}
        for day in range(first, first + length + 1):
            draws += (day, 5, _PANELS[: chance.randint(2, 4)]), (day, 17, _PANELS[: chance.randint(0, 2)])
            given = {"medicationCodeableConcept": {"text": "warfarin"}, "effectiveDateTime": at(day, 18)}
            yield from [about("MedicationAdministration", status="completed", **given)] * (number % 3 == 0)
    for code, share in (CIRRHOSIS, 0.3 if is_admitted else 0.02), ("N18.4", 0.1), ("C18.9", 0.02):
        if chance.random() < share:
            yield diagnosis(code, chance.randrange(1800))
    ill = {name: 0.0 for name in _ILL if chance.random() < (0.5 if is_admitted else 0.1)}
    for day, hour, panels in sorted(draws):
        ill = {name: min(max(it + chance.gauss(0.02, 0.2), 0), 1) for name, it in ill.items()}
        for test in (test for panel in panels for test in panel):
            mean = test.mean * _ILL.get(test.text, 1) ** ill.get(test.text, 0)
            value = round(chance.gauss(mean, test.deviation / 2), 1)
            yield about(
                "Observation",
                meta={"versionId": "1", "lastUpdated": at(day + 1, 2)},
                status="corrected" if chance.random() < 0.005 else "final",
                code={"coding": [{"system": "http://loinc.org", "code": test.loinc}], "text": test.text},
                effectiveDateTime=at(day, hour),
                issued=at(day + (chance.random() < 0.02), hour + 2),
                valueQuantity={"value": value, "unit": test.unit, "code": test.unit},
            )


def write_export(file: Path, observations: int, mix: tuple[float, int, int]) -> None:
    chance, numbers = random.Random(0), count()
    with file.open("w") as output:
        while observations > 0:
            for resource in _patient(next(numbers), mix, chance):
                observations -= resource["resourceType"] == "Observation"
                output.write(json.dumps(resource) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time `cds backtest` on simulated hospital records.")
    parser.add_argument("--quick", action="store_true", help="20,000 Observations")
    parser.add_argument("--observations", type=int, default=1_000_000)
    options = parser.parse_args()
    print("| Simulated records | Time (s) | CPU (s) | Largest process (MB) |\n|---|---:|---:|---:|")
    for name, mix in MIXES.items():
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "export.ndjson")
            write_export(file, 20_000 if options.quick else options.observations, mix)
            row = measure("cds", "backtest", file, "--json", "-o", Path(folder, "report.html"))
        print(f"| {name} | {row.seconds:.0f} | {row.cpu_seconds:.0f} | {row.megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
