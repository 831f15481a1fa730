"""`cds worklist`."""

import getpass
import os
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID

import typer

from cds.cli._servers import connected
from models.core.errors import LabcardsError


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run as a number with no name
        return f"uid {os.getuid()}"


def worklist(
    model: Annotated[str | None, typer.Option(metavar="ID")] = None,
    level: Literal["critical", "warning", "info", "unchecked"] | None = None,
    state: Literal["open", "followed-up", "all"] = "open",
    server: Annotated[str | None, typer.Option(metavar="URL|NAME")] = None,
    count: Annotated[int, typer.Option(min=1, max=10_000, help="How many to show. --csv has all.")] = 50,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV that is safe in a spreadsheet.")] = False,
    excel: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an Excel file of text cells.")
    ] = None,
    findings: Annotated[
        str | None, typer.Option(metavar="PATIENT", help="List what was entered by hand for a patient id.")
    ] = None,
    withdraw: Annotated[
        UUID | None, typer.Option(metavar="ID", help="Withdraw one of those findings.")
    ] = None,
) -> None:
    """Show the patients whom jobs found at risk or could not check. The most urgent come first."""

    from msgspec.structs import replace

    from cds.cli.output.terminal import write
    from cds.store.record import versions
    from cds.store.record.audit import Viewer, record_access
    from cds.store.reporting import worklist as store
    from cds.store.reporting.worklist_export import export_csv, export_excel
    from models.core.text import plain

    if findings or withdraw:
        _entered(findings, withdraw, count)
        return
    wanted = store.Filter(state, model, level, server and server.rstrip("/"))
    viewer = Viewer(_user(), "command")
    with connected() as (runtime, connection):
        # A slip of the keyboard must not look like an empty list.
        servers = {it.server for it in store.counts(connection, store.Filter("all"))}
        if model and model not in (
            known := {*runtime.registry.shipped, *(it.model for it in versions.stored(connection))}
        ):
            raise LabcardsError(f"There is no model {model!r}. There are: {', '.join(sorted(known))}.")
        if servers and wanted.server and wanted.server not in servers:
            raise LabcardsError(f"The worklist has nobody from there. It has: {', '.join(sorted(servers))}.")
        active = runtime.registry.active(connection)
        wanted = replace(wanted, silent=frozenset(active.titles.keys() - active.live.keys()))
        if model in wanted.silent:
            raise LabcardsError(f"The model {model!r} is silent, so its entries are not shown.")
        if excel:
            content = b"".join(export_excel(connection, wanted, viewer))
            try:
                with open(excel, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                    file.write(content)
            except OSError as error:
                raise LabcardsError(f"Cannot write {excel}: {error.strerror}.") from None
            return
        if csv:
            write(export_csv(connection, wanted, viewer))
            return
        entries = store.page(connection, wanted, size=count).entries
        record_access(connection, viewer, "list", [it.evaluation for it in entries])
        total = sum(it.entries for it in store.counts(connection, wanted))
    lines = []
    for it in entries:
        notes = [f"as of {it.assessed_at.astimezone():%Y-%m-%d}", *([it.server] if len(servers) > 1 else [])]
        notes += ["not fully checked"] if it.unchecked and it.level != "unchecked" and not it.held else []
        notes += [f"followed up by {it.followed_up_by}"] if it.followed_up_by else []
        lines += [f"{it.level:<10}{it.patient}  {it.model}  ({', '.join(notes)})", f"{'':<10}{it.summary}"]
        lines += [f"{'':<10}{'; '.join(filter(None, [it.name, *it.particulars]))}"] * bool(
            it.name or it.particulars
        )
        lines += [f"{'':<10}Kept for a person to close. {it.held}"] if it.held else []
    lines.append(f"{len(entries):,} of {total:,} shown." if total else "Nobody is listed.")
    write(f"{plain(line)}\n".encode() for line in lines)


def _entered(patient: str | None, withdraw: UUID | None, count: int) -> None:
    from cds.pages.wording import answer, day_of
    from cds.store.record import entries
    from cds.store.record.audit import Viewer, record_patient_access
    from models.core.text import plain

    viewer = Viewer(_user(), "command")
    with connected() as (_, connection), connection.transaction():
        if withdraw:
            if not (whose := entries.withdraw(connection, str(withdraw), viewer.name)):
                raise LabcardsError("No current finding has that id. It may have been withdrawn already.")
            record_patient_access(connection, viewer, "withdraw", whose)
            lines = ["The finding was withdrawn."]
        else:
            found = entries.newest(connection, patient, None, count)
            record_patient_access(connection, viewer, "list", [(it.server, it.patient) for it in found])
            lines = [
                f"{it.entry.id}  {it.patient}  {it.entry.name}: {answer(it.entry)}  "
                f"({', '.join(filter(None, [it.entry.by, day_of(it.entry.time), it.server]))})"
                for it in found
            ]
    print("\n".join(map(plain, lines)) or "Nothing was entered by hand for that id.")
