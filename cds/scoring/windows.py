"""How much of a chart some models read between them."""

from collections.abc import Mapping
from functools import lru_cache
from math import inf

from models.core.chart import DAY
from models.core.model import Model
from models.core.vocabulary import ANALYTES


@lru_cache(maxsize=256)
def widest_windows(models: tuple[Model, ...]) -> dict[str, float]:
    """What to keep of a chart so that each of these models finds all that it reads."""
    windows: dict[str, float] = {}
    for model in models:
        for name, seconds in model.windows.items():
            windows[name] = max(seconds, windows.get(name, 0))
    return windows


def read_since(windows: Mapping[str, float], now: float) -> dict[str, float]:
    """The time before which no model reads each analyte. Most of a long record is older."""
    return {name: now - windows[name] - DAY if name in windows else inf for name in ANALYTES}
