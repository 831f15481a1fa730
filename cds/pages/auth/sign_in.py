"""Signing in and out with OpenID Connect."""

import logging
import re
import secrets
from typing import Any

from authlib.common.urls import add_params_to_uri
from starlette.responses import Response
from starlette.routing import Route

from cds.pages.auth.oauth import Flow, Provider, refused
from cds.pages.auth.staff import SESSION_COOKIE, Area, Session, session_purpose
from cds.pages.site import PageError, Site, Visit
from cds.settings import OpenId
from cds.store.database import Connection
from cds.store.record import sessions
from cds.urls import secure_url

log = logging.getLogger(__name__)

# Until someone signs in again, the provider must ask who they are, even if its own session lives on.
SIGNED_OUT_COOKIE = "labcards-signed-out"
SIGNED_OUT_SECONDS = 365 * 86_400

_OWN_PAGE = re.compile(r"/(worklist|monitoring)[\w/.?&=%+:-]{0,500}", re.ASCII)


def sign_in_routes(site: Site, oidc: OpenId) -> list[Route]:
    async def provider_of(flow: Flow) -> Provider:
        provider = await flow.discover(f"{oidc.issuer.rstrip('/')}/.well-known/openid-configuration")
        if provider.issuer.rstrip("/") != oidc.issuer.rstrip("/"):
            raise refused("the identity provider names an issuer other than the one in CDS_OIDC")
        return provider

    async def start(visit: Visit) -> Response:
        flow, target = Flow(visit, "sign-in"), visit.request.query_params.get("next", "")
        target = target if _OWN_PAGE.fullmatch(target) else "/worklist"
        is_fresh = "fresh" in visit.request.query_params or SIGNED_OUT_COOKIE in visit.request.cookies
        fresh = {"prompt": "login", "max_age": "0"} if is_fresh else {}
        return flow.start(await provider_of(flow), oidc, target, True, scope=oidc.scope, **fresh)

    async def callback(visit: Visit) -> Response:
        flow = Flow(visit, "sign-in")
        attempt = flow.attempt()
        tokens, claims = await flow.finish(await provider_of(flow), oidc, attempt)
        roles = _roles(claims, oidc.roles_claim)
        needs: dict[Area, str] = {"worklist": oidc.worklist_role, "monitoring": oidc.monitoring_role}
        user = str(claims.get(oidc.user_claim) or claims["sub"])[:256].replace("\0", "")
        session = Session(user, [area for area, role in needs.items() if role in roles], tokens.id_token)
        secret, seconds = secrets.token_urlsafe(32), 60 * oidc.session_minutes

        def begin(connection: Connection) -> None:
            sessions.end(connection, visit.request.cookies.get(SESSION_COOKIE, ""))
            sessions.begin(
                connection,
                secret,
                site.seals.seal(session_purpose(oidc, secret), session, visit.now),
                seconds,
            )

        await site.query(begin)
        response = visit.redirect(attempt.target)
        visit.set_cookie(response, SESSION_COOKIE, secret, seconds)
        if attempt.fresh_since:
            visit.set_cookie(response, SIGNED_OUT_COOKIE, "", 0)
        return flow.forget(response, attempt)

    async def provider_exit(visit: Visit, session: Session | None) -> str:
        """https://openid.net/specs/openid-connect-rpinitiated-1_0.html"""
        try:
            url = (await provider_of(Flow(visit, "sign-in"))).end_session_endpoint
            secure_url(url)
        except (PageError, ValueError):
            return ""
        hint = {"id_token_hint": session.id_token} if session else {}
        back = {"post_logout_redirect_uri": uri} if (uri := oidc.post_logout_redirect_uri) else {}
        return str(add_params_to_uri(url, {"client_id": oidc.client_id} | hint | back))

    async def sign_out(visit: Visit) -> Response:
        secret, outcome = visit.request.cookies.get(SESSION_COOKIE, ""), ""
        try:
            sealed = await site.query(lambda connection: sessions.end(connection, secret))
        except PageError:
            log.warning("A session could not be ended, and lasts until it expires")
            sealed, outcome = "", "?ended=no"
        session = site.seals.open(
            session_purpose(oidc, secret), sealed, Session, SIGNED_OUT_SECONDS, visit.now
        )
        if onward := await provider_exit(visit, session):
            # The pages' policy lets no form lead to another origin, even by a redirect.
            response = await site.compute(
                lambda: visit.render("signed_out.html", onward=onward, ended=not outcome)
            )
        else:
            response = visit.redirect(f"/signed-out{outcome}")
        visit.set_cookie(response, SESSION_COOKIE, "", 0)
        visit.set_cookie(response, SIGNED_OUT_COOKIE, "yes", SIGNED_OUT_SECONDS)
        return response

    async def signed_out(visit: Visit) -> Response:
        if SESSION_COOKIE in visit.request.cookies:  # reached by Back, after someone signed in again
            return visit.redirect("/worklist")
        ended = "ended" not in visit.request.query_params
        return await site.compute(lambda: visit.render("signed_out.html", onward="", ended=ended))

    return [
        site.route("/sign-in", start),
        site.route("/sign-in/callback", callback),
        site.route("/sign-out", sign_out, ["POST"]),
        site.route("/signed-out", signed_out),
    ]


def _roles(claims: dict[str, Any], claim: str) -> list[object]:
    """A claim's name may be a URL, with dots of its own, or a path such as `realm_access.roles`."""
    found: object = claims
    for step in [claim] if claim in claims else claim.split("."):
        found = found.get(step) if isinstance(found, dict) else None
    return found if isinstance(found, list) else [found]
