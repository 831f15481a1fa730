"""Sending serious entries from the outbox, to the webhook or as Tasks. A repeat has the same id."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import msgspec
from pydantic import ValidationError
from standardwebhooks import Webhook as Signer

from cds.fhir_client.connections import Connections, StatusError
from cds.fhir_client.throttled import ThrottledClient, backoff, wait
from cds.runtime import Runtime
from cds.settings import Settings, Webhook
from cds.store.database import Connection
from cds.store.jobs import alerts
from cds.store.jobs.alerts import Alert, Channel
from cds.store.record.audit import Viewer, record_access
from fhir_mappings.outgoing import task, task_search
from hooks.prefetch import FetchError
from models.core.errors import LabcardsError

log = logging.getLogger(__name__)

BATCH = 20
WEBHOOK_SECONDS = 15
LONGEST_RETRY = 300  # someone should hear soon after a receiver is back
OUTAGE_SECONDS = 60


def send_webhooks(runtime: Runtime, connection: Connection, webhook: Webhook) -> bool:
    """https://www.standardwebhooks.com. No redirect is followed."""
    if not (taken := _take(runtime, connection, "webhook", None)):
        return False
    http, signer = Connections(WEBHOOK_SECONDS), Signer(webhook.secret.get_secret_value())

    async def send(alert: Alert) -> None:
        body, now = msgspec.json.encode(_event(runtime.settings, alert)).decode(), datetime.now(UTC)
        headers = {
            "Content-Type": "application/json",
            "webhook-id": str(alert.id),
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": signer.sign(str(alert.id), now, body),
        }
        async with (
            asyncio.timeout(WEBHOOK_SECONDS),
            http.stream("POST", webhook.url, headers, body) as response,
        ):
            if not response.is_success:
                raise StatusError(response.status_code)

    try:
        _deliver(connection, taken, None, send)
    finally:
        wait(http.aclose())
    return True


def _event(settings: Settings, alert: Alert) -> dict[str, object]:
    entry = alert.entry
    shown = ("server", "patient", "model", "level", "summary", "assessed_at")
    data = {name: getattr(entry, name) or None for name in (*shown, *entry.contact.__struct_fields__)}
    data["url"] = settings.public_url and f"{settings.public_url}/worklist/{entry.id}"
    data["chart_url"] = settings.chart_url(entry.server, entry.patient, entry.record_number)
    return {"type": "worklist.listed", "timestamp": alert.raised_at, "data": data}


def send_tasks(runtime: Runtime, connection: Connection, server: str) -> bool:
    """By conditional create: an update could undo what someone has since done with the Task."""
    if not (taken := _take(runtime, connection, "task", server)):
        return False
    remote = ThrottledClient(runtime, connection, server, ["Task.read", "Task.write"], urgent=True)

    async def send(alert: Alert) -> None:
        it = alert.entry
        resource = task(
            str(alert.id), it.patient, it.model, it.level, it.summary, it.clinician_reference, alert.raised_at
        )
        headers = {"Content-Type": "application/fhir+json", "If-None-Exist": task_search(str(alert.id))}
        async with remote.open("POST", "Task", headers, msgspec.json.encode(resource)) as response:
            if not response.is_success:
                raise StatusError(response.status_code)

    _deliver(connection, taken, server, send)
    return True


def _take(runtime: Runtime, connection: Connection, channel: Channel, server: str | None) -> list[Alert]:
    """What is dropped is raised again by a later run, if it is then to be sent."""
    taken, due = [], alerts.take(connection, channel, server, BATCH)
    live = runtime.registry.active(connection).live if due else {}
    for alert in due:
        entry = alert.entry
        if (
            entry.followed_up_at
            or entry.level not in runtime.settings.alert_levels
            or entry.model not in live
        ):
            alerts.drop(connection, alert)
        else:
            taken.append(alert)
    return taken


def _deliver(
    connection: Connection, taken: list[Alert], server: str | None, send: Callable[[Alert], Awaitable[None]]
) -> None:
    async def attempt(alert: Alert) -> str | None:
        try:
            await send(alert)
        except ValidationError:
            return "it would not be valid FHIR"
        except TimeoutError:
            return "no answer in time"
        except (FetchError, LabcardsError) as error:
            return str(error)
        return None

    async def attempt_all() -> list[str | None]:
        return await asyncio.gather(*map(attempt, taken))

    channel, errors = taken[0].channel, wait(attempt_all())
    for alert, error in zip(taken, errors, strict=True):
        alerts.sent(connection, alert, error, min(backoff(alert.failures), LONGEST_RETRY))
    delivered = [it.entry.evaluation for it, error in zip(taken, errors, strict=True) if not error]
    record_access(connection, Viewer(server or channel, channel), "send", delivered)
    if causes := sorted(set(filter(None, errors))):
        log.warning("Could not send alerts by %s: %s", channel, "; ".join(causes))
        if len(taken) == BATCH and not delivered:  # a receiver that is down must not hold up scoring
            alerts.put_off(connection, channel, server, causes[0], OUTAGE_SECONDS)
