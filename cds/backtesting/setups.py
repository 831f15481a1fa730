"""The model versions and quiet rules to replay."""

import os
import tomllib
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from pydantic import ValidationError

from cds.files.site import site_models
from cds.runtime import Runtime, quiet_rules, running
from cds.scoring.own_files import own_model
from cds.settings import Settings, load_settings
from cds.store.record import versions
from fhir_mappings.order_codes import OrderCode
from hooks.quiet import Quiet
from models.catalogue import shipped_ids
from models.core.errors import LabcardsError
from models.core.model import Model
from models.definition_file import MAX_BYTES

File = str | os.PathLike[str]

_COMPARABLE = ("modes", "parameters", "sitting_minutes", "repeat_after_hours", "override_days")


class Setup(Struct):
    name: str
    models: list[Model]  # in order of id, as the hook has them
    quiet: Quiet
    order_codes: dict[str, OrderCode]


def choose_setups(names: Sequence[str], files: Sequence[File], against: Sequence[File]) -> list[Setup]:
    """What the site runs now and, with `against`, that again with some models or settings changed."""
    settings, ids = load_settings(), {name.partition("@")[0] for name in names}
    changes: dict[str, Any] = {}
    trial = []
    own = [own_model(Path(it), settings) for it in files]
    only_files = names and {*names} <= {it.id for it in own} and not against
    with nullcontext() if only_files else _store(settings) as runtime:
        live = _promoted(runtime) if runtime else []
        own += [_stored(it, runtime) for it in names if "@" in it]
        for item in (os.fspath(it) for it in against):
            if (found := _settings_in(item)) is not None:
                changes = _overlaid(changes, found)
            elif "@" in item and not Path(item).exists():
                trial.append(_stored(item, runtime))
            else:
                trial.append(own_model(Path(item), settings))
    tried = {it.id for it in trial}
    new = tried - {*shipped_ids(), *(it.id for it in live + own)}
    setups = [_setup("Current", settings, ids and ids | tried, live, own, new)]
    if against:
        name = ", ".join(str(it) if "=" in str(it) else Path(it).name for it in against)
        changed = _changed(settings, changes)
        if overruled := changes.get("parameters", {}).keys() & {it.id for it in live + own + trial}:
            raise LabcardsError(
                f"`parameters` change only a shipped version, and {min(overruled)} has yours."
            )
        own = [it for it in own if it.id not in tried] + trial
        setups.append(_setup(name, changed, ids and ids | tried, live, own, set()))
        if len({(it.quiet, *(model.version for model in it.models)) for it in setups}) == 1:
            raise LabcardsError(f"{name} changes no model that is replayed, and no quiet rule.")
    return setups


def _setup(
    name: str, settings: Settings, ids: set[str], live: list[Model], own: list[Model], absent: set[str]
) -> Setup:
    """`absent` has the ids that only the other set-up knows."""
    replaced = {it.id for it in own}
    live = [
        it for it in live if it.id not in replaced and (it.id in ids or settings.modes.get(it.id) != "off")
    ]
    models = site_models(ids - absent, own=live + own, settings=settings) if ids - absent or not ids else []
    return Setup(name, models, quiet_rules(settings), settings.order_codes)


def _store(settings: Settings) -> AbstractContextManager[Runtime | None]:
    """Where nothing was ever stored, no database is started."""
    return (
        running(settings) if settings.database_url or (settings.home / "postgres").exists() else nullcontext()
    )


def _promoted(runtime: Runtime) -> list[Model]:
    with runtime.database.connection() as connection:
        return [runtime.registry.model(it.model, it.version) for it in versions.stored(connection) if it.live]


def _stored(name: str, runtime: Runtime | None) -> Model:
    if runtime is None:
        raise LabcardsError(f"{name} names a stored version, and nothing is stored. Give its file instead.")
    model, _, version = name.partition("@")
    with runtime.database.connection() as connection:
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
