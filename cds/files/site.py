"""The reader and the models for work with no servers, as a site's settings have them."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from fhir_mappings.reader import Reader
from fhir_mappings.site import load_terminology
from fhir_mappings.terminology import Terminology
from models import catalogue
from models.core.errors import LabcardsError
from models.core.model import Model
from models.definition_file import load_definition

if TYPE_CHECKING:
    from cds.settings import Settings


def _settings() -> "Settings | None":
    """None where nothing that matters here is set, which spares importing pydantic-settings."""
    ours = ("CDS_MAPPINGS", "CDS_MODES", "CDS_ORDER_CODES", "CDS_PARAMETERS", "CDS_SECRETS_DIR")
    if not Path("cds.toml").exists() and not any(name.upper().startswith(ours) for name in os.environ):
        return None
    from cds.settings import load_settings

    return load_settings()


# Building these takes far longer than scoring a patient, and Python callers often score one at a time.
_shipped_reader = cache(lambda: Reader(Terminology()))
_shipped_models = cache(catalogue.shipped)


def site_reader() -> Reader:
    settings = _settings()
    if settings and (settings.mappings or settings.order_codes):
        return Reader(load_terminology(settings.mappings, settings.order_codes))
    return _shipped_reader()


def site_models(
    ids: Iterable[str] = (),
    files: Iterable[str | os.PathLike[str]] = (),
    *,
    own: Iterable[Model] = (),
    settings: "Settings | None" = None,
) -> list[Model]:
    """The models named, or else all that are not turned off. A site's own replaces one with its id."""
    settings = settings or _settings()
    models = catalogue.shipped(settings.parameters) if settings and settings.parameters else _shipped_models()
    off = {name for name, mode in settings.modes.items() if mode == "off"} if settings else set()
    added = {}
    for model in [*own, *(catalogue.build(load_definition(Path(file))) for file in files)]:
        if model.id in added:
            raise LabcardsError(f"Two model files have the id {model.id!r}. Score with one at a time.")
        added[model.id] = model
    models = models | added
    wanted = set(ids)
    if unknown := wanted - models.keys():
        raise LabcardsError(f"There is no model {min(unknown)!r}. There are: {', '.join(models)}.")
    wanted = wanted or (models.keys() - off) | added.keys()
    if not wanted:
        raise LabcardsError("Every model is turned off in the settings.")
    return [models[name] for name in sorted(wanted)]
