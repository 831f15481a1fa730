"""The back-test of the MIMIC patients."""

from importlib.resources import files
from pathlib import Path

import cds
from cds.backtesting import tables
from cds.backtesting.run import Backtest
from models.catalogue import shipped_ids
from models.describe import table

MIMIC = "fhir/mimic-demo"


def backtest(data: Path) -> Backtest:
    shipped = [str(files(f"models.{id}") / "model.toml") for id in shipped_ids()]
    return cds.backtest((data / MIMIC).resolve(strict=True), models=shipped_ids(), model_files=shipped)


def section(data: Path) -> str:
    result = backtest(data)
    # Each patient's dates were moved, so a week of the set means nothing.
    header, rows = tables.by_model(result)
    kept = [at for at, name in enumerate(header) if name != "A week"]
    burden = table([header[at] for at in kept], ([row[at] for at in kept] for row in rows))
    found = [(id, some) for id, some in tables.performances(result) if not tables.is_blank(some)]
    outcomes = table(
        ("Model and outcome", *tables.accuracy(found[0][1]).header[1:]),
        (
            tables.accuracy_row(f"{id}: {it.outcome} in {it.horizon_days} days", it.overall)
            for id, [(_, it)] in found
        ),
    )
    return f"""\
## Back-test of hospital patients

`cds backtest` on the {result.patients} MIMIC-IV demo patients, over their {result.patient_days:,} days with a
result or in hospital. One clinician who looked on each, and overrode each card as already known, would get
{result.cards} cards: **{result.cards_per_100_patient_days:.1f} per 100 patient-days**.
"Held back" counts days with advice and no card.

{burden}

There are too few outcomes to judge any model, as the 95% intervals show. [Back-testing](backtest.md#outcomes)
defines the columns.

{outcomes}

The rules were revised after reading these cards. The set has no deaths, medicines, procedures or orders, so
nothing in it is seen as done or booked, and its results have no time of issue.

Data: MIMIC-IV Clinical Database Demo 2.2, PhysioNet; Open Database License 1.0.
"""
