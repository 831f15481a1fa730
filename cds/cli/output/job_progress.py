"""Seeing a job through from the command line: its progress, and then what came of it."""

import sys
import time

import psycopg

from cds.cli.output import terminal
from cds.cli.output.terminal import counted
from cds.files.pipeline import Run
from cds.jobs.screening.submitting import load
from cds.problems import Problem
from cds.runtime import Runtime
from cds.store.database import Connection
from cds.store.jobs import alerts, changes, job_queue, outbox, staging
from cds.store.jobs.job_queue import Job, Progress
from models.core.errors import LabcardsError
from models.core.text import plain

LOOK_SECONDS = 0.1
IDLE_SECONDS = 20
_GATHERING = 0.65  # of the time for files, roughly


def start_worker(runtime: Runtime) -> None:
    """With our own servers, nobody else need be there to do the work."""
    if runtime.stack:
        runtime.stack.spawn("screen-worker", ["worker", "--queue", "jobs"])


def share_done(progress: Progress) -> float:
    done, total = progress.done, progress.total
    if total["fetch"]:
        return done["fetch"] / total["fetch"] if done["divide"] else 0
    if total["score"] and done["divide"]:
        return _GATHERING + (1 - _GATHERING) * done["score"] / total["score"]
    if total["download"]:
        return _GATHERING * done["download"] / total["download"]
    size = total["read"] if done["load"] else max(total["load"], total["read"])
    return _GATHERING * done["read"] / size if size else 0


class _Display(terminal.StatusLine):
    def __init__(self, job: int) -> None:
        super().__init__()
        self._job, self._moved_at = job, time.monotonic()
        self._first: tuple[float, float] | None = None
        self._last: object = None

    def update(self, progress: Progress) -> None:
        now, share = time.monotonic(), share_done(progress)
        if progress.done != self._last:
            self._last, self._moved_at = progress.done, now
        if share and self._first is None:
            self._first = now, share
        text = f"{'assessing' if progress.done['divide'] else 'gathering'}, {share:.0%}"
        if progress.waits_for:
            text += f"; {progress.waits_for}"
        elif now - self._moved_at > IDLE_SECONDS:
            text += "; no step has ended lately. Is `cds worker` running?"
        elif self._first and share > self._first[1]:
            seconds = (1 - share) * (now - self._first[0]) / (share - self._first[1])
            text += (
                f", about {seconds:.0f} s left" if seconds < 120 else f", about {seconds / 60:.0f} min left"
            )
        self.say(text)

    def say(self, text: str) -> None:
        super().say(f"Job {self._job}: {text}")


def follow(runtime: Runtime, job: Job, detach: bool = False) -> None:
    """Load the job's files if it has any, wait for it, and report. Raises if it failed or met bad input."""
    display = _Display(job.id)
    try:
        while True:
            try:
                with runtime.database.connection() as connection:
                    job = _wait(runtime, connection, job, display, detach)
                break
            except psycopg.OperationalError:
                display.say("waiting for PostgreSQL")
                time.sleep(0.5)
    except KeyboardInterrupt:
        raise LabcardsError(
            f"Job {job.id} is not over. Run the same command to take it up, or `cds jobs cancel {job.id}`."
        ) from None
    finally:
        display.close()
    if job.state == "running":
        print(f"Job {job.id} is with the workers. Follow it with `cds jobs resume {job.id}`.")
        return
    with runtime.database.connection() as connection:
        _report(runtime, connection, job)


