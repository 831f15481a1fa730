"""What a model tells someone who asks, beyond its card. Hooks and jobs run none of this."""

import re
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Generic, NamedTuple, Protocol, TypeVar

from models.core.assessment import UNSETTLED, Assessment
from models.core.chart import Chart, Finding, Result
from models.core.definition import Definition, Parameter
from models.core.rules import Rule
from models.core.scores import Score
from models.core.vocabulary import LASTING

LOW = "That does not rule the condition out."


class Explained(Protocol):
    """What every explainer reads of its model."""

    definition: Definition
    graded: dict[str, Parameter]
    scores: Mapping[str, Score]
    main_score: str

    @property
    def gates(self) -> frozenset[str]: ...
    def assess(self, charts: Sequence[Chart]) -> list[Assessment]: ...
    def score_line(self, assessment: Assessment) -> str: ...


M = TypeVar("M", bound=Explained)


class Conclusion(NamedTuple):
    """The answer where no rule gives advice."""

    headline: str
    result: str = ""  # in place of an open tier that needs no settling


class Total(NamedTuple):
    constant: float = 0  # what the score has besides its inputs' contributions
    label: str = ""  # of their sum; none while some are unknown


class Explainer(Generic[M]):
    def __init__(self, model: M) -> None:
        self.model = model

    @property
    def presumed(self) -> Mapping[str, bool]:
        """The answers that a calculator starts with: its gates, and what a silent chart is taken to deny."""
        return dict.fromkeys(self.model.gates.intersection(LASTING), True)

    @property
    def reads_sex(self) -> bool:
        return "sex" in self.model.definition.card.demographics

    def answer(self, typed: Chart) -> Assessment:
        """For a calculator, where a blank means unknown and never absent."""
        return self.model.assess([typed])[0]

    def conclusion(self, assessment: Assessment) -> Conclusion:
        if assessment.result == "low":
            return Conclusion(f"The result is low. {LOW}")
        line = assessment.result and assessment.scores and self.model.score_line(assessment)
        key = self.model.main_score.lstrip("-")
        if not line and key in assessment.ranges and assessment.reason in ("", UNSETTLED):
            line = f"{self.model.scores[key].label} {self.score(assessment, key)[0]}"
            line += ": too little is known to settle the result" * (not assessment.result)
        return Conclusion(f"{line}." if line else assessment.reason or "The model has no advice to add.")

    def score(self, assessment: Assessment, key: str) -> tuple[str, str]:
        """A score as a page writes it, and a note on what it means."""
        return self.model.scores[key].show(*assessment.span(key)), ""

    def total(self, assessment: Assessment) -> Total:
        return Total(0, "Sum" * (self.model.main_score.lstrip("-") in assessment.scores))

    def why_unused(self, chart: Chart, assessment: Assessment, name: str, item: Result | Finding) -> str:
        """A sentence, where one of the model's own rules passed this value over."""
        return ""

    def filled(self, rule: Rule, text: str) -> str:
        """A rule's words with its limits and parameters. What comes from a chart stays in braces."""
        values = {name: it.value for name, it in self.model.graded.items()}
        p = SimpleNamespace(
            **{name: SimpleNamespace(**it) if isinstance(it, dict) else it for name, it in values.items()}
        )

        def fill(field: re.Match[str]) -> str:
            is_known = field[1].startswith("p.") or field[1][:-2] in rule.limits
            return field[0].format(p=p, **rule.limits) if is_known else field[0].replace(":g", "")

        return re.sub(r"{(p\.[^}]+|\w+:g)}", fill, text)
