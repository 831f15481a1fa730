"""Setting up and removing a server's rest-hook Subscriptions."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import quote

import msgspec

from cds.fhir_client.connections import StatusError
from cds.fhir_client.throttled import RetryLater, ThrottledClient, wait
from cds.jobs.changes.sweep import Unsearchable, queries, query_url, server_time, try_search
from cds.runtime import Runtime
from cds.store.database import Connection
from cds.store.jobs import changes, sweeps
from hooks.prefetch import FetchError, Matches
from models.core.errors import LabcardsError

T = TypeVar("T")

NOTIFICATIONS = "/fhir-notifications"
ACTIVE_SECONDS = 20
_SCOPES = ["Subscription.read", "Subscription.write"]


def secret_digest(authorization: str) -> bytes:
    return hashlib.sha256(authorization.encode()).digest()


def _calling(runtime: Runtime, server: str, calls: Callable[[Connection], T]) -> T:
    while True:
        try:
            with runtime.database.connection() as connection, connection.transaction():
                return calls(connection)
        except RetryLater as later:
            if later.cause:
                raise LabcardsError(f"Try again later: {later.cause}.") from None
            time.sleep(later.seconds)
        except FetchError as error:
            raise LabcardsError(f"{server} did not answer as it should: {error}.") from None


def follow(runtime: Runtime, server: str, everyone: bool) -> str | None:
    """Sweep a server all day, from now on. Returns why not, if it refuses the search."""

    def start(connection: Connection) -> str | None:
        active, refusal = runtime.registry.active(connection), None
        remote = ThrottledClient.reading(runtime, connection, server, active, calls=1, urgent=True)
        now = wait(server_time(remote))
        try:
            wait(try_search(active, remote, now))
        except Unsearchable as error:
            refusal = str(error)
        changes.watch(connection, server, now, everyone)
        changes.set_subscribed(connection, server, not refusal)
        return refusal

    return _calling(runtime, server, start)


def subscribe(runtime: Runtime, server: str, endpoint: str) -> list[tuple[str, str]]:
    """Replace our Subscriptions and their secret. Returns the resource type and the status of each."""
    authorization = f"Bearer {secrets.token_urlsafe(32)}"
    with runtime.database.connection() as connection:
        changes.set_secret(connection, server, secret_digest(authorization))
        wanted = queries(runtime.registry.active(connection))

    async def replace(remote: ThrottledClient) -> list[tuple[str, str]]:
        await _delete(remote, endpoint)
        bodies = [_subscription(query_url(*query), endpoint, authorization) for query in wanted]
        statuses = await asyncio.gather(*(_create(remote, body) for body in bodies))
        return [(kind, status) for (kind, _), status in zip(wanted, statuses, strict=True)]

    def calls(connection: Connection) -> list[tuple[str, str]]:
        made = wait(replace(ThrottledClient(runtime, connection, server, _SCOPES, urgent=True)))
        sweeps.request(connection, server)  # for what came between the old ones and the new
        return made

    return _calling(runtime, server, calls)


def unsubscribe(runtime: Runtime, server: str, endpoint: str) -> int:
    """Our side stops first, whatever the server then says. Returns how many Subscriptions were deleted."""
    with runtime.database.connection() as connection:
        changes.set_subscribed(connection, server, False)
        had_any = changes.set_secret(connection, server, None)

    def calls(connection: Connection) -> int:
        return wait(_delete(ThrottledClient(runtime, connection, server, _SCOPES, urgent=True), endpoint))

    try:
        deleted = _calling(runtime, server, calls)  # also with no secret: an earlier try may have failed
    except LabcardsError:
        if had_any:
            raise
        return 0
    if had_any and not deleted:
        raise LabcardsError(
            f"Labcards has stopped, but no Subscription to {endpoint} was found. If they were made for "
            "another address, the server still sends results there: run this again with --service URL."
        )
    return deleted


def _subscription(criteria: str, endpoint: str, authorization: str) -> bytes:
    from fhir.resources.R4B.subscription import Subscription

    channel = {
        "type": "rest-hook",
        "endpoint": endpoint,
        "payload": "application/fhir+json",
        "header": [f"Authorization: {authorization}"],
        # HAPI's own. Elsewhere, it is the sweep that finds deletions.
        "extension": [
            {
                "url": "http://hapifhir.io/fhir/StructureDefinition/subscription-send-delete-messages",
                "valueBoolean": True,
            }
        ],
    }
    reason = "Labcards scores a patient again when their record changes."
    fields = {"status": "requested", "reason": reason, "criteria": criteria, "channel": channel}
    return Subscription.model_validate(fields).model_dump_json().encode()


async def _delete(remote: ThrottledClient, endpoint: str) -> int:
    found = Matches()
    found.next = query_url("Subscription", {"url": endpoint})
    await found.finish(remote.get)
    deleted = 0
    for candidate in found.resources:
        path = f"Subscription/{quote(candidate.id, safe='')}"
        # A server ignores a parameter that it does not know, and would then list everyone's.
        if (await _read(remote, path)).channel.endpoint == endpoint:
            await _delete_one(remote, path)
            deleted += 1
    return deleted


async def _delete_one(remote: ThrottledClient, path: str, retries: int = 3) -> None:
    try:
        async with remote.open("DELETE", path):
            pass
    except StatusError as error:
        if error.status != 409 or not retries:
            raise
        await asyncio.sleep(0.3)  # the server is itself changing it, as when it turns it on
        await _delete_one(remote, path, retries - 1)


class _Channel(msgspec.Struct):
    endpoint: str = ""


class _Stored(msgspec.Struct):
    channel: _Channel
    status: str = ""


async def _read(remote: ThrottledClient, path: str) -> _Stored:
    return await remote.read(path, _Stored, "a Subscription")


async def _create(remote: ThrottledClient, body: bytes) -> str:
    try:
        async with remote.open(
            "POST", "Subscription", {"Content-Type": "application/fhir+json"}, body
        ) as response:
            created = response.headers.get("location", "").partition("Subscription/")[2].partition("/")[0]
    except StatusError as error:
        return f"refused, {error}"
    deadline = time.monotonic() + ACTIVE_SECONDS
    while created and time.monotonic() < deadline:
        status = (await _read(remote, f"Subscription/{quote(created, safe='')}")).status
        if status != "requested":
            return status if status in ("active", "off") else "error"
        await asyncio.sleep(0.3)
    return "requested"
