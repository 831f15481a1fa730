"""How a model's scores are named and written."""

from collections.abc import Callable
from math import floor

from msgspec import Struct


def figure(value: float) -> str:
    """About three significant digits, never with an exponent."""
    size = abs(value)
    text = f"{value:,.0f}" if size >= 100 or value == int(value) else f"{value:.{1 if size >= 10 else 2}f}"
    return text.lstrip("-") if text in ("-0", "-0.00") else text.replace("-", "−")


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def two_places(value: float) -> str:
    return f"{round(value, 2) + 0.0:.2f}".replace("-", "−")


def rounded_down(value: float) -> str:
    """So that a score just under a cut does not read as the cut."""
    return two_places(floor(value * 100) / 100)


class Score(Struct, frozen=True):
    label: str
    write: Callable[[float], str] = figure

    @property
    def is_risk(self) -> bool:
        return self.write is percent

    def show(self, least: float, most: float) -> str:
        return " to ".join(dict.fromkeys((self.write(least), self.write(most))))
