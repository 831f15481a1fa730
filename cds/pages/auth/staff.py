"""Who may see the worklist and monitoring: someone signed in with the role, or who started Labcards."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Literal
from urllib.parse import quote

from msgspec import Struct
from starlette.responses import Response

from cds.pages.site import Handler, PageError, Site, Visit
from cds.settings import OpenId
from cds.store.record import sessions
from cds.store.record.audit import Viewer

Area = Literal["worklist", "monitoring"]

SESSION_COOKIE = "labcards-session"
LOCAL_SECONDS = 30 * 86_400
LOCAL = Viewer("local user", "loopback")


class Session(Struct, array_like=True):
    user: str
    areas: list[Area]
    id_token: str  # tells the provider whose session to end


def session_purpose(oidc: OpenId, secret: str) -> str:
    """A change of provider or of roles ends every session. Without the cookie's secret, none can be read."""
    return f"session {oidc.issuer} {oidc.client_id} {oidc.worklist_role} {oidc.monitoring_role} {secret}"


def local_link(site: Site, address: str) -> str | None:
    """What opens the worklist and monitoring where there is no sign-in."""
    is_local = site.has_staff_pages and site.settings.oidc is None
    return f"{address}/worklist?key={site.local_key}" if is_local else None


def _let_in(visit: Visit) -> Response | None:
    """Trades the link's key for a cookie. None for a browser that already has it."""
    request, key = visit.request, visit.site.local_key
    cookie = f"labcards-local-{request.url.port}"  # a browser sends a host's cookies to each of its ports
    linked = request.query_params.get("key")
    if not hmac.compare_digest((linked or request.cookies.get(cookie, "")).encode(), key.encode()):
        raise PageError(
            403,
            "This page is for whoever started Labcards",
            "Open the link that it printed when it last started.",
        )
    if not linked:
        return None
    response = visit.redirect(request.url.path)
    visit.set_cookie(response, cookie, key, LOCAL_SECONDS)
    return response


def for_staff(area: Area, handle: Callable[[Visit, Viewer], Awaitable[Response]]) -> Handler:
    async def guarded(visit: Visit) -> Response:
        site, request, oidc = visit.site, visit.request, visit.site.settings.oidc
        if not site.has_staff_pages:
            raise PageError(404, "This page is off", "Beyond this machine it needs a sign-in. Set CDS_OIDC.")
        if oidc is None:
            return _let_in(visit) or await handle(visit, LOCAL)
        secret = request.cookies.get(SESSION_COOKIE, "")
        sealed = secret and await site.query(lambda connection: sessions.find(connection, secret))
        session = site.seals.open(
            session_purpose(oidc, secret), sealed, Session, 60 * oidc.session_minutes, visit.now
        )
        sign_in = f"/sign-in?next={quote(visit.here().removesuffix('/export'), safe='')}"
        if session is None and visit.posted:
            raise PageError(403, "You are not signed in", "Nothing was changed.", ("Sign in", sign_in))
        if session is None:
            return visit.redirect(sign_in)
        visit.signed_in = session.user
        if area not in session.areas:
            role = oidc.worklist_role if area == "worklist" else oidc.monitoring_role
            raise PageError(
                403,
                "You do not have access to this page",
                f"It needs the role {role}.",
                ("Use another account", f"{sign_in}&fresh=yes"),
            )
        return await handle(visit, Viewer(session.user, "sign-in"))

    return guarded
