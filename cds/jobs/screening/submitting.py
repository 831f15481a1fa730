"""Starting and resuming jobs, and handing local files to the workers."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from cds.files.blocks import expected_bytes, file_blocks, find_files
from cds.files.facts import partition_count
from cds.jobs.screening.blocks import bundled, pack_blocks
from cds.runtime import Runtime
from cds.store.database import Connection
from cds.store.jobs import job_queue, sweeps
from cds.store.jobs.job_queue import Job, JobPlan, Kind, Step
from models.core.errors import LabcardsError

RESUMES_WITHIN = timedelta(days=1)  # after that, the same command is a new job: its "now" has moved


def submit(runtime: Runtime, server: str, plan: JobPlan) -> tuple[Job, bool]:
    """The job for this command, and whether it is an unfinished one taken up again."""
    kind: Kind = "files" if plan.paths else "server"
    source = ", ".join(plan.paths)[:1000] or (f"{server}/Group/{plan.group}" if plan.group else server)
    with runtime.database.connection() as connection:
        plan.versions = list(runtime.registry.active(connection).models)
        if not plan.versions:
            raise LabcardsError("Every model is turned off in the settings.")
        plan.mappings = runtime.own_mappings
        fingerprint = _fingerprint(server, plan)
        with connection.transaction():
            last = job_queue.last_with(connection, fingerprint)
            if last and last.state == "running":
                return last, True
            if last and last.state != "finished" and datetime.now(UTC) - last.started_at < RESUMES_WITHIN:
                return _reopen(connection, last), True
            plan.now = plan.read_at = job_queue.clock(connection)
            if files := find_files(plan.paths):
                plan.partitions = partition_count(expected_bytes(files))
            job = job_queue.create(connection, kind, source, server, fingerprint, plan)
            start(connection, job)
            return job, False


def resume(runtime: Runtime, number: int) -> Job:
    with runtime.database.connection() as connection, connection.transaction():
        job = job_queue.get(connection, number)
        if job.state == "finished":
            raise LabcardsError(f"Job {number} has finished.")
        needs_files = job.kind == "files" and not (
            job.state == "running" and job_queue.is_done(connection, number, "load")
        )
        if needs_files and _fingerprint(job.server, job.plan) != job.fingerprint:
            raise LabcardsError(
                f"The files of job {number} have changed or are not here. Run `cds screen` again."
            )
        last = job_queue.last_with(connection, job.fingerprint)
        return last if last and last.state == "running" else _reopen(connection, job)


def _reopen(connection: Connection, job: Job) -> Job:
    job_queue.reopen(connection, job)
    start(connection, job)
    return job_queue.get(connection, job.id)


def start(connection: Connection, job: Job) -> None:
    if job.kind == "files":
        job_queue.add_step(connection, job.id, "load", weight=expected_bytes(find_files(job.plan.paths)))
    elif job.kind == "server":
        job_queue.add_step(connection, job.id, "list" if job.plan.search else "export")
    else:
        sweeps.request(connection, job.server, deep=True)
        job_queue.add_step(connection, job.id, "review")
    job_queue.add_step(connection, job.id, "divide")
    job_queue.add_step(connection, job.id, "finish")


def load(connection: Connection, job: Job, in_place: bool) -> Iterator[None]:
    """Hand the files over through PostgreSQL, past what is there already, pausing after each step."""
    if job_queue.is_done(connection, job.id, "load"):
        return
    first = job_queue.next_number(connection, job.id, "read")
    for number, blocks in enumerate(bundled(file_blocks(find_files(job.plan.paths)))):
        if number >= first:
            size = sum(len(block.data) for block in blocks)
            job_queue.add_step(connection, job.id, "read", number, pack_blocks(blocks, in_place), size)
            yield
    job_queue.complete(connection, Step(job, "load", 0, 1), {})


def _fingerprint(server: str, plan: JobPlan) -> str:
    asked = (server, plan.versions, plan.as_of, plan.lines, plan.group, plan.search, _versions(plan.paths))
    return hashlib.sha256(ascii((*asked, *plan.mappings)).encode()).hexdigest()


def _versions(paths: Sequence[str]) -> list[object]:
    versions: list[object] = []
    for file in find_files(paths):
        try:
            status = file.stat()
        except OSError:
            versions.append(str(file))
        else:
            versions.append((str(file), status.st_size, status.st_mtime_ns))
    return versions
