"""The Celery tasks of the jobs queue. They take no arguments: PostgreSQL says what is to be done.

So a message only wakes a worker. One that is lost or repeated costs nothing, and each worker sends
more for as long as work is due.
"""

import logging
import time
from contextlib import suppress
from typing import NoReturn

import psycopg
from kombu.exceptions import OperationalError
from redis import RedisError

from cds.jobs.erasure import rewrite_files
from cds.jobs.runner import work
from cds.jobs.screening import nightly, rescreening
from cds.runtime import Runtime
from cds.store.jobs import backlog
from cds.store.record import sessions
from cds.store.reporting.daily_counts import count_step
from cds.worker.app import JOBS_QUEUE, celery_app
from cds.worker.schedule import COUNT, SCHEDULE, TIDY

log = logging.getLogger(__name__)

WORK = "labcards.work"
LOOK_SECONDS = 0.2
TURN_SECONDS = 1  # a task ends after about so long, so that a worker can stop and others have a turn


def add_tasks(runtime: Runtime) -> None:
    def take_turn() -> None:
        ends = time.monotonic() + TURN_SECONDS
        while work(runtime):
            if time.monotonic() > ends:
                _wake(runtime, 1)
                return

    def count() -> None:
        with runtime.database.connection() as connection:
            if not count_step(connection, 2000):
                celery_app(runtime).send_task(COUNT)

    def schedule() -> None:
        nightly.schedule(runtime)
        rescreening.schedule(runtime)

    def tidy() -> None:
        nightly.tidy(runtime)
        with runtime.database.connection() as connection:
            sessions.expire(connection)
        if runtime.settings.retention_days:
            rewrite_files(runtime.redis)

    for name, task in {WORK: take_turn, COUNT: count, SCHEDULE: schedule, TIDY: tidy}.items():
        celery_app(runtime).task(name=name, shared=False)(task)


def keep_waking(runtime: Runtime, processes: int) -> NoReturn:
    while True:
        try:
            with runtime.database.connection() as connection:
                due = backlog.due(connection, runtime.settings)
                runtime.database.clock_ahead(connection)
            if any(due):
                _wake(runtime, processes)
        except psycopg.OperationalError:
            pass
        except Exception:
            log.exception("Could not look for work")
            time.sleep(5)
        time.sleep(LOOK_SECONDS)


def _wake(runtime: Runtime, count: int) -> None:
    with suppress(OperationalError, RedisError, OSError):
        waiting = runtime.redis.llen(JOBS_QUEUE)
        for _ in range(count - waiting if isinstance(waiting, int) else 0):
            celery_app(runtime).send_task(WORK, retry=False, ignore_result=True)
