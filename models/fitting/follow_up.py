"""How long each patient was followed, and within what time their outcome counts."""

import math
import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from models.core.errors import LabcardsError
from models.core.shapes import Floats, Integers
from models.fitting.cohort import Patients
from models.fitting.table import Table

_UNITS = {
    **dict.fromkeys(("d", "day", "days"), 1.0),
    **dict.fromkeys(("w", "wk", "wks", "week", "weeks"), 7.0),
    **dict.fromkeys(("m", "mo", "mos", "month", "months"), 365.25 / 12),
    **dict.fromkeys(("y", "yr", "yrs", "year", "years"), 365.25),
}
_NUMBERS = {"a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "ten": 10, "twelve": 12}
_FILLERS = {"of", "to", "in", "the", "or", "up", "at", "on", "until", "total", "duration", "length", "period"}
_WHEN = {"date", "time", *_UNITS}
_CONTACT = {"follow", "followed", "followup", "fu", "futime", "risk", "survival", "observation", "last"} | {
    *("contact", "seen", "censor", "censored", "censoring")
}
_DEATH = {"death", "died", "dead", "deceased", "mortality"}
_SYNONYMS = (_DEATH, {"bleed", "bled", "bleeding"}, {"cancer", "diagnosis", "diagnosed"})
_OF_AN_AGE = {"over", "under", "age", "aged"}
_NAME_IT = "--column 'HEADER=follow_up:days'"


@dataclass(frozen=True)
class FollowUp:
    horizon: float | None  # in days; None where nothing states one
    days: Floats | None  # to the event or the last contact; None where the outcome is as the table has it
    notes: list[str]
    hints: list[str]
    varies: bool = False  # patients were followed for different times, and no horizon evens that out


def span_in(text: str) -> float | None:
    """The whole days in a name such as "died_1y" or "death within a year"."""
    words = _words(text)
    for before, (first, second) in zip(["", *words], pairwise(words), strict=False):
        count, unit = (second, first) if first == "day" else (first, second)  # as in "dead by day 28"
        number = float(count) if count[0].isdigit() else len(unit) > 2 and _NUMBERS.get(count)
        if number and unit in _UNITS and before not in _OF_AN_AGE:
            return math.floor(number * _UNITS[unit]) or None
    return None


def same_span(one: float, other: float) -> bool:
    """Three months are 90 days."""
    return math.isclose(one, other, rel_tol=0.03)


def read_follow_up(
    patients: Patients,
    outcome: str,
    group: Integers,
    stated: float | None = None,
    claimed: float | None = None,
    start: Floats | None = None,
) -> FollowUp:
    """`stated` is the user's horizon and `claimed` the model's. Dates count from `as_of`, or else `start`."""
    if stated is not None and not 0 < stated < math.inf:
        raise LabcardsError("--horizon is a number of days above 0.")
    table, named = patients.table, span_in(outcome)
    contact, event = _columns(table, outcome)
    timed = " and ".join(event + contact)
    # An outcome within a year can be cut to 90 days by its times. It cannot be stretched.
    if named and stated and not same_span(named, stated) and (stated > named or not timed):
        raise LabcardsError(
            f"{outcome} is an outcome within {named:g} days, so it cannot be counted at {stated:g}."
            + (stated < named) * f" That needs each patient's follow-up: {_NAME_IT}."
        )
    if not timed:
        horizon = stated or named
        hints = [f"No column gives follow-up. If one does, give {_NAME_IT}."] if horizon or claimed else []
        notes = (
            [f"With no follow-up times, everyone is taken to have been followed for {horizon:g} days."]
            if horizon
            else []
        )
        return FollowUp(horizon, None, notes, hints)
    horizon = stated or claimed or named
    if horizon is None:
        note = f"No horizon is set, so the outcome counts however late it came, and {timed} is not used."
        hint = (
            "Give --horizon DAYS to count the outcome within a fixed time, and allow for those lost sooner."
        )
        return FollowUp(None, None, [note], [hint], varies=True)
    if named and not same_span(named, horizon):
        horizon = min(horizon, named)
    for headers in contact, event:
        if len(headers) > 1:
            raise LabcardsError(
                f"In {table.name}, follow-up could be {' or '.join(headers)}. "
                "Set one aside with --column 'HEADER=unused'."
            )
    notes = [f"Time to the outcome or the last contact is from {timed}."]
    if contact:
        days = _days(patients, contact[0], start)
    else:
        days = np.where(group == 1, np.nan, horizon)
        notes.append(f"Those without the outcome are taken to have been followed for {horizon:g} days.")
    if event:
        until_event = _days(patients, event[0], start)
        # A column such as time_to_event often holds the others' follow-up too.
        used = (group == 1) if contact else (group == 1) | ~np.isnan(until_event)
        days = np.where(used & ~(np.isnan(until_event) & _is_death(outcome)), until_event, days)
    if (early := days < 0).any():
        notes.append(f"{early.sum():,} had the outcome or left before they were scored, and are left out.")
    if (untimed := np.isnan(days) & (group >= 0)).any():
        notes.append(
            f"{untimed.sum():,} have no follow-up time ({(group[untimed] == 1).sum():,} with the outcome), "
            "and are left out."
        )
    return FollowUp(horizon, np.where(early, np.nan, days), notes, [])


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+(?:\.\d+)?", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower())


def _is_death(outcome: str) -> bool:
    return not _DEATH.isdisjoint(_words(outcome))


def _columns(table: Table, outcome: str) -> tuple[list[str], list[str]]:
    """The headers that may time the last contact, and those that may time the outcome."""
    own = {"event", "outcome", *_words(outcome)} - _WHEN - _FILLERS
    own = own.union(*(words for words in _SYNONYMS if words & own))
    stems = {word[:6] for word in own if word.isalpha()}  # "readmitted" is timed by readmission_date
    contact, event = [], []
    for header in table.headers:
        words = set(_words(table.meant(header)))
        rest = words - _FILLERS - _WHEN
        about_outcome = {word for word in rest - _CONTACT if word[:6] in stems}
        if header == table.header(outcome) or table.known(header) or rest - _CONTACT - about_outcome:
            continue
        if rest & _CONTACT:
            # By themselves, "risk", "censored" and "survival" are scores or states.
            if words & _WHEN or rest & {"follow", "followup", "futime", "last"} or "until" in words:
                contact.append(header)
        elif about_outcome:
            event += [header] * bool(words & _WHEN)
        elif "time" in words and "date" not in words and not table.holds_dates(header):
            contact.append(header)
    return contact, event


def _days(patients: Patients, header: str, start: Floats | None) -> Floats:
    table = patients.table
    if units := {_UNITS[word] for word in _words(table.meant(header)) if word in _UNITS}:
        days = table.numbers(header) * units.pop()
        if (days < 0).any():
            raise table.refusal(header, days < 0, "is negative")
        return patients.each(header, days)
    if not table.holds_dates(header):
        raise LabcardsError(
            f"Column {header} looks like follow-up, but has no unit. Head it like '{header} (days)', or give "
            f"--column '{header}=follow_up:days'. If it is something else, give --column '{header}=unused'."
        )
    if dated := table.find("as_of") or (start is None and table.find("date")):
        start = patients.every_date(dated)
    if start is None:
        raise LabcardsError(
            f"{header} holds dates, so {table.name} needs a column as_of: the day of scoring."
        )
    return patients.dates(header) - start
