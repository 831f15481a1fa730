"""Who the patients were, and what was missing."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from models.core.assessment import Assessment
from models.core.chart import DAY, Chart
from models.core.model import Model
from models.core.refitting import FEWEST_IN_GROUP
from models.core.shapes import Flags, Floats
from models.core.vocabulary import ANALYTES, label
from models.linear.reading import look_back, read_input


class Summary(Struct):
    """One characteristic in one group of patients."""

    patients: int
    missing: int
    present: int | None  # of a finding
    quartiles: list[float] | None  # of a measurement; None where so few would show a patient's own value


class Characteristic(Struct):
    name: str
    groups: list[Summary]  # all, with the outcome, without it, and any who were lost


def inputs_of(model: Model, charts: Sequence[Chart], assessments: Sequence[Assessment]) -> dict[str, Floats]:
    """Each input as the model used it, or else as it stands within its look-back."""
    lacked = {name for it in assessments for name in it.missing}
    found = {}
    for name in dict.fromkeys(item.name for item in model.inputs if item.role != "context"):
        days = look_back(name, model.windows[name] / DAY)
        days = None if days == np.inf else days
        values = np.full(len(charts), np.nan)
        for row, (chart, it) in enumerate(zip(charts, assessments, strict=True)):
            if (used := it.inputs.get(name)) and not isinstance(used.value, str):
                values[row] = used.value
            elif name not in it.missing and (read := read_input(chart, name, days)):
                values[row] = read[0]
        if name in lacked or not np.isnan(values).all():
            found[name] = values
    return found


def characteristic(name: str, values: Floats, groups: Sequence[Flags], measured: bool) -> Characteristic:
    summaries = []
    for rows in groups:
        known = values[rows & ~np.isnan(values)]
        shown = measured and len(known) > FEWEST_IN_GROUP
        summaries.append(
            Summary(
                int(rows.sum()),
                int(rows.sum()) - len(known),
                None if measured else int(known.sum()),
                np.quantile(known, [0.25, 0.5, 0.75]).tolist() if shown else None,
            )
        )
    return Characteristic(name, summaries)


def heading(name: str) -> str:
    return f"{label(name)}, {ANALYTES[name].unit}".removesuffix(", ") if name in ANALYTES else label(name)
