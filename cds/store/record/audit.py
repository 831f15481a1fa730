"""The audit of who saw a patient's data, and where it was sent."""

from collections.abc import Iterable, Sequence
from typing import Literal
from uuid import UUID

from msgspec import Struct

from cds.store.database import Connection

Access = Literal["card-link", "smart-launch", "sign-in", "loopback", "command", "webhook", "task"]
Action = Literal["view", "try", "save", "withdraw", "list", "export", "send"]


class Viewer(Struct, frozen=True):
    name: str
    access: Access


def record_access(
    connection: Connection, viewer: Viewer, action: Action, evaluations: Sequence[UUID]
) -> None:
    connection.execute(
        "insert into page_view (viewed_by, access, action, server, patient, evaluation)"
        " select %s, %s, %s, server, patient, id from evaluation where id = any(%s::uuid[])",
        [viewer.name, viewer.access, action, list(evaluations)],
        prepare=False,  # a plan made while the table was small would scan it
    )


def record_patient_access(
    connection: Connection, viewer: Viewer, action: Action, patients: Iterable[tuple[str, str]]
) -> None:
    """For what belongs to no evaluation. `patients` holds a server and an id for each."""
    connection.cursor().executemany(
        "insert into page_view (viewed_by, access, action, server, patient) values (%s, %s, %s, %s, %s)",
        [(viewer.name, viewer.access, action, *patient) for patient in set(patients)],
    )
