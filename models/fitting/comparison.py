"""Two versions on the same patients' outcomes."""

import numpy as np
from msgspec import Struct

from models.core.errors import LabcardsError
from models.core.model import Model
from models.estimates import UNKNOWN, Estimate
from models.fitting.alerts import Alert, alert_difference
from models.fitting.equations import leaves
from models.fitting.metrics import auc_difference, enough
from models.fitting.scored import Scored


class Pairing(Struct):
    result: str
    other_result: str
    patients: int
    events: int


class Comparison(Struct):
    """Each difference is this version's figure less the other's."""

    both_scored: int
    auc: Estimate  # among those whom both scored
    rules: list[Alert]  # those that both have
    results: list[Pairing]
    agree: int
    changes: dict[str, tuple[str, str]]  # by parameter, this version's value and the other's


def compare(data: Scored, other: Scored) -> Comparison:
    followed = data.followed
    if data.horizon != other.horizon or not np.array_equal(followed.events, other.followed.events):
        raise LabcardsError("Two versions are compared on the same patients, outcome and --horizon.")
    both = ~np.isnan(data.scores + other.scores)
    auc = UNKNOWN
    if enough(followed[both]):
        weights = followed[both].weights((data.tier * (len(other.tiers) + 1) + other.tier)[both])
        auc = auc_difference(data.scores[both], other.scores[both], followed.events[both], weights)
    results = [
        Pairing(
            _result(data, mine), _result(other, theirs), int(rows.sum()), int(followed.events[rows].sum())
        )
        for mine in (*range(len(data.tiers)), -1)
        for theirs in (*range(len(other.tiers)), -1)
        if (rows := (data.tier == mine) & (other.tier == theirs)).any()
    ]
    return Comparison(
        both_scored=int(both.sum()),
        auc=auc,
        rules=[
            alert_difference(name, alerts, other.rules[name], followed)
            for name, alerts in data.rules.items()
            if name in other.rules
        ],
        results=results,
        agree=sum(it.patients for it in results if it.result == it.other_result),
        changes=_changes(data.model, other.model) if data.model and other.model else {},
    )


def _changes(model: Model, other: Model) -> dict[str, tuple[str, str]]:
    if model.definition.kind != other.definition.kind:
        return {}
    mine, theirs = (
        dict(leaves({name: p.value for name, p in (it.graded | it.definition.parameters).items()}))
        for it in (model, other)
    )
    pairs = {name: (mine.get(name, ""), theirs.get(name, "")) for name in mine | theirs}
    return {name: (a, b) for name, (a, b) in pairs.items() if a != b and (a or b)}


def _result(data: Scored, tier: int) -> str:
    return "not scored" if tier < 0 else data.tiers[tier]
