"""A site's own model versions: added, run silently, promoted and rolled back."""

import getpass
from collections.abc import Iterable
from datetime import datetime

import msgspec
from msgspec import Struct

from cds.store.database import Connection, announce_change
from models.core.definition import Definition
from models.core.errors import LabcardsError
from models.core.model import Model


class Version(Struct):
    model: str
    version: str
    added_at: datetime
    silent: bool
    live: bool  # promoted last; where none is, the shipped version is live


def register(connection: Connection, models: Iterable[Model]) -> None:
    """Keep these definitions, so that their cards replay after they have been replaced."""
    for model in models:
        connection.execute(
            "insert into model_version (model, version, definition) values (%s, %s, %s::text::json)"
            " on conflict do nothing",
            [model.id, model.version, msgspec.json.encode(model.definition).decode()],
        )


def definition(connection: Connection, model: str, version: str) -> Definition:
    query = "select definition::text from model_version where (model, version) = (%s, %s)"
    row = connection.execute(query, [model, version]).fetchone()
    if row is None:
        raise LabcardsError(f"The database has no version {version} of {model}.")
    return msgspec.json.decode(row[0], type=Definition)


def stored(connection: Connection) -> list[Version]:
    rows = connection.execute(
        """
        select model, version, added_at, silent,
               coalesce(promoted_at = max(promoted_at) over (partition by model), false)
        from model_version order by model, added_at
        """
    )
    return [Version(*row) for row in rows]


def resolve(connection: Connection, model: str, name: str) -> str:
    """A version's full name, from itself or from the part before its digest."""
    known = [item.version for item in stored(connection) if item.model == model]
    matches = [version for version in known if name in (version, version.partition("+")[0])]
    if len(matches) != 1:
        problem = "has several versions" if matches else "has no version"
        raise LabcardsError(
            f"{model} {problem} {name}. Name one of: {', '.join(matches or known) or 'none yet'}."
        )
    return matches[0]


def add(connection: Connection, model: Model) -> None:
    with connection.transaction():
        register(connection, [model])
        _change(connection, "add", model.id, model.version, "silent = true")


def promote(
    connection: Connection, model: str, version: str, evidence: str | None = None, reason: str | None = None
) -> None:
    assignments = "silent = false, promoted_at = clock_timestamp()"
    _change(connection, "promote", model, version, assignments, evidence, reason)


def retire(connection: Connection, model: str, version: str) -> None:
    _change(connection, "retire", model, version, "silent = false")


def roll_back(connection: Connection, model: str) -> str:
    """Undo the last promotion, and return the version that is no longer live."""
    live = [item.version for item in stored(connection) if item.model == model and item.live]
    if not live:
        raise LabcardsError(f"{model} has no promotion to roll back.")
    _change(connection, "rollback", model, live[0], "silent = false, promoted_at = null")
    return live[0]


def has_been_live(connection: Connection, model: str, version: str) -> bool:
    query = "select from model_change where (action, model, version) = ('promote', %s, %s)"
    return connection.execute(query, [model, version]).fetchone() is not None


def keep_validation(connection: Connection, model: str, version: str, summary: str) -> None:
    connection.execute(
        "insert into model_validation (model, version, validated_by, summary) values (%s, %s, %s, %s)",
        [model, version, getpass.getuser(), summary],
    )


def last_validation(connection: Connection, model: str, version: str) -> tuple[datetime, str, str] | None:
    """When, by whom, and what it found."""
    return connection.execute(
        "select validated_at, validated_by, summary from model_validation"
        " where (model, version) = (%s, %s) order by validated_at desc limit 1",
        [model, version],
    ).fetchone()


def _change(
    connection: Connection,
    action: str,
    model: str,
    version: str,
    assignments: str,
    evidence: str | None = None,
    reason: str | None = None,
) -> None:
    with connection.transaction():
        update = f"update model_version set {assignments} where (model, version) = (%s, %s)"
        connection.execute(update.encode(), [model, version])
        connection.execute(
            "insert into model_change (changed_by, action, model, version, evidence, reason)"
            " values (%s, %s, %s, %s, %s, %s)",
            [getpass.getuser(), action, model, version, evidence, reason],
        )
        announce_change(connection)
