"""What each model's cards are set against, and the day on which a patient had it."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cds.backtesting.dating import AT_EXPORT, day_of
from cds.backtesting.timeline import Timeline
from cds.files.facts import NEVER
from models.core.chart import Chart, Reason
from models.core.errors import LabcardsError
from models.core.model import Model
from models.core.phrases import in_sentence
from models.core.vocabulary import FINDINGS
from models.fit_extra import MissingExtra
from models.tables import column_key, read_rows

DEATH = "death"
USUAL_DAYS = 365
_NAMED = re.compile(r"([^=]+)=([^:]*)(?::\s*([1-9]\d{0,4})\s*)?")
_CODE = re.compile(r"[A-Za-z]?\d[\w.]*")
_HAPPENED = {
    "1": True,
    "yes": True,
    "y": True,
    "true": True,
    "0": False,
    "no": False,
    "n": False,
    "false": False,
}


class Outcome(Struct, frozen=True):
    any_of: tuple[str, ...] = ()
    days: int = USUAL_DAYS
    among: Literal["ages", "applies"] = "ages"
    listed: dict[str, int] | None = None  # each patient's day, in place of the chart's

    @property
    def codes(self) -> list[str]:
        return [it for it in self.any_of if it != DEATH and it not in FINDINGS]

    @property
    def name(self) -> str:
        if self.listed is not None:
            return "the listed outcome"
        return " or ".join(in_sentence(it) if it in FINDINGS else it for it in self.any_of)

    def day(self, timeline: Timeline, exported: Chart) -> int:
        """Its first. NEVER without it, and AT_EXPORT where a record of it has no date."""
        if self.listed is not None:
            return min(self.listed.get(it, NEVER) for it in (exported.patient, *timeline.record.merged))
        days = [timeline.died] if DEATH in self.any_of else []
        for name in self.any_of:
            for it in exported.findings.get(name, ()):
                if it.present and not it.unconfirmed:
                    # A stay's diagnoses are coded at its end. A card during it must not pass as a warning.
                    stay = timeline.stays.get(it.encounter) if it.noted else None
                    days.append(min(day_of(it.date) or AT_EXPORT, stay[0] if stay else NEVER))
        resolved = (
            it for it in exported.set_aside if it.reason is Reason.RESOLVED and it.name in self.any_of
        )
        return min([*days, *(day_of(it.date) or AT_EXPORT for it in resolved)], default=NEVER)


def choose_outcomes(
    models: Mapping[str, Model], named: Iterable[str], file: str | Path | None
) -> dict[str, Outcome]:
    """By model id. Each of `named` is like "fib4=cirrhosis,K70.3:730", or just "colorectal=:180"."""
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    shipped = msgspec.convert(table, dict[str, Outcome])
    chosen = {
        id: shipped.get(id) or Outcome(days=round(model.horizon_days or USUAL_DAYS))
        for id, model in models.items()
    }
    for text in named:
        if not (parts := _NAMED.fullmatch(text)):
            raise LabcardsError(
                f"Write an outcome as MODEL=WHAT[:DAYS], like varices=death:42, not {text!r}."
            )
        id = _replayed(parts[1], models, "The outcome")
        if any_of := tuple(_event(it.strip()) for it in parts[2].split(",") if it.strip()):
            chosen[id] = Outcome(any_of, chosen[id].days, "applies" if DEATH in any_of else "ages")
        chosen[id] = replace(chosen[id], days=int(parts[3] or chosen[id].days))
    for id, listed in _read_list(file, models).items() if file else ():
        chosen[id] = replace(chosen[id], any_of=(), listed=listed)
    return {id: it for id, it in chosen.items() if it.any_of or it.listed is not None}


def _replayed(id: str, models: Mapping[str, Model], where: str) -> str:
    if (id := id.strip().lower()) not in models:
        raise LabcardsError(
            f"{where} names {id[:40]!r}, which is not replayed. These are: {', '.join(models)}."
        )
    return id


def _event(text: str) -> str:
    if (name := column_key(text)) == DEATH or name in FINDINGS:
        return name
    if _CODE.fullmatch(text):
        return text.upper()
    near = get_close_matches(name, [DEATH, *FINDINGS])
    hint = f"The nearest are: {', '.join(near)}." if near else f"The findings are: {', '.join(FINDINGS)}."
    raise LabcardsError(f"The outcome {text!r} is not death, a finding or a diagnosis code. {hint}")


def _read_list(file: str | Path, models: Mapping[str, Model]) -> dict[str, dict[str, int]]:
    rows = read_rows(file, ("patient", "date"))
    if not rows:
        raise LabcardsError(f"{file} has no rows below its header.")
    if "model" not in rows[0][1] and len(models) > 1:
        raise LabcardsError(f"Say which model {file} is for: give --model, or add a column model.")
    others = [it for it in rows[0][1] if it not in ("patient", "date", "model") and not it.startswith("note")]
    if others and "outcome" not in others:  # such as `died`, beside a date of last contact
        raise LabcardsError(
            f"{file} has a column {others[0][:40]!r}, and none named outcome. If it says who had the "
            "outcome, head it outcome. If everyone with a date had it, begin its header with note."
        )
    listed: dict[str, dict[str, int]] = defaultdict(dict)
    for (line, row), day in zip(rows, _days(file, [row["date"] for _, row in rows]), strict=True):
        where = f"{file}, line {line}"
        days = listed[_replayed(row.get("model", min(models)), models, where)]
        happened = _HAPPENED.get(row["outcome"].lower()) if "outcome" in row else bool(day)
        if happened is None:
            raise LabcardsError(f"{where}: its outcome is not 1, 0, yes or no.")
        if not (patient := row["patient"].removeprefix("Patient/")):
            raise LabcardsError(f"{where}: it has no patient.")
        days[patient] = min(days.get(patient, NEVER), (day or AT_EXPORT) if happened else NEVER)
    return listed


def _days(file: str | Path, cells: Sequence[str]) -> list[int]:
    """Zero where a cell is empty."""
    with suppress(ValueError):
        return [date.fromisoformat(re.sub(r"[T ]\d\d?:.*", "", it)).toordinal() if it else 0 for it in cells]
    try:
        from models.fitting import Table
    except MissingExtra:
        raise LabcardsError(
            f"{file} has dates that are not like 2024-12-31. Other spellings need Labcards' fit extra."
        ) from None
    days = Table(file, ("patient", "date")).dates("date").tolist()
    return [int(it) + date(1970, 1, 1).toordinal() if it == it else 0 for it in days]
