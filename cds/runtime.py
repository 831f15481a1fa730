"""What one process shares: its settings, connections, reader and models. Each is made on first use."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import redis
from pydantic import SecretStr

from cds.scoring.registry import Registry
from cds.settings import Settings
from cds.stack import LocalStack
from cds.store.database import Database
from cds.store.jobs.job_queue import end_abandoned
from cds.store.record.links import Links
from cds.store.schema import migrate
from fhir_mappings.reader import Reader
from fhir_mappings.site import load_terminology
from fhir_mappings.terminology import Terminology
from hooks.quiet import Quiet
from models.core.chart import DAY
from models.core.errors import LabcardsError

MappingFiles = tuple[tuple[str, bytes], ...]  # each one's name and contents


class Runtime:
    def __init__(self, settings: Settings, stack: LocalStack | None = None) -> None:
        if settings.database_url is None or settings.redis_url is None:
            raise LabcardsError("Set CDS_DATABASE_URL and CDS_REDIS_URL.")
        self.settings = settings
        self.stack = stack  # where the servers are our own
        self.database = Database(settings.database_url.get_secret_value())
        self.redis_url = _with_tls_spelt_out(settings.redis_url.get_secret_value())
        self.quiet = quiet_rules(settings)
        try:
            self.redis = redis.Redis.from_url(self.redis_url, socket_timeout=5, socket_connect_timeout=3)
            self.redis.connection_pool.make_connection()  # it opens nothing, and reads the URL's options
        except ValueError:
            raise LabcardsError("CDS_REDIS_URL is not a Redis URL, such as redis://host:6379/0.") from None
        except (TypeError, redis.RedisError) as error:
            raise LabcardsError(f"CDS_REDIS_URL has a bad option: {error}.") from None

    @cached_property
    def registry(self) -> Registry:
        return Registry(self.settings, self.database, self.terminology)

    @cached_property
    def terminology(self) -> Terminology:
        return load_terminology(self.settings.mappings, self.settings.order_codes)

    @cached_property
    def own_mappings(self) -> MappingFiles:
        _ = self.terminology  # which says what is wrong with a file
        return tuple((path.name, path.read_bytes()) for path in self.settings.mappings)

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.terminology)

    @cached_property
    def links(self) -> Links:
        with self.database.connection() as connection:
            return Links(connection.execute("select key from signing_key").fetchall()[0][0])


def quiet_rules(settings: Settings) -> Quiet:
    return Quiet(
        settings.sitting_minutes * 60, settings.repeat_after_hours * 3600, settings.override_days * DAY
    )


def _with_tls_spelt_out(url: str) -> str:
    """Celery's manual writes CERT_REQUIRED, which redis-py refuses. With no word, Kombu checks nothing."""
    if url.startswith("rediss:") and "ssl_cert_reqs=" not in url:
        return f"{url}{'&' if '?' in url else '?'}ssl_cert_reqs=required"
    return re.sub(r"(?<=[?&]ssl_cert_reqs=)(?:CERT_)?(\w+)", lambda match: match[1].lower(), url)


@lru_cache(maxsize=8)
def with_mappings(runtime: Runtime, files: MappingFiles) -> Runtime:
    """For a job, whose command may have mappings that its worker lacks. Both apply."""
    if not (added := [it for it in files if it not in runtime.own_mappings]):
        return runtime
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number} {name}") for number, (name, _) in enumerate(added, 1)]
        for path, (_, contents) in zip(paths, added, strict=True):
            path.write_bytes(contents)
        terminology = load_terminology([*runtime.settings.mappings, *paths], runtime.settings.order_codes)
    mapped = copy(runtime)
    mapped.terminology, mapped.reader = terminology, Reader(terminology)
    mapped.registry = Registry(runtime.settings, runtime.database, terminology)
    return mapped


@contextmanager
def running(settings: Settings, migrated: bool = True) -> Iterator[Runtime]:
    """A runtime on the configured servers, or else on our own under CDS_HOME, with its schema up to date."""
    with _servers(settings) as runtime:
        try:
            if migrated:
                with runtime.database.connection() as connection:
                    migrate(connection)
                    if runtime.stack and runtime.stack.owner:  # no scheduler has been running
                        end_abandoned(connection)
            yield runtime
        except psycopg.OperationalError as error:
            raise LabcardsError(f"PostgreSQL does not answer: {str(error).splitlines()[0]}") from None
        finally:
            runtime.database.close()


@contextmanager
def _servers(settings: Settings) -> Iterator[Runtime]:
    if settings.database_url is not None:
        yield Runtime(settings)
        return
    with LocalStack(settings.home) as stack:
        urls = {"database_url": SecretStr(stack.database_url), "redis_url": SecretStr(stack.redis_url)}
        yield Runtime(settings.model_copy(update=urls), stack)
