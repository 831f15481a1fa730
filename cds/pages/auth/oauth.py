"""The authorisation code flow with PKCE, for OpenID Connect and SMART. Tokens live for one request."""

import hmac
import json
import logging
import secrets
from typing import Any, TypeVar
from urllib.parse import urlsplit

from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc import jws, jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from msgspec import Struct
from starlette.responses import RedirectResponse, Response

from cds.fhir_client.connections import read_json
from cds.pages.site import PageError, Visit
from cds.settings import Registration
from cds.urls import base_url, is_under, secure_url
from hooks.prefetch import FetchError
from hooks.trust import CLOCK_SKEW, SIGNATURES

log = logging.getLogger(__name__)

T = TypeVar("T")

ATTEMPT_SECONDS = 600
MAX_ANSWER_BYTES = 2**20


class Provider(Struct):
    """https://openid.net/specs/openid-connect-discovery-1_0.html#ProviderMetadata"""

    authorization_endpoint: str
    token_endpoint: str
    issuer: str = ""  # Oracle's SMART configuration has none
    jwks_uri: str = ""
    end_session_endpoint: str = ""
    token_endpoint_auth_methods_supported: list[str] = []
    capabilities: list[str] = []  # SMART's

    def __post_init__(self) -> None:
        for url in (self.authorization_endpoint, self.token_endpoint, self.jwks_uri or self.token_endpoint):
            secure_url(url)

    def may_be(self, issuer: str) -> bool:
        """With no issuer of its own, any at the origin that gives the tokens."""
        if self.issuer:
            return issuer == self.issuer
        return is_under("{}://{}".format(*urlsplit(base_url(self.token_endpoint))), issuer)


class Attempt(Struct, array_like=True):
    """Sealed in a cookie while the browser is away, so that only that browser can finish it."""

    state: str
    verifier: str
    nonce: str | None
    target: str  # the page to return to, or the FHIR server
    fresh_since: float = 0  # when a new login was asked for


class Tokens(Struct):
    access_token: str
    id_token: str
    patient: str = ""

    def __repr__(self) -> str:
        return "Tokens(...)"


def refused(cause: str) -> PageError:
    log.warning("Refused a sign-in: %s", cause)
    return PageError(403, "You could not be signed in", f"Labcards refused because {cause}. Start again.")