def _wait(runtime: Runtime, connection: Connection, job: Job, display: _Display, detach: bool) -> Job:
    looked = 0.0
    # Workers that this command started end with it, and can read the files where they are.
    for _ in load(connection, job, in_place=bool(runtime.stack and runtime.stack.owner)):
        if time.monotonic() - looked > 5 * LOOK_SECONDS:
            looked = time.monotonic()
            display.update(job_queue.progress(connection, job.id))
            if not job_queue.is_running(connection, job.id):
                break
    while not detach and job_queue.is_running(connection, job.id):
        if time.monotonic() - looked > 5 * LOOK_SECONDS:
            looked = time.monotonic()
            display.update(job_queue.progress(connection, job.id))
        time.sleep(LOOK_SECONDS)
    job = job_queue.get(connection, job.id)
    while job.kind == "nightly" and job.state == "finished" and job.ended_at:
        if not (changed := changes.untried(connection, job.server, job.ended_at)):
            break
        display.say(f"{counted(changed, 'patient')} with changed data to score")
        time.sleep(LOOK_SECONDS)
    if job.state == "finished" and job.server in runtime.settings.write_back:
        while untried := outbox.unsent(connection, job.server)[0]:
            display.say(f"{counted(untried, 'RiskAssessment')} to write")
            time.sleep(LOOK_SECONDS)
    while job.state == "finished" and (untried := alerts.unsent(connection, runtime.settings)[0]):
        display.say(f"{counted(untried, 'alert')} to send")
        time.sleep(LOOK_SECONDS)
    return job


def _report(runtime: Runtime, connection: Connection, job: Job) -> None:
    counts = job_queue.counts(connection, job.id)
    assessed = counted(counts["patients"], "patient")
    if job.state != "finished":
        cause = f"failed. {job.error}" if job.error else "was cancelled."
        kept = f" It had assessed {assessed}, and that is kept." if counts["patients"] else ""
        cause += f" It had no export: {job.plan.refusal.rstrip('.')}." if job.plan.refusal else ""
        raise LabcardsError(f"Job {job.id} {plain(cause)}{kept} Take it up with `cds jobs resume {job.id}`.")
    if job.plan.lines:
        if counts["patients"] and not staging.has_lines(connection, job.id):
            raise LabcardsError(
                f"The lines of job {job.id} have been printed elsewhere. Run the command again."
            )
        terminal.write(staging.take_lines(connection, job.id))
    notes = [
        f"Job {job.id} assessed {assessed}: {counts['at_risk']:,} with advice, "
        f"{counts['unchecked']:,} not fully checked. See `cds worklist`."
    ]
    if job.kind == "nightly":
        notes.append(f"It reviewed {counted(counts['reviewed'], 'patient')}. Changed data were scored apart.")
    if counts["searched_instead"]:
        notes.append(
            f"The server gave no complete Bulk Data export ({job.plan.refusal}), "
            "so each patient was searched for."
        )
    if job.plan.left_out:
        notes.append(f"The export has no {', '.join(job.plan.left_out)}. No score depends on those.")
    if job.plan.since:
        notes[0] = f"Job {job.id} found {counted(counts['changed'], 'changed resource')}, to be scored apart."
    if counts["outdated"]:
        notes.append(f"For {counted(counts['outdated'], 'patient')}, the worklist keeps a newer assessment.")
    if counts["lost_files"]:
        notes.append(
            "Data were lost that may be anyone's. Nobody was cleared, and some at risk may be unlisted."
        )
    if counts["held"]:
        notes.append(f"Entries that no result has answered, kept for a person to close: {counts['held']:,}.")
    if counts["namesakes"]:
        notes.append(
            f"{counted(counts['namesakes'], 'id')} had another birth date before, so those patients are kept "
            "apart. Name each source with --server."
        )
    if counts["erased"]:
        notes.append(f"It left out {counted(counts['erased'], 'patient')} erased since it began.")
    if counts["unswept"]:
        notes.append("The server could not be swept, so changes may have been missed. See `cds jobs list`.")
    print(*notes, sep="\n", file=sys.stderr if job.plan.lines else sys.stdout)

    run = Run(())
    run.resources, run.without_patient = counts["resources"], counts["without_patient"]
    run.problems = staging.problems(connection, job.id)
    if unlisted := counts["problems"] - sum(problem.count for problem in run.problems.listed()):
        run.problems.extend([Problem("Other files", None, f"{unlisted:,} more problems", unlisted)])
    terminal.report_problems(run)
    _, unsent, error = alerts.unsent(connection, runtime.settings)
    if unsent:
        raise LabcardsError(f"{counted(unsent, 'alert')} could not be sent ({error}). Workers keep trying.")
    _, unwritten, error = outbox.unsent(connection, job.server)
    if unwritten and job.server in runtime.settings.write_back:
        raise LabcardsError(
            f"{counted(unwritten, 'RiskAssessment')} could not be written ({error}). Workers keep trying."
        )
