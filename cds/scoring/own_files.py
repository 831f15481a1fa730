"""A site's model file, on its way into service."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from cds.settings import Settings
from models import catalogue
from models.core.definition import Definition, shipped_definition
from models.core.errors import LabcardsError
from models.core.model import Model
from models.definition_file import load_definition


def own_model(file: Path, settings: Settings) -> Model:
    """A file replaces the settings' `parameters` whole. It must not quietly put a shipped value back."""
    own = load_definition(file)
    if own.id in settings.parameters:
        site = catalogue.shipped(settings.parameters)[own.id].definition
        if undone := list(_undone(*map(_values, (shipped_definition(own.id), site, own)))):
            raise LabcardsError(
                f"The setting `parameters` changes {own.id}'s {', '.join(undone)}, and {file} would undo "
                "that. Give your value in the file too, or remove it from the setting."
            )
    return catalogue.build(own)


def _values(definition: Definition) -> Any:
    values = {name: it.value for name, it in definition.parameters.items()}
    return msgspec.json.decode(msgspec.json.encode(values))


def _undone(shipped: Any, site: Any, own: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(site, dict):
        for key, value in site.items():
            before, after = (it.get(key) if isinstance(it, dict) else None for it in (shipped, own))
            yield from _undone(before, value, after, (*path, key))
    elif site != shipped and own in (shipped, None):
        yield ".".join(path)