class Flow:
    """One browser's way to an authorisation server and back to `/{name}/callback`."""

    def __init__(self, visit: Visit, name: str) -> None:
        self._visit, self._name = visit, name
        self._callback = f"{visit.own_url}/{name}/callback"

    async def discover(self, url: str) -> Provider:
        return await self._ask("its configuration", Provider, "GET", url)

    def start(
        self, provider: Provider, client: Registration, target: str, with_nonce: bool, **parameters: str
    ) -> Response:
        visit = self._visit
        nonce = secrets.token_urlsafe(24) if with_nonce else None
        attempt = Attempt(secrets.token_urlsafe(24), secrets.token_urlsafe(48), nonce, target)
        attempt.fresh_since = visit.now * ("max_age" in parameters)
        url = prepare_grant_uri(
            provider.authorization_endpoint,
            client.client_id,
            "code",
            self._callback,
            state=attempt.state,
            nonce=nonce,
            code_challenge=create_s256_code_challenge(attempt.verifier),
            code_challenge_method="S256",
            **parameters,
        )
        response = RedirectResponse(url, 303)
        self._remember(response, attempt.state, visit.site.seals.seal(self._name, attempt, visit.now))
        return response

    def attempt(self) -> Attempt:
        visit = self._visit
        state = visit.request.query_params.get("state", "")
        for name in _cookie_names(state):
            sealed = visit.request.cookies.get(name, "")
            attempt = visit.site.seals.open(self._name, sealed, Attempt, ATTEMPT_SECONDS, visit.now)
            if attempt and hmac.compare_digest(attempt.state.encode(), state.encode()):
                return attempt
        raise refused("this browser did not start the sign-in in the last ten minutes, or it blocks cookies")

    async def finish(
        self, provider: Provider, client: Registration, attempt: Attempt
    ) -> tuple[Tokens, dict[str, Any]]:
        """The tokens, and the checked claims of the ID token."""
        query = self._visit.request.query_params
        if "code" not in query:
            raise refused("the identity provider did not grant access")
        if "iss" in query and not provider.may_be(query["iss"]):
            raise refused("the answer came from another identity provider")
        methods, secret = provider.token_endpoint_auth_methods_supported, client.client_secret
        by_post = "client_secret_post" in methods and "client_secret_basic" not in methods
        method = "none" if secret is None else "client_secret_post" if by_post else "client_secret_basic"
        url, headers, body = ClientAuth(
            client.client_id, secret and secret.get_secret_value(), method
        ).prepare(
            "POST",
            provider.token_endpoint,
            {"Content-Type": "application/x-www-form-urlencoded"},
            prepare_token_request(
                "authorization_code",
                redirect_uri=self._callback,
                code=query["code"],
                code_verifier=attempt.verifier,
            ),
        )
        tokens = await self._ask("an access token and an ID token", Tokens, "POST", url, dict(headers), body)
        if not (provider.issuer and provider.jwks_uri):
            provider = await self._issuer_of(tokens.id_token, provider)
        keys: Any = await self._ask("its keys", dict, "GET", provider.jwks_uri)
        try:
            token = jwt.decode(tokens.id_token, KeySet.import_key_set(keys), registry=SIGNATURES)
            expected = {
                "client_id": client.client_id,
                "nonce": attempt.nonce,
                "access_token": tokens.access_token,
            }
            claims = CodeIDToken(token.claims, token.header, {"iss": {"values": [provider.issuer]}}, expected)
            claims.validate(leeway=CLOCK_SKEW)
        except (JoseError, ValueError, KeyError, TypeError) as error:
            raise refused(f"the ID token is not valid ({type(error).__name__})") from None
        logged_in = token.claims.get("auth_time")
        if isinstance(logged_in, int | float) and logged_in < attempt.fresh_since - CLOCK_SKEW:
            raise refused("the identity provider used an earlier login, and did not ask who you are")
        return tokens, token.claims

    async def _issuer_of(self, id_token: str, provider: Provider) -> Provider:
        """https://hl7.org/fhir/smart-app-launch/scopes-and-launch-context.html#scopes-for-requesting-identity-data"""
        try:
            issuer = str(json.loads(jws.extract_compact(id_token.encode()).payload)["iss"])
        except (JoseError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise refused(f"the ID token is not valid ({type(error).__name__})") from None
        if not provider.may_be(issuer):
            raise refused("the ID token came from another identity provider")
        found = await self.discover(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
        if found.issuer != issuer or not found.jwks_uri:
            raise refused("the OpenID configuration names another issuer than the ID token, or no keys")
        return found

    def forget(self, response: Response, attempt: Attempt) -> Response:
        self._remember(response, attempt.state, "")
        return response

    def _remember(self, response: Response, state: str, sealed: str) -> None:
        """In an EHR's frame only a partitioned cookie is kept. Outside one, any browser keeps the other."""
        visit, seconds = self._visit, ATTEMPT_SECONDS if sealed else 0
        plain, partitioned = _cookie_names(state)
        common = f"Max-Age={seconds}; Path={visit.root}/{self._name}/callback; HttpOnly"
        secure = "; Secure" * visit.own_url.startswith("https:")
        response.headers.append("Set-Cookie", f"{plain}={sealed}; {common}; SameSite=Lax{secure}")
        response.headers.append(
            "Set-Cookie", f"{partitioned}={sealed}; {common}; SameSite=None; Secure; Partitioned"
        )

    async def _ask(
        self,
        wanted: str,
        shape: type[T],
        method: str,
        url: str,
        headers: dict[str, str] | None = None,
        body: str | None = None,
    ) -> T:
        headers = {"Accept": "application/json"} | (headers or {})
        try:
            async with self._visit.site.service.http.stream(method, url, headers, body) as answer:
                return await read_json(answer, shape, "valid", MAX_ANSWER_BYTES)
        except FetchError as error:
            cause = f"The identity provider did not give {wanted}: {error}."
        log.warning("%s", cause)
        raise PageError(502, "You could not be signed in", cause)


def _cookie_names(state: str) -> tuple[str, str]:
    """By state, so that launches for two patients at once do not overwrite each other."""
    return f"labcards-{state[:12]}", f"labcards-framed-{state[:12]}"
