"""A model version as data: its parameters, each with a grade, and its model card."""

import hashlib
import tomllib
from collections.abc import Iterable, Mapping, Set
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from models.core.errors import LabcardsError
from models.core.shapes import Strict
from models.core.vocabulary import did_you_mean

SITE_SOURCE = "Set by this site."
SITE_TABLES = ("rules", "orders")  # parameters that any model may have; see site_rules.py

Grade = Literal["published", "reconstructed", "assumed", "fitted here"]


class Parameter(Strict, frozen=True):
    value: Any  # a number, or plain lists and tables of them
    grade: Grade
    source: str


class ModelCard(Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    use: str
    population: str
    method: str
    validation: str
    limits: list[str]
    trust: str  # one sentence, shown on every card, on how far to rely on the model
    source: str  # a short citation, shown on every card
    source_url: str = ""
    references: list[str] = []
    demographics: list[Literal["age", "sex"]] = []  # which of them the model uses


class Definition(Strict, frozen=True):
    format: Literal[1]
    # Epic takes only letters and digits as a card's topic code.
    id: Annotated[str, Meta(pattern=r"^[a-z][a-z0-9]{0,39}\Z")]
    kind: str  # the code that runs it; see models.catalogue
    version: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,39}\Z")]
    card: ModelCard
    parameters: dict[str, Parameter]

    def fingerprint(self) -> str:
        """The declared version and a digest of the content, so that no edit goes unnoticed."""
        content = msgspec.json.encode(self, order="sorted")
        return f"{self.version}+{hashlib.sha256(content).hexdigest()[:8]}"

    def with_values(self, values: Mapping[str, Any], grade: Grade, source: str) -> "Definition":
        """A copy with other values for some parameters."""
        self.check_names(values, {*self.parameters, *shipped_parameters(self.kind)})
        changed = {name: Parameter(value, grade, source) for name, value in values.items()}
        return msgspec.structs.replace(self, parameters=self.parameters | changed)

    def check_names(self, names: Iterable[str], known: Set[str]) -> None:
        if unknown := sorted({*names} - known - {*SITE_TABLES}):
            hint = did_you_mean(unknown[0], known) or f" It has: {', '.join(sorted(known))}."
            raise LabcardsError(f"{self.id} has no parameter {unknown[0]}.{hint}")


class ActiveVersion(Struct, frozen=True, array_like=True, order=True):
    """A model version that runs. A silent one is recorded and never shown."""

    model: str
    version: str
    silent: bool


def shipped_definition(model: str) -> Definition:
    text = files(f"models.{model}").joinpath("model.toml").read_text("utf-8")
    return msgspec.convert(tomllib.loads(text), Definition)


@cache
def shipped_parameters(kind: str) -> dict[str, Parameter]:
    """Empty for a kind that only sites define."""
    is_shipped = files(f"models.{kind}").joinpath("model.toml").is_file()
    return shipped_definition(kind).parameters if is_shipped else {}
