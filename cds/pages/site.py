"""What all pages share: their headers, their errors, and threads that keep them off the hooks' event loop."""

import asyncio
import logging
import secrets
import threading
import time
import zlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

import psycopg
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from cds.hook_service.request_body import read_body
from cds.hook_service.service import Service
from cds.hook_service.threads import Threads
from cds.pages.seals import Seals
from cds.store.database import Connection, Database
from hooks.wire import Refusal
from models.core.errors import LabcardsError
from models.core.text import in_order

if TYPE_CHECKING:
    from jinja2 import Environment

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_FORM_BYTES = 2**16
MAX_FORM_FIELDS = 1000
MAX_KEPT_BYTES = 3000  # by default, nginx takes 4 KiB of response headers
MAX_PENDING_PAGES = 64
DATABASE_SECONDS = 5
FORM_SECONDS = 3600


class PageError(Exception):
    """An error page. Its words are ours, and hold nothing from a chart or a request."""

    def __init__(
        self, status: int, title: str, advice: str, link: tuple[str, str] | None = None, resend: bool = False
    ) -> None:
        """`link` has the words and path of a way forward. With `resend`, the way is the same form again."""
        super().__init__(title)
        self.status, self.title, self.advice, self.link, self.resend = status, title, advice, link, resend


def unavailable(advice: str) -> PageError:
    return PageError(503, "This page cannot be shown just now", f"{advice} Try again in a moment.")


class Visit:
    """One request for a page."""

    def __init__(self, site: "Site", request: Request) -> None:
        self.site, self.request, self.now = site, request, time.time()
        self.own_url: str = request.scope["own_url"]
        self.root = urlsplit(self.own_url).path
        self.posted = request.method == "POST"
        self.form: dict[str, str] = {}
        self.signed_in: str | None = None

    async def read_form(self) -> None:
        # `OwnHostOnly` also lets in the origins that may call hooks. They may not post forms.
        headers, own = self.request.headers, self.own_url.removesuffix(self.root)
        direct = f"{self.request.scope['scheme']}://{headers.get('host')}"
        sent_from = headers.get("origin", own), headers.get("sec-fetch-site", "same-origin")
        if sent_from[0] not in (own, direct) or sent_from[1] not in ("same-origin", "none"):
            raise PageError(403, "This form came from another site", "Nothing was changed.")
        try:
            text = (await read_body(self.request, MAX_FORM_BYTES)).decode()
            pairs = parse_qsl(text, keep_blank_values=True, max_num_fields=MAX_FORM_FIELDS)
        except Refusal as refusal:
            raise PageError(refusal.status, "This form cannot be read", refusal.message) from None
        except (ValueError, ClientDisconnect):
            raise PageError(400, "This form cannot be read", "Go back and send it again.") from None
        self.form = {name: value.replace("\0", "").strip() for name, value in pairs}

    def here(self, **changes: str) -> str:
        """This page's path and query, without a kept form."""
        query = {name: text for name, text in self.request.query_params.items() if name != "form"} | changes
        return f"{self.request.url.path}?{urlencode(query)}".rstrip("?")

    def keep(self, subject: str, form: Mapping[str, str]) -> str:
        """A form, sealed for a URL. Each POST ends in a redirect, so that Back and reload change nothing."""
        sealed = self.site.seals.seal(f"kept {subject}", zlib.compress(urlencode(form).encode()), self.now)
        if len(sealed) > MAX_KEPT_BYTES:
            raise PageError(413, "This form cannot be read", "It holds more text than its fields allow.")
        return sealed

    def recall(self, subject: str) -> None:
        """On a GET, take up the form that `keep` sealed for `subject` in the last hour."""
        if not self.posted and (sealed := self.request.query_params.get("form")):
            packed = self.site.seals.open(f"kept {subject}", sealed, bytes, FORM_SECONDS, self.now)
            self.form = dict(parse_qsl(zlib.decompress(packed).decode(), True)) if packed else {}

    @cached_property
    def once(self) -> str:
        """Names one drawing of a form, so that sending it twice acts once."""
        return secrets.token_urlsafe(12)

    def ticket(self, subject: str, renew: bool = True) -> str:
        """Goes in a form, to show that we gave the form to someone who may act on `subject`."""
        if not renew and self.holds_ticket(subject):
            return self.form["ticket"]
        return self.site.seals.seal("form", subject, self.now)

    def holds_ticket(self, subject: str) -> bool:
        return (
            self.site.seals.open("form", self.form.get("ticket", ""), str, FORM_SECONDS, self.now) == subject
        )

    def require_ticket(self, subject: str) -> None:
        if not self.holds_ticket(subject):
            advice = "Nothing was changed. It is over an hour old, or was opened by someone else."
            raise PageError(403, "This form has expired", advice, ("Open the page again", self.here()))

    def render(self, template: str, status: int = 200, **context: object) -> Response:
        """Blocks: call it from one of the site's threads."""
        page = self.site.templates.get_template(template).render(visit=self, **context)
        return HTMLResponse(in_order(page), status)

    def redirect(self, path: str) -> Response:
        return RedirectResponse(self.root + path, 303)

    def set_cookie(self, response: Response, name: str, value: str, seconds: int) -> None:
        secure = self.own_url.startswith("https:")
        response.set_cookie(name, value, seconds, path=self.root or "/", secure=secure, httponly=True)


