"""Labcards from Python.

    import cds

    for assessment in cds.score("export/", as_of="latest"):
        if advice := cds.advise(assessment):
            print(assessment.patient, advice.summary)

Each name is imported when first used, so that `import cds` and `cds --help` stay instant.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cds.api import advise, backtest, read_charts, score
    from cds.problems import Problem
    from models.core.assessment import Assessment
    from models.core.chart import Chart
    from models.core.errors import LabcardsError

__all__ = [
    "Advice",
    "Assessment",
    "Chart",
    "LabcardsError",
    "Problem",
    "advise",
    "backtest",
    "read_charts",
    "score",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'cds' has no attribute {name!r}")
    return getattr(importlib.import_module("cds.api"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
