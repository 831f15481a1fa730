"""`cds doctor`: checks a set-up, says what to fix, and prints the sheet that an EHR analyst types in."""

import asyncio
import json
import os
import re
import zoneinfo
from collections.abc import Iterator, Set
from contextlib import suppress
from typing import Literal, NamedTuple
from urllib.parse import quote

import psycopg
import redis

from cds.fhir_client.client import FhirClient
from cds.fhir_client.connections import Connections
from cds.fhir_client.fetch_chart import fetch_chart
from cds.fhir_client.hiding import Hidden, Hiding
from cds.hook_service.auth import fetch_keys
from cds.runtime import Runtime
from cds.scoring.active import ActiveModels
from cds.server.guards import check_modes
from cds.settings import Client, Settings
from cds.store import schema
from cds.store.database import CLOCK_SKEW, check_writable, is_pooled
from cds.store.hidden_results import hidden_by_server, note_hidden
from cds.store.reporting.growth import RECENT_DAYS, growth
from cds.store.reporting.search_gaps import recent_gaps
from cds.urls import secure_url
from cds.vendors import epic_order_codes, registration, uncoded_orders
from cds.worker.app import QUEUES, answering
from fhir_mappings.as_of import AsOf
from fhir_mappings.resources import Resource
from fhir_mappings.searches import Search
from hooks.cards import UNCHECKED_TOPIC
from hooks.discovery import service_id
from hooks.prefetch import FetchError, Matches, dated_url
from hooks.withheld import UNNAMED
from models.core.errors import LabcardsError

SECONDS = 10


class Check(NamedTuple):
    verdict: Literal["ok", "note", "FIX"]
    subject: str
    message: str


def check_database(runtime: Runtime) -> Iterator[Check]:
    try:
        with runtime.database.connection() as connection:
            with connection.transaction():  # which a pooler in statement mode refuses
                if not (pending := schema.pending(connection)):
                    check_writable(connection)
            pooled, ahead = is_pooled(connection), runtime.database.clock_ahead(connection)
            [(version, fsync, commit, logged)] = connection.execute(
                "select current_setting('server_version'), current_setting('fsync'),"
                " current_setting('synchronous_commit'), current_setting('log_min_messages')"
            )
    except (psycopg.Error, LabcardsError) as error:
        yield Check("FIX", "PostgreSQL", f"{str(error).splitlines()[0].rstrip('.')}. Check CDS_DATABASE_URL.")
        return
    if pending:
        yield Check("FIX", "PostgreSQL", "The schema is not up to date. Run `cds migrate`.")
    else:
        yield Check("ok", "PostgreSQL", f"Version {version}, schema up to date.")
    if logged not in ("log", "fatal", "panic"):
        yield Check(
            "FIX", "PostgreSQL", "It logs errors, which can quote patient data. Set `log_min_messages = log`."
        )
    if pooled:
        yield Check("note", "PostgreSQL", "It is behind a pooler, so no statement is prepared.")
    if abs(ahead) > CLOCK_SKEW:
        yield Check("FIX", "Clock", f"It differs from PostgreSQL's by {abs(ahead):.0f} s. Set both by NTP.")
    if "off" in (fsync, commit):
        yield Check("note", "PostgreSQL", "A crash can lose records. Turn on fsync and synchronous_commit.")


def check_growth(runtime: Runtime) -> Iterator[Check]:
    days = runtime.settings.retention_days
    with runtime.database.connection() as connection:
        it = growth(connection, days)
    rate = f"{it.evaluations_a_day:,.0f} evaluations and about {_size(it.bytes_a_day)} a day"
    yield Check("ok", "Record", f"{_size(it.database_bytes)}. The last {RECENT_DAYS} days added {rate}.")
    if not days:
        yearly = f"A year at this rate adds {_size(365 * it.bytes_a_day)}."
        yield Check("note", "Retention", f"Nothing is deleted. {yearly} Set `retention_days` to limit it.")
    elif it.overdue:
        yield Check("FIX", "Retention", f"Records are older than {days} days. Run `cds scheduler`.")
    else:
        yield Check(
            "ok", "Retention", f"{days} days, which at this rate take {_size(days * it.bytes_a_day)}."
        )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def check_broker(runtime: Runtime) -> Iterator[Check]:
    try:
        info = runtime.redis.info()
    except redis.RedisError as error:
        yield Check("FIX", "Redis", f"{str(error).rstrip('.')}. Check CDS_REDIS_URL.")
        return
    yield Check("ok", "Redis", f"Version {info['redis_version']}.")
    if not info.get("aof_enabled"):
        yield Check("FIX", "Redis", "It holds records while PostgreSQL is down. Set `appendonly yes`.")
    try:
        runtime.redis.config_set("appendfsync", str(runtime.redis.config_get("appendfsync")["appendfsync"]))
    except redis.ResponseError:
        advice = "Allow CONFIG GET and CONFIG SET, or see that `appendfsync` is `always`."
        yield Check("note", "Redis", f"Labcards cannot make it sync the records that wait there. {advice}")
    if info.get("maxmemory_policy") != "noeviction":
        yield Check("FIX", "Redis", "It may drop waiting records. Set `maxmemory-policy noeviction`.")
    for queue in QUEUES:
        if runtime.stack and runtime.stack.owner:
            yield Check("note", f"Worker, {queue}", "None runs now; `cds serve` starts its own.")
        elif workers := answering(runtime, queue):
            yield Check("ok", f"Worker, {queue}", f"{len(workers)} answering.")
        else:
            yield Check("FIX", f"Worker, {queue}", f"None answers. Run `cds worker --queue {queue}`.")