Handler = Callable[[Visit], Awaitable[Response]]


class Site:
    def __init__(self, service: Service) -> None:
        self.service, self.settings = service, service.runtime.settings
        self.seals = Seals(service.links.key)
        self.has_playground = False
        self.has_staff_pages = self.settings.oidc is not None or not service.exposed
        # Stands in for a sign-in on loopback, where any user of the machine can connect.
        self.local_key = secrets.token_urlsafe(24)
        assert self.settings.database_url is not None
        # Apart from the hooks' connections and threads, so that a slow page costs them none.
        self.database = Database(self.settings.database_url.get_secret_value())
        self._database_threads, self._other_threads = Threads(4), Threads(2)
        self._pending = 0
        policy = (
            "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
            "form-action 'self'; base-uri 'none'; frame-ancestors "
        )
        self._headers = {
            "Content-Security-Policy": policy + (" ".join(self.settings.frame_ancestors) or "'none'"),
            # A link's token is in the path. Under `no-referrer`, a form's Origin would be `null`.
            "Referrer-Policy": "strict-origin",
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            "X-Robots-Tag": "noindex",
        }

    @cached_property
    def templates(self) -> "Environment":
        from cds.pages.templating import environment

        return environment()

    async def compute(self, work: Callable[[], T]) -> T:
        return await self._other_threads.run(work)

    async def query(self, work: Callable[[Connection], T]) -> T:
        def connected() -> T:
            with self.database.connection() as connection:
                return work(connection)

        try:
            async with asyncio.timeout(DATABASE_SECONDS):
                return await self._database_threads.run(connected)
        except (TimeoutError, psycopg.OperationalError):
            raise unavailable(
                "The database does not answer. This says nothing of any patient's risk."
            ) from None

    async def change(self, work: Callable[[Connection], T]) -> T:
        """As `query`, in one transaction that is never committed after we said that it failed."""
        decided = threading.Lock()  # taken by whichever comes first: the commit, or giving up

        def whole(connection: Connection) -> T:
            with connection.transaction():
                connection.execute(f"set local statement_timeout = '{DATABASE_SECONDS}s'".encode())
                done = work(connection)
                if not decided.acquire(blocking=False):
                    raise TimeoutError
                return done

        try:
            return await self.query(whole)
        except PageError as error:
            if error.status != 503:
                raise
        title = "Nothing was changed" if decided.acquire(blocking=False) else "This may not have been saved"
        advice = "The database did not answer in time. It is safe to send the form again."
        raise PageError(503, title, advice, resend=True)

    def route(self, path: str, handle: Handler, methods: Sequence[str] = ("GET",)) -> Route:
        async def endpoint(request: Request) -> Response:
            visit = Visit(self, request)
            if self._pending >= MAX_PENDING_PAGES:
                response = Response("Too many pages are waiting. Try again.", 503, media_type="text/plain")
            else:
                self._pending += 1
                try:
                    response = await self._answer(visit, handle)
                finally:
                    self._pending -= 1
            for name, value in self._headers.items():
                response.headers.setdefault(name, value)
            if response.status_code == 503:
                response.headers["Retry-After"] = "5"
            return response

        return Route(path, endpoint, methods=list(methods))

    async def _answer(self, visit: Visit, handle: Handler) -> Response:
        try:
            if visit.posted:
                await visit.read_form()
            return await handle(visit)
        except PageError as raised:
            problem = raised
        except LabcardsError as error:
            problem = PageError(400, "This page cannot be shown", str(error))
        except Exception:
            log.exception("A page failed")
            problem = PageError(500, "Labcards failed", "This says nothing of any patient's risk.")
        return await self.compute(lambda: visit.render("problem.html", problem.status, problem=problem))


@cache
def site_of(service: Service) -> Site:
    return Site(service)
