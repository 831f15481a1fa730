"""A site's own tree ensemble on blood-count trends, in place of the default colorectal model.

The trees replace only the likelihood ratio. Who is eligible, which counts make a trend, the rule
for iron-deficiency anaemia and the advice all stay as they are in the default model.
"""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from models.colorectal import Colorectal
from models.colorectal.history import Series
from models.colorectal.parameters import TERMS
from models.colorectal.trends import CBC, MONTHS, Counts, feature_names, features, undisturbed
from models.core.assessment import TIERS, Assessment, Used
from models.core.chart import Chart
from models.core.definition import Definition
from models.core.errors import LabcardsError
from models.core.figures import Figure, scale
from models.core.model import Model, bounds
from models.core.phrases import in_sentence, listed
from models.core.scores import Score
from models.core.shapes import Floats
from models.trees.forest import Forest, Node

FEATURES = ["age", "male", *feature_names()]
_ANALYTE_OF = {feature: name for name in CBC for feature in feature_names([name])}
_PHRASES = {"age": "age", "male": "sex"} | {
    feature: phrase
    for name in CBC
    for months in MONTHS
    for feature, phrase in (
        (name, in_sentence(name)),
        (f"{name}_{months}m", f"{in_sentence(name)} {months} months earlier"),
        (f"{name}_slope_{months}m", f"the {months}-month trend in {in_sentence(name)}"),
    )
}


class Ensemble(Struct, frozen=True):
    trees: Annotated[list[Node], Meta(min_length=1, max_length=5000)]
    tree_cuts: tuple[float, float]
    learnt_missing: frozenset[str]

    def __post_init__(self) -> None:
        if self.tree_cuts[0] > self.tree_cuts[1]:
            raise ValueError("tree_cuts must be intermediate, then high")


class Trees(Colorectal):
    scores, main_score, contribution = (
        MappingProxyType({"score": Score("Score")}),
        "score",
        Model.contribution,
    )

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        ensemble = self.parameters(Ensemble)
        try:
            self.forest = Forest(ensemble.trees, FEATURES)
        except ValueError as error:
            raise LabcardsError(f"The parameters of {self.id} are not valid: {error}.") from None
        self._cuts = ensemble.tree_cuts
        self._unlearnt = np.array(
            [name in self.forest.used and name not in ensemble.learnt_missing for name in FEATURES]
        )
        used = {_ANALYTE_OF.get(feature) for feature in self.forest.used}
        self.trended = [name for name in CBC if name in used or name == "haemoglobin"]
        self._columns = [FEATURES.index(feature) for feature in feature_names(self.trended)]
        self.inputs += tuple(
            item for item in self.p.inputs(self.trended) if item.name in used and item.name not in TERMS
        )

    def needs_more(self, screened: Chart) -> bool:
        """Trees may find a fall in anything, and in either direction."""
        return self.concerns(screened)

    def score(self, charts: Sequence[Chart]) -> list[Assessment]:
        assessments = super().score(charts)
        least = np.full((len(charts), len(FEATURES)), np.nan)
        least[:, :2] = [(chart.age, chart.sex == "male" if chart.sex else np.nan) for chart in charts]
        series = [undisturbed(chart, self.trended, self.p) for chart in charts]
        least[:, self._columns] = self._features(charts, series)
        least = least.astype(np.float32).astype(float)  # as they were in training
        unknown = np.isnan(least) & self._unlearnt
        least, most = np.where(unknown, -np.inf, least), np.where(unknown, np.inf, least)
        for row in zip(series, assessments, least, most, strict=True):
            self._read_newest(*row)
        scores, parts = self.forest.run(least, most)
        for assessment, (low, high), part, gaps in zip(
            assessments, scores.tolist(), parts, unknown, strict=True
        ):
            if "haemoglobin" not in assessment.missing:
                self._rescore(
                    assessment, low, high, part, [FEATURES[at] for at in gaps.nonzero()[0].tolist()]
                )
        return assessments

    def score_line(self, assessment: Assessment) -> str:
        parts, line = assessment.contributions, Model.score_line(self, assessment)
        raising = sorted((name for name in parts if parts[name] > 0), key=lambda name: -parts[name])[:3]
        why = [f"{_PHRASES[name]} ({parts[name]:+.1f})" for name in raising]
        return f"{line}, raised most by {listed(why)}" if line and why else line

    def figures(self, assessment: Assessment) -> list[Figure]:
        return [*super().figures(assessment), scale(self.scores, assessment, "score", self._cuts)]

    def _features(self, charts: Sequence[Chart], series: list[Series]) -> Floats:
        """Each series goes in as a patient with one analyte, since a hook pays for every NumPy call."""
        blocks = []
        # Haemoglobin is thinned by a rule of its own. The others are all treated alike.
        for part in (slice(1), slice(1, None)):
            if not (names := self.trended[part]):
                continue
            flat = [results for patient in series for results in patient[part]]
            counts = Counts(
                np.arange(len(flat)).repeat([len(results) for results in flat]),
                np.array([result.time for results in flat for result in results]),
                np.array([result.value for results in flat for result in results], np.float32)[:, None],
                np.repeat([chart.as_of for chart in charts], len(names)),
                names[:1],
            )
            blocks.append(features(counts, self.p).reshape(len(charts), -1))
        return np.hstack(blocks, dtype=float)

    def _read_newest(self, patient: Series, assessment: Assessment, least: Floats, most: Floats) -> None:
        """Record each analyte's newest result. A censored one opens its value and its slopes on one side."""
        for name, series in zip(self.trended, patient, strict=True):
            at = FEATURES.index(name)
            if not series or not np.isfinite(least[at]):
                continue
            newest = series[-1]
            assessment.inputs.setdefault(name, Used.of_result(name, newest))
            if newest.comparator:
                least[at], most[at] = bounds(name, newest)
                side, end = (least, -np.inf) if newest.comparator == "<" else (most, np.inf)
                side[[FEATURES.index(f"{name}_slope_{months}m") for months in MONTHS]] += end

    def _rescore(
        self, assessment: Assessment, low: float, high: float, parts: Floats, gaps: list[str]
    ) -> None:
        assessment.scores, assessment.ranges, assessment.next_test = {}, {}, None
        assessment.record("score", low, high)
        assessment.contributions = {
            name: part for name, part in zip(FEATURES, parts.tolist(), strict=True) if part
        }
        assessment.missing += [name for name in gaps if name in CBC and name not in assessment.missing]
        least, most = (sum(score >= cut for cut in self._cuts) for score in (low, high))
        facts = assessment.facts
        facts.pop("incidence_per_100000", None)
        facts.pop("at_ceiling", None)
        facts["measured_tier"] = TIERS[least]
        self._conclude(assessment, least, most, facts.get("least_tier", (0, 0)))
        if assessment.possible and gaps and not assessment.missing:
            assessment.reason = "The trees need a longer history of counts than this patient has."


MODEL = Trees
