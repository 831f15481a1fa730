"""A model's words for a calculator, which has no record and no dates but the user's own "how long ago"."""

import re
from collections.abc import Mapping

_NO_RECORD = {
    r"No hepatology referral is on record in the last year": "This assumes no referral in the last year",
    r"\bis on record since\b": "was diagnosed on",
    r"\bsigns are recorded\b": "signs are answered",
    r"\bare recorded as\b": "are",
    r"\bsince on record\b": "since",
    r"\bwith cancer on record\b": "with cancer",
    r"\bNo record of ([^.<]+)": r"No \1 was entered",
    r" (?:is|are) (?:on (?:the )?record|(?:already )?recorded)\b(?: recently)?": " was entered",
    r" on (?:the )?record\b": " entered",
    r"\bThe record shows\b": "You entered",
    r"\b([Tt])he chart does not show\b": r"\1he answers do not show",
    r"\b([Nn])ot recorded\b": r"\1ot entered",
    r", and record how long\b": ", and enter how long",
    r"\bAn NSAID is on the medicine list\b": "The patient takes an NSAID",
    r"\bis not on the problem list\b": "was not entered",
    r"\bare not coded\b": "were not entered",
    r"\b(No \w+) in the last \d+ days\b": r"\1 was entered",
    r"\bfindings was entered\b": "findings were entered",
}
_DATE = re.compile(r"(?P<lead> (?:on|of))? (?P<open>\()?(?P<day>\d{4}-\d\d(?:-\d\d)?)(?(open)\))")


def retold(text: str, when: Mapping[str, str]) -> str:
    """`when` has the user's words for each day and month in the chart, and "" for the present."""

    def said(date: re.Match[str]) -> str:
        if not (words := when.get(date["day"])):
            return date[0] if words is None else ""
        return f" ({words})" if date["open"] else f"{' from' * (date['lead'] == ' of')} {words}"

    for pattern, plain in _NO_RECORD.items():
        text = re.sub(pattern, plain, text)
    return _DATE.sub(said, text)
