"""The way of every request: who asks, whether they may, and what a fault looks like.

A page is a plain function from a `Visit` to a response, and runs in a thread. It is for the admin
unless it says otherwise, and only a POST may change anything.
"""

import asyncio
import hmac
import re
import socket
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Literal, NamedTuple, Protocol
from urllib.parse import quote, urlencode, urlsplit

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

from nbmilter.config.schema import Config
from nbmilter.console.rendering import size, templates
from nbmilter.console.sessions import ADMIN, Flash, Session, Sessions
from nbmilter.daemon.counters import CounterTable
from nbmilter.daemon.logs import Log
from nbmilter.errors import UserError
from nbmilter.operations.messages import NotOnRecord
from nbmilter.store.database import StoreError
from nbmilter.store.journal import Author
from nbmilter.store.quarantine import NotHeld

COOKIE = "nbmilter_session"

_LARGEST_FORM = 2**18
_SECONDS_TO_SEND_A_FORM = 120
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "X-Robots-Tag": "noindex, nofollow",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
_NO_SUCH_MESSAGE = "There is no such message. It may have been released, deleted or aged out."

Audience = Literal["admin", "signed_in", "anyone"]


class Daemon(Protocol):
    """What the console has from the supervisor. The config changes with each reload."""

    config: Config
    log: Log
    table: CounterTable


@dataclass
class Visit:
    request: Request
    daemon: Daemon
    sessions: Sessions
    config: Config
    session: Session | None
    form: FormData = field(default_factory=FormData)

    @property
    def user(self) -> str | None:
        """None is the admin. Every query is limited by this, so a stranger has no answer."""
        assert self.session
        return self.session.user

    @property
    def author(self) -> Author:
        return Author("console", self.user or ADMIN, is_user=self.user is not None)

    @property
    def base(self) -> str:
        """The path that a reverse proxy puts before ours."""
        return urlsplit(self.config.console.url or "").path

    @property
    def path(self) -> str:
        return quote(self.request.scope["path"], errors="replace")

    @property
    def here(self) -> str:
        query = urlencode(self.request.query_params.multi_items())
        return self.path + f"?{query}" * bool(query)

    @property
    def client(self) -> str:
        """A proxy on an allowed network says who its own client is."""
        peer = self.request.client.host if self.request.client else ""
        forwarded = ",".join(self.request.headers.getlist("x-forwarded-for"))
        is_proxy = not peer or self.config.allowed_clients.longest_prefix(peer) >= 0
        return (is_proxy and forwarded.rpartition(",")[2].strip()[:60]) or peer

    def asked(self, name: str) -> str:
        """A parameter of the address."""
        return self.request.query_params.get(name, "").strip()

    def sent(self, name: str) -> str:
        """A field of the form."""
        return next(iter(self.sent_all(name)), "")

    def sent_all(self, name: str) -> list[str]:
        return [each for each in self.form.getlist(name) if isinstance(each, str)]

    def link(self, path: str = "", **changes: object) -> str:
        """To a page or, with no path, to this one with other parameters. Empty ones go."""
        given = changes if path else {**self.request.query_params, **changes}
        query = urlencode({name: value for name, value in given.items() if value}, errors="replace")
        return self.base + (path or self.path) + f"?{query}" * bool(query)

    def tell(self, text: str, *, is_fault: bool = False, version: int | None = None) -> None:
        assert self.session
        self.session.flashes.append(Flash(text, is_fault, version))

    def log(self, action: str, **fields: object) -> None:
        by = self.session and (self.session.user or ADMIN)
        self.daemon.log.info("console", **{"action": action, "by": by, **fields})

    def go(self, path: str) -> Response:
        """Only ever to a page of ours."""
        path = path if _OWN_PATH.fullmatch(path) else "/"
        return RedirectResponse(self.base + path, HTTPStatus.SEE_OTHER)

    def go_back(self) -> Response:
        return self.go(self.sent("back"))

    def show(self, template: str, status: int = HTTPStatus.OK, /, **values: object) -> Response:
        flashes: list[Flash] = []
        if self.session and self.request.method != "HEAD":
            flashes, self.session.flashes = self.session.flashes, []
        page = templates.get_template(f"{template}.html").render(
            values,
            visit=self,
            config=self.config,
            is_admin=bool(self.session and self.session.user is None),
            flashes=flashes,
            host=socket.gethostname(),
        )
        return HTMLResponse(page, status)

    def show_fault(self, status: int, text: str) -> Response:
        return self.show("fault", status, title=HTTPStatus(status).phrase, text=text)


Handler = Callable[[Visit], Response]


class Page(NamedTuple):
    method: str
    path: str
    handler: Handler
    audience: Audience = "admin"
    largest_form: int = _LARGEST_FORM


