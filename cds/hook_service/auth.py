"""Who is calling, whose patients they speak of, and whether we may call their FHIR server."""

import asyncio
import time
from contextlib import suppress
from typing import Any

import httpx
from joserfc.jwk import Key
from msgspec import Struct
from starlette.requests import Request

from cds.fhir_client.client import FhirClient
from cds.fhir_client.connections import Allowance, Connections, read_json
from cds.hook_service.failover import Down, Failover
from cds.settings import Client, Settings
from cds.urls import base_url
from fhir_mappings.resources import Resource
from hooks.prefetch import FetchError, Get
from hooks.trust import CLOCK_SKEW, LONGEST_LIFE, Trust, signing_keys
from hooks.wire import LARGE_BYTES, HookRequest, Refusal

MAX_KEY_SET_BYTES = 2**20


class LargeChart(Exception):
    """To read it in the web process would hold up other calls."""


class _SmallAllowance(Allowance):
    _total = 0

    async def read(self, response: httpx.Response) -> bytes:
        body = await super().read(response)
        self._total += len(body)
        if self._total > LARGE_BYTES:
            raise LargeChart
        return body


class _PublishedKeys(Struct):
    keys: list[dict[str, Any]]


async def fetch_keys(http: Connections, url: str) -> dict[str, Key]:
    async with http.stream("GET", url) as response:
        return signing_keys((await read_json(response, _PublishedKeys, "a JWK Set", MAX_KEY_SET_BYTES)).keys)


class ClientAuth:
    def __init__(self, settings: Settings, http: Connections, failover: Failover) -> None:
        self._http, self._failover = http, failover
        self._clients = {client.issuer: client for client in settings.clients}
        self._servers = frozenset(settings.fhir_servers)
        self._seconds = settings.deadline_ms / 1000
        key_urls = {client.issuer: client.jwks_url for client in settings.clients}
        audiences = {client.issuer: client.audience for client in settings.clients if client.audience}
        self.trust = Trust(key_urls, lambda url: fetch_keys(http, url), self._first_use, audiences)
        self.allowance: type[Allowance] = _SmallAllowance
        self._nonces: dict[int, set[str]] = {}  # by the minute in which they can be forgotten

    async def identify(self, request: Request, deadline: float) -> Client | None:
        """None where no client is configured, which is allowed only on loopback."""
        if not self._clients:
            return None
        url = request.scope["own_url"] + request.scope["path"]
        audiences = url, url.removesuffix("/feedback")  # Epic has one `aud` for a service and its feedback
        try:
            async with asyncio.timeout_at(deadline):
                return self._clients[
                    await self.trust.verify(request.headers.get("authorization", ""), audiences)
                ]
        except TimeoutError:
            raise Refusal(503, "The client's keys could not be fetched in time. Try again.") from None

    def source(self, client: Client | None, request: HookRequest) -> tuple[str, Get]:
        """The server that the patient's id belongs to, and a way to fetch from it."""
        own = client.fhir_server if client else None
        if not request.fhirServer:
            return own or (client.issuer if client else ""), _refuse("the request has no `fhirServer`")
        try:
            server = base_url(request.fhirServer)
        except ValueError:
            raise Refusal(400, "Expected an http or https URL - at `$.fhirServer`") from None
        if own and server != own:
            raise Refusal(403, "`fhirServer` is not this client's server.")
        if server not in self._servers:
            return server, _refuse("`fhirServer` is not in CDS_FHIR_SERVERS")
        token = request.fhirAuthorization.access_token if request.fhirAuthorization else None
        return server, FhirClient(self._http, server, token, self.allowance()).get

    async def _first_use(self, nonce: str, seconds: float) -> bool:
        """Redis shares nonces between processes. While it is down, each process still knows its own."""
        now = time.time()
        for minute in [minute for minute in self._nonces if minute * 60 < now]:
            del self._nonces[minute]
        if any(nonce in nonces for nonces in self._nonces.values()):
            return False
        life = int(min(max(seconds, 1), LONGEST_LIFE + 3 * CLOCK_SKEW))
        self._nonces.setdefault(int(now + life) // 60 + 1, set()).add(nonce)
        with suppress(Down):
            deadline = asyncio.get_running_loop().time() + 0.3 * self._seconds
            key = f"labcards:jti:{nonce}"
            return bool(
                await self._failover.broker(lambda redis: redis.set(key, "", nx=True, ex=life), deadline)
            )
        return True


def _refuse(cause: str) -> Get:
    async def get(_: str) -> Resource:
        raise FetchError(cause)

    return get
