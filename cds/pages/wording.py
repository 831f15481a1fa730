"""Dates and results as pages write them."""

import time
from datetime import UTC, datetime

from models.core.assessment import Used
from models.core.chart import DAY, YEAR, Chart, Entry
from models.core.vocabulary import ANALYTES

_RESULTS = {"insufficient-data": "Not settled", "not-applicable": "Does not apply"}


def day_of(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).astimezone().date().isoformat()


def ago(when: float | datetime) -> str:
    seconds = time.time() - (when.timestamp() if isinstance(when, datetime) else when)
    for unit, length in (("year", YEAR), ("month", YEAR / 12), ("day", DAY), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return f"{int(seconds / length)} {unit}s ago"
    return "just now" if seconds > -DAY else "in the future"


def answer(entry: Entry) -> str:
    name, value = entry.name, entry.value
    return Used(value, ANALYTES[name].unit).show() if name in ANALYTES else Used(bool(value)).show()


def result_name(result: str) -> str:
    return _RESULTS.get(result) or (f"Group {result}" if len(result) == 1 else result.capitalize())


def describe_patient(chart: Chart) -> str:
    age = chart.age
    if age is None:
        words = "age unknown"
    else:
        count, unit = (int(age * 12), "month") if age < 2 else (int(age), "year")
        words = f"{count} {unit}{'s' * (count != 1)}"
    return f"{words}, {chart.sex or 'sex unknown'}"