async def check_keys(client: Client) -> Check:
    subject = f"Keys of {client.issuer}"
    try:
        async with Connections(SECONDS) as http:
            keys = await fetch_keys(http, client.jwks_url)
    except FetchError as error:
        return Check("FIX", subject, f"{error}. Check its jwks_url, {client.jwks_url}.")
    return Check("ok", subject, f"Key ids: {', '.join(map(ascii, keys))}.")


async def check_fhir_server(
    base: str, active: ActiveModels, runtime: Runtime, patient: str | None, token: str | None, now: float
) -> list[Check]:
    async with Connections(SECONDS) as http:
        client = FhirClient(http, base, token)
        try:
            if (await client.get("metadata?_summary=true")).resourceType != "CapabilityStatement":
                raise FetchError("its /metadata is not a CapabilityStatement")
        except FetchError as error:
            return [Check("FIX", base, f"{error}. Check CDS_FHIR_SERVERS, the firewall and its certificate.")]
        checks = [Check("ok", base, "It answers as a FHIR server.")]
        try:
            secure_url(base)
        except ValueError:
            checks.append(Check("note", base, "Plain http. Real patients' data needs https."))
        if patient:
            checks.append(await _check_patient(client, patient))
            checks += [
                await _check_search(client, it, patient, now, active.accepted_gaps) for it in active.searches
            ]
            if checks[-len(active.searches) - 1].verdict == "ok":
                checks.append(await _check_hook(client, active, runtime, patient, now))
                checks += await _check_hiding(client, active, runtime, patient, now)
    return checks


async def _check_patient(client: FhirClient, patient: str) -> Check:
    """A search for an id that nobody has succeeds, and a hook gives no advice without the Patient."""
    try:
        if (await client.get(f"Patient/{quote(patient, safe='')}")).resourceType != "Patient":
            raise FetchError("the answer is not a Patient")
    except FetchError as error:
        return Check("FIX", "Patient", f"{error}. Is that its FHIR id, and is Patient in the token's scope?")
    return Check("ok", "Patient", "It can be read.")


async def _check_search(
    client: FhirClient, search: Search, patient: str, now: float, accepted: Set[str]
) -> Check:
    matches, began = Matches(search, dated_url(search, patient, now)), asyncio.get_running_loop().time()
    subject = f"Search {search.key}"
    try:
        await matches.finish(client.get)
    except FetchError as error:
        if search.optional or search.key in accepted:
            return Check("note", subject, f"{error}. Labcards does without it.")
        return Check(
            "FIX",
            subject,
            f"{error}. Is {search.resource_type} in the token's scope? {_or_accept([search.key])}",
        )
    if (withheld := sorted(matches.withheld - accepted)) and not search.optional:
        named = [it for it in withheld if it != UNNAMED]
        return Check(
            "FIX",
            subject,
            f"The server withheld {', '.join(withheld)}. Authorise the client. {_or_accept(named)}".rstrip(),
        )
    milliseconds = 1000 * (asyncio.get_running_loop().time() - began)
    return Check("ok", subject, f"{len(matches.resources)} found in {milliseconds:.0f} ms.")


def _or_accept(gaps: list[str]) -> str:
    return f"To have cards do without it, add {json.dumps(gaps)} to `accepted_gaps`." * bool(gaps)


async def _check_hook(
    client: FhirClient, active: ActiveModels, runtime: Runtime, patient: str, now: float
) -> Check:
    """The calls of a hook with no prefetch, against its own deadline."""
    clock, allowed, calls = asyncio.get_running_loop().time, runtime.settings.fetch_seconds, []

    async def get(url: str) -> Resource:
        calls.append(url)
        return await client.get(url)

    began = clock()
    await fetch_chart(
        runtime.reader,
        active,
        get,
        client.base,
        patient,
        AsOf(now, live=True),
        began + 6 * SECONDS,
        {},
        "needed",
    )
    took = (
        f"{len(calls)} calls took {1000 * (clock() - began):.0f} ms, of the {1000 * allowed:.0f} ms allowed."
    )
    if clock() - began > allowed:
        return Check(
            "FIX", "A hook with no prefetch", f"{took} Raise `fetch_deadline_ms`, or send every prefetch key."
        )
    return Check("ok", "A hook with no prefetch", took)


