"""FHIR dates and times as seconds since the epoch."""

import re
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from fhir_mappings.cache import Cache
from models.core.chart import DAY

# A time with no zone is read as UTC, and may really be this much earlier.
ZONE_SLACK = 14 * 3600.0

_SHAPE = re.compile(r"[12]\d{3}(?:-\d\d(?:-\d\d(?:[T ]\d\d:\d\d[0-9:.Z+-]{0,20})?)?)?", re.ASCII)


_AGO = re.compile(r"\b(\d{1,3}) ?(hour|day|week|month|year)s?\b(?! old| of age)", re.ASCII)


class Moment(Struct, frozen=True, gc=False):
    time: float  # its start
    date: str
    zoned: bool
    span: float = 0.0  # the length of a bare month or year


# The results of one sample share a time. A plain dict, so that the hot path can look without a call.
PARSED: dict[str, Moment] = {}


def moment(text: str) -> Moment | None:
    """None for what is not a FHIR date or time."""
    if found := PARSED.get(text):
        return found
    if text[16:17] == ":":  # whole times seldom repeat in a shuffled export, but their parts do
        day, minute, ending = DAYS[text[:10]], _MINUTES[text[10:16]], _ENDINGS[text[16:]]
        if day and minute and ending:
            found = Moment(day.time + minute.time + ending.time, day.date, ending.zoned)
    else:
        found = _parse(text)
    if found:
        if len(PARSED) >= 2_048:
            PARSED.clear()
        PARSED[text] = found
    return found


def date_in_words(text: str, written: str) -> str:
    """A FHIR date from a date or year in some text, or from "3 days ago" and when that was written."""
    text, when = text[:100].lower(), moment(written)
    if when and (said := _AGO.search(text.replace("yesterday", "1 day ago"))):
        days = int(said[1]) * {"h": 1 / 24, "d": 1, "w": 7, "m": 30.4, "y": 365.25}[said[2][0]]
        return (datetime.fromtimestamp(when.time, UTC) - timedelta(days)).date().isoformat()
    dated = re.search(r"\b(19|20)\d\d(-\d\d){0,2}\b", text, re.ASCII)
    # A bare year says too little of the year in which it was written.
    return dated[0] if dated and dated[0] != written[:4] else ""


def is_future(time: float, zoned: bool, as_of: float, live: bool) -> bool:
    """At the present moment, what is stamped a little ahead is from a wrong clock or zone."""
    if live:
        return time > as_of + ZONE_SLACK
    # The last second of a day stands for that whole date in every zone, so the next date gets no slack.
    return time > as_of + (0.0 if zoned or as_of % DAY >= DAY - 1 else ZONE_SLACK)


def _parse(text: str) -> Moment | None:
    if _SHAPE.fullmatch(text) is None:
        return None
    try:
        if len(text) < 10:
            year, _, month = text.partition("-")
            start = datetime(int(year), int(month or 1), 1, tzinfo=UTC)
            end = (start + timedelta(days=31 if month else 366)).replace(day=1)
            return Moment(start.timestamp(), start.date().isoformat(), False, (end - start).days * DAY)
        # FHIR allows a leap second, and Python does not.
        parsed = datetime.fromisoformat(f"{text[:17]}59{text[19:]}" if text[16:19] == ":60" else text)
    except ValueError:
        return None
    if parsed.tzinfo is None:
        return Moment(parsed.replace(tzinfo=UTC).timestamp(), text[:10], False)
    return Moment(parsed.timestamp(), text[:10], True)


DAYS = Cache(_parse)
_MINUTES = Cache[str, Moment | None](lambda minute: _parse(f"1970-01-01{minute}"))
_ENDINGS = Cache[str, Moment | None](lambda ending: _parse(f"1970-01-01T00:00{ending}"))
