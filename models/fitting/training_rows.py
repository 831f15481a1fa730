"""Whether a model is being tested on the patients whom it was fitted to.

A model file keeps 1,024 bits on all its training rows together, each the sign of a random projection
of the rows' hashes. The share of bits on which two sets of rows agree gives the angle between them
(Charikar's SimHash), and so their overlap. No row can be read back, and their order does not matter.
"""

import base64
import hashlib
import math
import re
from collections.abc import Sequence
from itertools import cycle
from textwrap import wrap

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from models.core.chart import DAY, YEAR, Chart
from models.core.definition import ModelCard
from models.core.shapes import Flags, Floats
from models.core.vocabulary import ANALYTES
from models.linear.reading import read_input

COUNTS = "dated_haemoglobin"  # in place of a row for each patient, one for each blood count
_BITS, _BUCKETS = 1024, 4096
_NOISE = 0.2  # four standard errors of the cosine, between sets that share nothing
_REFERENCE = re.compile(r"Training data: a digest of (\d+) rows of ([\w, ]+): ([\w+/ ]{174}=)", re.ASCII)


def reference(names: Sequence[str], rows: Floats) -> str:
    """A line for a model card. `rows` has a column for each of `names`, in our units."""
    keys = _keys(names, rows)
    digest = base64.b64encode(np.packbits(_signs(keys)).tobytes()).decode()
    return f"Training data: a digest of {len(keys)} rows of {', '.join(names)}: {' '.join(wrap(digest, 43))}"


def citing(card: ModelCard, training: str) -> ModelCard:
    return replace(card, references=[*(card.references or [card.source]), training])


def rows_of(charts: Sequence[Chart], names: Sequence[str]) -> Floats:
    if list(names) == [COUNTS]:
        counts = [
            (chart.birth, result.time, result.value)
            for chart in charts
            for result in chart.results.get("haemoglobin", ())
        ]
        return count_rows(*np.array(counts, float).reshape(-1, 3).T)
    cells = [[(read_input(chart, name, None) or [None])[0] for name in names] for chart in charts]
    return np.array(cells, float).reshape(-1, len(names))


def count_rows(births: Floats, times: Floats, haemoglobins: Floats) -> Floats:
    return np.column_stack([births // YEAR, *np.divmod(times // DAY, 1000), haemoglobins])


def share_fitted(card: ModelCard, charts: Sequence[Chart]) -> tuple[float | None, float]:
    """About what share of these patients it was fitted to, and the least share that would have shown.

    The first is None where it cannot be told.
    """
    found, least = [], 0.0
    for match in filter(None, map(_REFERENCE.fullmatch, card.references)):
        trained, names = int(match[1]), match[2].split(", ")
        keys = _keys(names, rows_of(charts, names))
        if not (size := len(keys)) or not trained:
            least = math.inf
            continue
        differ = (np.unpackbits(np.frombuffer(base64.b64decode(match[3]), np.uint8)) != _signs(keys)).mean()
        # Where rows can take few values, different patients have the same ones.
        repeats = np.unique(keys, return_counts=True)[1]
        alike = float((repeats * (repeats - 1)).sum()) / max(size * (size - 1), 1)
        lengths = math.prod(math.sqrt(n + n * (n - 1) * alike) for n in (trained, size))
        beyond_chance = math.cos(math.pi * differ) - trained * size * alike / lengths
        least = max(least, _NOISE * lengths / size)
        if not differ and trained == size:
            found.append(1.0)
        elif beyond_chance > _NOISE:
            found.append(min(beyond_chance * lengths / size, trained / size, 1))
    return (max(found) if found else 0.0 if 0 < least < 1 else None), least


def _keys(names: Sequence[str], rows: Floats) -> NDArray[np.uint64]:
    """A hash of each complete row, to four digits, which outlast a change of unit."""
    keys = np.zeros(len(rows), np.uint64)
    complete = np.ones(len(rows), bool)
    for name, column in zip(cycle(names), rows.T):
        if name == "age":
            column = np.floor(column + 0.01)
        elif name not in ANALYTES and name != COUNTS:
            column = np.nan_to_num(column)  # a finding that is not recorded
        complete &= np.isfinite(column)
        values, index = np.unique(column, return_inverse=True)
        rounded = np.array([float(f"{value * (1 + 1e-6):.4g}") + 0.0 for value in values.tolist()])
        keys ^= rounded[index].view(np.uint64)
        for _ in range(2):
            keys = (keys ^ (keys >> 32)) * np.uint64(0x9E3779B97F4A7C15)
    return keys[complete]


def _signs(keys: NDArray[np.uint64]) -> Flags:
    buckets = np.bincount((keys >> 32).astype(np.intp) % _BUCKETS, np.where(keys >> 63, 1, -1), _BUCKETS)
    # From a hash, since a library's random numbers may change between its releases.
    random = hashlib.shake_128(b"training rows").digest(_BITS * _BUCKETS)
    projection = np.frombuffer(random, np.int8).reshape(_BITS, _BUCKETS) + 0.5
    signs: Flags = projection @ buckets > 0
    return signs