class Console:
    """The ASGI application."""

    def __init__(self, daemon: Daemon, pages: Iterable[Page]) -> None:
        self._daemon = daemon
        self._sessions = Sessions()
        static = Mount("/static", StaticFiles(packages=[("nbmilter.console", "static")]))
        self._app = Starlette(
            routes=[*map(self._route, pages), static],
            exception_handlers={HTTPException: self._no_route},
        )
        # Its redirects would be built from the Host field.
        self._app.router.redirect_slashes = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                is_static = scope["path"].startswith("/static/")
                headers["Cache-Control"] = "no-cache" if is_static else "no-store"
            await send(message)

        # One proxy passes the base of console.url on, and another takes it off.
        base = urlsplit(self._daemon.config.console.url or "").path
        if base and f"{scope['path']}/".startswith(f"{base}/"):
            scope["path"] = scope["path"].removeprefix(base) or "/"
        await self._app(scope, receive, send_guarded)

    def _route(self, page: Page) -> Route:
        async def answer(request: Request) -> Response:
            visit = await run_in_threadpool(self._visit, request)
            try:
                if refusal := _check_audience(visit, page) or await _read_form(visit, page):
                    return refusal
                return await run_in_threadpool(_run, page, visit)
            finally:
                await request.close()

        return Route(page.path, answer, methods=[page.method])

    def _visit(self, request: Request) -> Visit:
        config = self._daemon.config
        session = self._sessions.find(config, request.cookies.get(COOKIE, ""))
        return Visit(request, self._daemon, self._sessions, config, session)

    def _no_route(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        is_missing = error.status_code == HTTPStatus.NOT_FOUND
        text = "There is no page at this address." if is_missing else error.detail
        return self._visit(request).show_fault(error.status_code, text)


def _check_audience(visit: Visit, page: Page) -> Response | None:
    if page.audience == "anyone":
        return None
    if visit.session is None:
        is_worth_returning = page.method == "GET" and visit.here != "/"
        return visit.go(
            f"/sign-in?{urlencode({'back': visit.here})}" if is_worth_returning else "/sign-in"
        )
    if page.audience == "admin" and visit.user is not None:
        return visit.show_fault(HTTPStatus.FORBIDDEN, "This page is for the admin.")
    return None


async def _read_form(visit: Visit, page: Page) -> Response | None:
    """Returns the refusal, if there is one."""
    if page.method != "POST":
        return None
    headers, limit = visit.request.headers, page.largest_form
    if not _is_from_our_page(headers, visit.config):
        return visit.show_fault(HTTPStatus.FORBIDDEN, "Another site sent this. Nothing was done.")
    if "transfer-encoding" in headers:
        return visit.show_fault(HTTPStatus.LENGTH_REQUIRED, "A form must say how long it is.")
    if int(headers.get("content-length", 0)) > limit:
        return visit.show_fault(413, f"That is over the limit of {size(limit)}.")
    try:
        async with asyncio.timeout(_SECONDS_TO_SEND_A_FORM):
            visit.form = await visit.request.form(max_files=1, max_part_size=limit)
    except (TimeoutError, ClientDisconnect, ValueError):
        return visit.show_fault(HTTPStatus.BAD_REQUEST, "The form did not arrive whole.")
    if page.audience != "anyone" and visit.session:
        token = visit.sent("form_token").encode(errors="replace")
        if not hmac.compare_digest(token, visit.session.form_token.encode()):
            text = "That page was from an earlier sign-in, so nothing was done. Load it again."
            return visit.show_fault(HTTPStatus.FORBIDDEN, text)
    return None


def _is_from_our_page(headers: Mapping[str, str], config: Config) -> bool:
    """A browser sends one of the two fields. What sends neither cannot have been tricked."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] in ("same-origin", "none")
    if "origin" in headers:
        ours = (headers.get("host"), urlsplit(config.console.url or "").netloc)
        return headers["origin"].partition("://")[2] in filter(None, ours)
    return True


def _run(page: Page, visit: Visit) -> Response:
    try:
        return page.handler(visit)
    except (NotOnRecord, NotHeld):
        # The same for another's mail as for none.
        status, text = HTTPStatus.NOT_FOUND, _NO_SUCH_MESSAGE
    except (StoreError, OSError) as error:
        visit.daemon.log.fault("console", str(error))
        is_admin = visit.session and visit.user is None
        status = HTTPStatus.SERVICE_UNAVAILABLE
        text = str(error) if is_admin else "The server has a fault. Try again later."
    except UserError as error:
        status, text = HTTPStatus.BAD_REQUEST, sentence(str(error))
    except Exception as error:
        # The exception's own text is left out, as it could quote a password.
        where = traceback.extract_tb(error.__traceback__)[-1]
        detail = f"{type(error).__name__} at {where.filename}:{where.lineno}, for {page.path}"
        visit.daemon.log.fault("console", detail)
        status, text = HTTPStatus.INTERNAL_SERVER_ERROR, "That went wrong. The log says where."
    return visit.show_fault(status, text)


def sentence(problem: str) -> str:
    """The commands' errors are clauses."""
    first = problem.partition(" ")[0]
    start = first.capitalize() if first.isalpha() and first.islower() else first
    return start + problem.removeprefix(first) + "." * (not problem.endswith((".", "?")))
