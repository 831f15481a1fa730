"""From a definition to the model that runs it."""

import importlib
import pkgutil
from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from typing import Any

from msgspec import json
from msgspec.structs import replace

import models
from models.core.definition import SITE_SOURCE, Definition, shipped_definition, shipped_parameters
from models.core.errors import LabcardsError
from models.core.model import Model
from models.core.thresholds import in_our_units, measures_of


@cache
def _packages() -> list[str]:
    return [
        module.name
        for module in pkgutil.iter_modules(models.__path__)
        if module.ispkg and module.name != "fitting"
    ]


def _class_of(definition: Definition) -> type[Model]:
    """A definition's `kind` names the package of `models` whose `MODEL` class runs it."""
    if definition.kind in _packages():
        package = importlib.import_module(f"models.{definition.kind}")
        if hasattr(package, "MODEL"):
            found: type[Model] = package.MODEL
            return found
    raise LabcardsError(f"{definition.id} is of kind {definition.kind!r}, which Labcards cannot run.")


def build(definition: Definition) -> Model:
    return _class_of(definition)(definition)


def accepted(definition: Definition) -> Model:
    """The model of what a site has just written, with its thresholds in our units and all of it checked."""
    measures = measures_of(_class_of(definition).base_kind or definition.kind)
    parameters = {}
    for name, it in definition.parameters.items():
        value = (
            _rule_limits(it.value, measures) if name == "rules" else in_our_units(it.value, measures, (name,))
        )
        is_converted = name != "rules" and json.encode(value) != json.encode(it.value)
        given = f" Given as {json.encode(it.value).decode()}." if is_converted else ""
        parameters[name] = replace(it, value=value, source=it.source + given)
    model = build(replace(definition, parameters=parameters))
    model.check()
    return model


def _rule_limits(rules: Any, measures: Mapping[str, Any]) -> Any:
    rules = deepcopy(rules)
    for id, change in rules.items() if isinstance(rules, dict) else ():
        if isinstance(change, dict) and isinstance(change.get("limits"), dict):
            known = measures.get("rules", {}).get(id, {})
            if unknown := change["limits"].keys() - known:
                raise LabcardsError(
                    f"rules.{id} has no limit {min(unknown)} to change. It has: {', '.join(known) or 'none'}."
                )
            change["limits"] = in_our_units(change["limits"], measures, ("rules", id))
    return rules


def shipped_ids() -> list[str]:
    return [name for name in _packages() if shipped_parameters(name)]


def shipped(overrides: Mapping[str, Mapping[str, Any]] | None = None) -> dict[str, Model]:
    """The models that come with Labcards, by id, with a site's own values for any parameters."""
    definitions = {name: shipped_definition(name) for name in shipped_ids()}
    for name, values in (overrides or {}).items():
        if name not in definitions:
            raise LabcardsError(f"There is no model {name!r}. There are: {', '.join(definitions)}.")
        definitions[name] = definitions[name].with_values(values, "assumed", SITE_SOURCE)
    return {name: (accepted if name in (overrides or ()) else build)(it) for name, it in definitions.items()}
