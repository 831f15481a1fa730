"""The CDS Hooks endpoints: discovery, the four services and feedback."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive

from cds.hook_service.admission import LONGEST_PAUSE, OVERLOADED
from cds.hook_service.answering import Asked
from cds.hook_service.failover import Down
from cds.hook_service.request_body import MAX_BODY_BYTES, read_body
from cds.hook_service.service import Service
from cds.hook_service.spreading import Spreader
from cds.settings import FETCH_SHARE, Client
from cds.store.record.records import Batch
from hooks.discovery import SERVICES
from hooks.feedback import MAX_FEEDBACK_BYTES, read_feedback
from hooks.trust import Untrusted
from hooks.wire import LARGE_BYTES, Refusal

log = logging.getLogger(__name__)

BODY_SECONDS = 60
_WORTH_A_CONNECTION = 2**19  # bytes. A shorter body costs less to read past than a new connection does.
_NO_STORE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

Handler = Callable[[Service, Request, Client | None, float], Awaitable[bytes]]


class _Flood(Exception):
    """The rest of this refused call's body is not to be read."""


def hook_routes(service: Service) -> list[Route]:
    hook = partial(_hook, Spreader(service))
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
        except _Flood:
            response = _error(503, OVERLOADED)
            response.headers["Connection"] = "close"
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
        try:
            admission.enter(size)
        except Refusal:
            await _hold(receive, size, admission.pause_before_refusing(size))
            raise
        try:
            deadline = asyncio.get_running_loop().time() + service.seconds
            return await handle(service, request, await service.clients.identify(request, deadline), deadline)
        finally:
            admission.leave(size)

    return endpoint


async def _hold(receive: Receive, size: int, pause: float) -> None:
    """Keep a refused call waiting. A short body is thrown away meanwhile, and a long one left unread."""
    if size >= _WORTH_A_CONNECTION:
        await asyncio.sleep(pause)
        if pause == LONGEST_PAUSE:
            raise _Flood
    elif pause:
        with suppress(TimeoutError):
            async with asyncio.timeout(pause):
                while (await receive())["type"] != "http.disconnect":
                    pass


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
    spreader: Spreader, service: Service, request: Request, client: Client | None, deadline: float
) -> bytes:
    asked = Asked(*_service_of(service, request), client, request.scope["own_url"])
    calls, body = await spreader.answer(asked, await read_body(request), deadline)
    if (
        asyncio.get_running_loop().time() > deadline - FETCH_SHARE * service.seconds
        and await request.is_disconnected()
    ):
        service.dispatcher.undelivered(calls)
    service.metrics.count_cards(body)
    return body
