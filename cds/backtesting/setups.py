"""The model versions and quiet rules to replay."""

import os
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from pydantic import ValidationError

from cds.files.site import site_models
from cds.runtime import quiet_rules, running
from cds.settings import Settings, load_settings
from cds.store.record import versions
from fhir_mappings.order_codes import OrderCode
from hooks.quiet import Quiet
from models.catalogue import build
from models.core.errors import LabcardsError
from models.core.model import Model
from models.definition_file import MAX_BYTES, load_definition

File = str | os.PathLike[str]

_COMPARABLE = ("modes", "parameters", "sitting_minutes", "repeat_after_hours", "override_days")


class Setup(Struct):
    name: str
    models: list[Model]  # in order of id, as the hook has them
    quiet: Quiet
    order_codes: dict[str, OrderCode]


def choose_setups(names: Sequence[str], files: Sequence[File], against: Sequence[File]) -> list[Setup]:
    """The site's own set-up and, with `against`, that again with some models or settings changed."""
    settings = load_settings()
    ids = {name.partition("@")[0] for name in names}
    own = [_stored(it, settings) for it in names if "@" in it] + [_from_file(it) for it in files]
    if not against:
        return [_setup("Current", settings, ids, own)]
    changes: dict[str, Any] = {}
    trial = []
    for item in (os.fspath(it) for it in against):
        if (found := _settings_in(item)) is not None:
            changes = _overlaid(changes, found)
        else:
            trial.append(
                _stored(item, settings) if "@" in item and not Path(item).exists() else _from_file(item)
            )
    tried = {it.id for it in trial}
    first = _setup("Current", settings, ids, own, absent=tried)
    kept = [it for it in own if it.id not in tried]
    name = ", ".join(str(it) if "=" in str(it) else Path(it).name for it in against)
    second = _setup(name, _changed(settings, changes), ids | tried if ids else ids, kept + trial)
    if (first.quiet, [it.version for it in first.models]) == (
        second.quiet,
        [it.version for it in second.models],
    ):
        raise LabcardsError(f"{name} changes no model that is replayed, and no quiet rule.")
    return [first, second]


def _setup(
    name: str, settings: Settings, ids: set[str], own: list[Model], absent: Iterable[str] = ()
) -> Setup:
    """Of `absent`, the ids that only the other set-up has are passed over."""
    if new := set(absent) - {it.id for it in site_models(own=own, settings=settings)}:
        models = site_models(ids - new, own=own, settings=settings) if ids - new or not ids else []
    else:
        models = site_models(ids, own=own, settings=settings)
    return Setup(name, models, quiet_rules(settings), settings.order_codes)


def _from_file(file: File) -> Model:
    return build(load_definition(Path(file)))


def _stored(name: str, settings: Settings) -> Model:
    model, _, version = name.partition("@")
    if settings.database_url is None and not (settings.home / "postgres").exists():
        raise LabcardsError(f"{name} names a stored version, and nothing is stored. Give its file instead.")
    with running(settings) as runtime, runtime.database.connection() as connection:
        return runtime.registry.model(model, versions.resolve(connection, model, version))


def _settings_in(item: str) -> dict[str, Any] | None:
    """From a line or a file like cds.toml. None for what should be a model."""
    if "=" in item and not os.path.exists(item):  # noqa: PTH110
        try:
            found = tomllib.loads(item)
        except tomllib.TOMLDecodeError:
            raise LabcardsError(f"{item} is not a setting as cds.toml has it. Words need quotes.") from None
        if other := found.keys() - set(_COMPARABLE):
            raise LabcardsError(f"{min(other)} cannot be compared. These can: {', '.join(_COMPARABLE)}.")
        return found
    with (
        suppress(OSError, ValueError),
        Path(item).open("rb") as file,
    ):  # the model's reader says what is wrong
        found = tomllib.loads(file.read(MAX_BYTES).decode("utf-8-sig"))
        if found.keys() <= Settings.model_fields.keys():
            return found
    return None


def _overlaid(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    return below | {
        key: _overlaid(below[key], it) if isinstance(it, dict) and isinstance(below.get(key), dict) else it
        for key, it in above.items()
    }


def _changed(settings: Settings, changes: dict[str, Any]) -> Settings:
    try:
        changed = Settings(**changes)
    except ValidationError as error:
        problem = error.errors()[0]
        raise LabcardsError(f"Bad setting: {'.'.join(map(str, problem['loc']))} {problem['msg']}") from None
    if changed.mappings != settings.mappings:
        raise LabcardsError(
            "Both sides share one reading of the files. To compare mappings, run once with each."
        )
    return changed
