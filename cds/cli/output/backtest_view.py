"""What `cds backtest` prints."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from cds.backtesting import tables
from cds.backtesting.replay import ShownCard
from cds.backtesting.run import Backtest
from cds.cli.output.terminal import StatusLine, grid
from models.core.text import plain

_CARDS_SHOWN = 5


@contextmanager
def progress() -> Iterator[Callable[[bool, float], None]]:
    with closing(StatusLine()) as line:
        yield lambda has_read, share: line.say(f"{'Replaying' if has_read else 'Reading'}, {share:.0%}")


def text(result: Backtest) -> Iterator[str]:
    yield _wrapped(tables.setting(result))
    yield from map(_wrapped, result.notes)
    if not result.patient_days:
        return
    for side in tables.sides(result):
        if result.against:
            yield "\n" + _wrapped("Current" if side is result else f"Changed, with {side.name}")
        yield from _grid(tables.by_model(side))
    if result.against:
        yield from _grid(tables.compared(result))
        yield "\n" + _wrapped(tables.changed(result))
    elif result.cards:
        yield from _grid(tables.by_urgency(result))
        yield from _grid(tables.by_rule(result))
    for id, found in tables.performances(result):
        yield "\n" + _wrapped(f"{id}. {tables.population(found[0][1])}")
        yield from map(_wrapped, tables.limits(found))
        if not tables.is_blank(found):
            yield from _grid(tables.accuracy(found))
    if result.changes:
        yield from _cards("Some cards that the change adds or alters", result.changes.gained_sample)
        yield from _cards("Some cards that the change removes", result.changes.lost_sample)
    else:
        yield from _cards("Some of the cards", result.sample)


def _wrapped(words: str) -> str:
    return textwrap.fill(plain(words), 110)


def _grid(table: tables.Table) -> Iterator[str]:
    return grid(table.header, *table.rows)


def _cards(heading: str, cards: Sequence[ShownCard]) -> Iterator[str]:
    if cards:
        yield f"\n{heading}"
    for card in cards[:_CARDS_SHOWN]:
        yield plain(f"  Patient {card.patient}, {card.date}: {card.model} {card.rule}")
        yield plain(f"    {card.indicator.upper()}: {card.summary}")