async def _check_hiding(
    client: FhirClient, active: ActiveModels, runtime: Runtime, patient: str, now: float
) -> list[Check]:
    """Search as widely as a job would, and let hooks know what that finds."""
    deadline, hiding = asyncio.get_running_loop().time() + 6 * SECONDS, Hiding()
    as_of = AsOf(now, live=True)
    await fetch_chart(
        runtime.reader, active, client.get, client.base, patient, as_of, deadline, {}, "wide", hiding
    )
    with suppress(psycopg.Error), runtime.database.connection() as connection:  # it has a check of its own
        note_hidden(connection, client.base, hiding.seen)
    return _hidden(client.base, hiding.seen)


def _hidden(server: str, hidden: Set[Hidden]) -> list[Check]:
    if not hidden:
        return []
    listed = ", ".join(f"{name or 'reports entered in error'} (`{place}`)" for place, name in sorted(hidden))
    advice = "Hooks now search for them too, which is slower. Map any codes (`cds chart --summary`)."
    return [Check("note", server, f"Searches by code miss some of these: {listed}. {advice}")]


def check_gaps(runtime: Runtime) -> Iterator[Check]:
    with runtime.database.connection() as connection:
        for gap in recent_gaps(connection, 1):
            yield Check("note", f"Search {gap.search}", f"On {gap.seen:,} hook calls, {gap.cause}.")
        for server, hidden in sorted(hidden_by_server(connection).items()):
            yield from _hidden(server, hidden)


def check_outside(
    runtime: Runtime, active: ActiveModels, patient: str | None, token: str | None, now: float
) -> Iterator[Check]:
    settings = runtime.settings
    if not settings.clients:
        yield Check(
            "note", "Clients", "None, so the service stays on this machine. Set CDS_CLIENTS to go live."
        )
    elif not settings.public_url:
        yield Check("note", "Public URL", "Set CDS_PUBLIC_URL if clients are on other machines.")
    try:
        check_modes(settings)
    except LabcardsError as error:
        yield Check("FIX", "Modes", str(error))
    for client in settings.clients:
        yield asyncio.run(check_keys(client))
    if not settings.fhir_servers:
        yield Check(
            "note", "FHIR servers", "None in CDS_FHIR_SERVERS, so every prefetch key must come whole."
        )
    for base in settings.fhir_servers:
        yield from asyncio.run(check_fhir_server(base, active, runtime, patient, token, now))


def check_time_zone() -> Iterator[Check]:
    """The C library takes a name that it does not know for UTC. A POSIX rule or a path is left to it."""
    name = os.environ.get("TZ", "")
    if re.fullmatch(r"[A-Za-z][A-Za-z_/ -]*", name) and name not in zoneinfo.available_timezones():
        yield Check(
            "FIX", "Time zone", f"{name} is unknown, so UTC is used. Set TZ to one like Europe/London."
        )


def check_order_codes(settings: Settings, active: ActiveModels, vendor: str | None) -> Iterator[Check]:
    if vendor != "epic":
        return
    if orders := uncoded_orders(settings, active.live.values()):
        advice = "Add the sheet's lines to `order_codes`."
        yield Check("FIX", "Order codes", f"Epic cannot draft {', '.join(orders)}. {advice}")
    else:
        yield Check("ok", "Order codes", "Each order that a live model suggests has one.")


def set_up_sheet(settings: Settings, active: ActiveModels, vendor: str | None) -> Iterator[str]:
    base = settings.public_url or "http://127.0.0.1:8000"
    yield from registration(vendor, base, settings, active.searches)
    if vendor == "epic":
        yield from epic_order_codes(uncoded_orders(settings, active.models.values()))
    topics = [*active.titles, UNCHECKED_TOPIC]
    yield f"\nCard topics (source.topic.code)\n  {', '.join(topics)}"
    yield "\nPrefetch, the same for each endpoint"
    yield from (f"  {key}\n    {template}" for key, template in active.services[0]["prefetch"].items())
    for model, title in active.titles.items():
        own = next(it for it in active.services if it["id"] == service_id("patient-view", model))
        yield f"\n{title} alone, at {base}/cds-services/{service_id('HOOK', model)}"
        yield from (f"  {key}\n    {template}" for key, template in own["prefetch"].items())
