"""The CDS Hooks endpoints: discovery, the four services and feedback."""

import asyncio
import logging
import time
import uuid
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message

from cds.fhir_client.fetch_chart import fetch_chart, name_medicines
from cds.hook_service.auth import LargeChart
from cds.hook_service.failover import Down
from cds.hook_service.large import LargeCalls
from cds.hook_service.request_body import MAX_BODY_BYTES, read_body
from cds.hook_service.respond import NO_CARDS, Call
from cds.hook_service.service import Service
from cds.scoring.active import widest_windows
from cds.settings import FETCH_SHARE, Client
from cds.store.record.records import Batch
from fhir_mappings.as_of import AsOf
from hooks.discovery import SERVICES
from hooks.feedback import MAX_FEEDBACK_BYTES, read_feedback
from hooks.trust import Untrusted
from hooks.wire import LARGE_BYTES, HookRequest, Refusal, draft_orders, lacks_drafts, read_request

log = logging.getLogger(__name__)

BODY_SECONDS = 60
_NO_STORE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_LAY_USERS = ("Patient", "RelatedPerson")

Handler = Callable[[Service, Request, Client | None, float], Awaitable[bytes]]


def hook_routes(service: Service) -> list[Route]:
    hook = partial(_hook, LargeCalls(service, _call))
    return [
        Route("/cds-services/{id}", _endpoint(service, "hook", hook), methods=["POST"]),
        Route("/cds-services/{id}/feedback", _endpoint(service, "feedback", _feedback), methods=["POST"]),
        Route("/cds-services", _endpoint(service, "discovery", _discovery)),
    ]


def _endpoint(service: Service, name: str, handle: Handler) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        began = time.monotonic()
        try:
            response = Response(await admitted(request), headers=_NO_STORE, media_type="application/json")
        except Untrusted as refusal:
            log.warning("Refused a call: %s", refusal.cause)
            response = Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})
        except Refusal as refusal:
            response = _error(refusal.status, refusal.message)
        except Down:
            response = _error(503, "Neither PostgreSQL nor Redis took the record in time. Try again.")
        except ClientDisconnect:
            response = _error(400, "The body was cut short.")
        except Exception:
            log.exception("A %s call failed", name)
            response = _error(500, "Labcards failed, and checked nothing for this patient.")
        service.metrics.requests.labels(name, response.status_code).inc()
        if name == "hook":
            service.metrics.seconds.observe(time.monotonic() - began)
        return response

    async def admitted(request: Request) -> bytes:
        admission, receive = service.admission, request.receive
        size = min(int(request.headers.get("content-length", 0)), MAX_BODY_BYTES)
        chunked, began = "transfer-encoding" in request.headers, asyncio.get_running_loop().time()

        async def counted() -> Message:
            """A large body may not hold its room for ever. One of unknown length counts as it arrives."""
            nonlocal size
            try:
                async with asyncio.timeout_at(began + BODY_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise Refusal(408, f"The body did not arrive in {BODY_SECONDS} s.") from None
            if chunked:
                arrived = len(message.get("body", b""))
                admission.grow(size, arrived)
                size += arrived
            return message

        if size > LARGE_BYTES or chunked:
            request = Request(request.scope, counted)
        admission.enter(size)
        try:
            deadline = asyncio.get_running_loop().time() + service.seconds
            return await handle(service, request, await service.clients.identify(request, deadline), deadline)
        finally:
            admission.leave(size)

    return endpoint


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status, {"Retry-After": "1"} if status == 503 else None)


def _service_of(service: Service, request: Request) -> tuple[str, str]:
    if found := service.active.endpoints.get(request.path_params["id"]):
        return found
    raise Refusal(
        404, f"There is no such service. There are: {', '.join(SERVICES)}, and those of each model."
    )


async def _discovery(service: Service, request: Request, client: Client | None, deadline: float) -> bytes:
    return msgspec.json.encode({"services": service.active.services})


async def _feedback(service: Service, request: Request, client: Client | None, deadline: float) -> bytes:
    _service_of(service, request)
    sent = await read_body(request, MAX_FEEDBACK_BYTES)
    batch = Batch(feedback=read_feedback(sent, client.override_reasons if client else {}))
    keep_by = asyncio.get_running_loop().time() + 0.9 * service.seconds
    unknown = await service.failover.keep_feedback(batch.encode(), keep_by)
    return msgspec.json.encode({"unknownCards": unknown} if unknown else {})


async def _hook(
    large: LargeCalls, service: Service, request: Request, client: Client | None, deadline: float
) -> bytes:
    (hook, model), own_url = _service_of(service, request), request.scope["own_url"]
    sent = await read_body(request)
    service.admission.keep_pace()
    try:
        if len(sent) > LARGE_BYTES:
            raise LargeChart
        call = await _call(service, read_request(sent, hook), model, client, own_url, deadline)
    except LargeChart:
        calls, body = await large.answer(sent, hook, model, client, own_url)
    else:
        if call is None:
            return NO_CARDS
        # A call that had to fetch still gets its share for scoring and recording.
        answer_by = max(deadline, asyncio.get_running_loop().time() + (1 - FETCH_SHARE) * service.seconds)
        calls, body = [call.id], await service.dispatcher.answer(call, answer_by)
    if (
        asyncio.get_running_loop().time() > deadline - FETCH_SHARE * service.seconds
        and await request.is_disconnected()
    ):
        service.dispatcher.undelivered(calls)
    service.metrics.count_cards(body)
    return body


async def _call(
    service: Service, request: HookRequest, model: str, client: Client | None, own_url: str, deadline: float
) -> Call | None:
    """What a worker needs to answer the request, or None where no model has anything to say."""
    context, reader, now = request.context, service.reader, time.time()
    active = service.active.alone(model) if model else service.active
    orders = draft_orders(context)
    server, get = service.clients.source(client, request)
    if any(part in _LAY_USERS for part in context.userId.split("/")[:-1]):
        return None
    patient, prefetch = context.patientId, request.prefetch or {}
    fetch_by = deadline - service.seconds + service.fetch_seconds
    has_entries = (server, patient) in service.patients_with_entries

    chart, found = await fetch_chart(
        reader,
        active,
        get,
        request.fhirServer,
        patient,
        AsOf(now, live=True),
        fetch_by,
        prefetch,
        "whole" if has_entries else "needed",
        service.hidings.of(server),
    )
    if found.failure:
        keys = ", ".join(f"`{key}`" for key in found.causes)
        raise Refusal(412, f"Prefetch {keys} is needed and could not be fetched: {found.failure}.")
    for key, cause in found.causes.items():
        service.metrics.incomplete.labels(key).inc()
        service.gaps[key, cause] += 1

    if not await name_medicines(orders, get, fetch_by):
        chart.gaps += ("the_drug_being_signed",)
    chart.drafts = reader.drafts(orders)
    if lacks_drafts(request):
        chart.drafts_unseen = True
        service.metrics.incomplete.labels("draftOrders").inc()
        service.gaps["draftOrders", "the client sent no draft orders, so may lack the scopes for them"] += 1
    concerned = {
        version: it
        for version, it in active.models.items()
        if it.concerns(chart) or (has_entries and it.out_of_scope(chart) is None)
    }
    if not concerned:
        return None
    return Call(
        id=uuid.uuid4(),
        hook=request.hook,
        service=model,
        hook_instance=request.hookInstance,
        server=server,
        user=context.userId,
        encounter=context.encounterId or None,
        own_url=own_url,
        versions=list(concerned),
        has_entries=has_entries,
        chart=chart.within(widest_windows(tuple(concerned.values()))),
    )
