"""The web server: it lets a request in, has its page made on a thread, and sends that."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from twisted.logger import Logger
from twisted.web.resource import Resource
from twisted.web.server import NOT_DONE_YET, Request, Site

from resque_pool.errors import RedisError
from resque_pool.store import keys
from resque_pool.store.connection import Refusal
from resque_pool.system.threads import Threads
from resque_pool.web import render
from resque_pool.web.access import Access
from resque_pool.web.dashboard import Dashboard
from resque_pool.web.pages import actions, failures, overview, queues, scheduled, workers
from resque_pool.web.visit import NotFound, Page, Redirect, Visit

_PAGES: dict[tuple[str, str], Callable[[Visit], Page | Redirect]] = {
    ("GET", ""): overview.show,
    ("GET", "failed"): failures.show,
    ("GET", "failure"): failures.show_one,
    ("GET", "retry-failed"): failures.confirm,
    ("GET", "remove-failed"): failures.confirm,
    ("GET", "queues"): queues.show,
    ("GET", "queue"): queues.show_one,
    ("POST", "pause"): queues.set_paused,
    ("POST", "resume"): queues.set_paused,
    ("GET", "remove-waiting"): queues.confirm,
    ("GET", "workers"): workers.show,
    ("GET", "scheduled"): scheduled.show,
    ("POST", "run-scheduled"): scheduled.run_now,
    ("GET", "remove-scheduled"): scheduled.confirm,
    ("POST", "action"): actions.start,
    ("GET", "action"): actions.progress,
}
_STATIC = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
    "server": "resque-pool",
}
_MAX_BODY = 16 * 1024
_MAX_WAITING = 50


class _SmallRequest(Request):
    """A body is read before anyone has logged in."""

    _size = 0

    def handleContentChunk(self, data: bytes) -> None:
        self._size += len(data)
        if self._size <= _MAX_BODY:
            super().handleContentChunk(data)
        elif self.transport and self._size - len(data) <= _MAX_BODY:
            self.transport.write(b"HTTP/1.1 413 Content Too Large\r\n\r\n")
            self.transport.loseConnection()


class DashboardSite(Site):
    noisy = False
    displayTracebacks = False

    def __init__(self, dashboard: Dashboard, access: Access, threads: Threads) -> None:
        super().__init__(_Root(dashboard, access, threads), _SmallRequest, timeout=60)

    def log(self, request: Any) -> None:
        """A URL may hold the token."""


class _Root(Resource):
    isLeaf = True
    _log = Logger()

    def __init__(self, dashboard: Dashboard, access: Access, threads: Threads) -> None:
        super().__init__()
        self._dashboard = dashboard
        self._access = access
        self._threads = threads
        self._waiting = 0
        self._static = {n: (Path(__file__).parent / "static" / n).read_bytes() for n in _STATIC}

    def render(self, request: Request) -> bytes | int:
        for header, value in _HEADERS.items():
            request.setHeader(header, value)
        # By its last part alone, so that a proxy need not take its prefix off.
        name = keys.decode(request.path.rpartition(b"/")[2])
        method = "GET" if request.method == b"HEAD" else keys.decode(request.method)
        if name in _STATIC:
            request.setHeader("content-type", f"{_STATIC[name]}; charset=utf-8")
            request.setHeader("cache-control", "max-age=300")
            return self._static[name]
        if refusal := self._refusal(request, method, name):
            return _send(request, refusal.status, render.page(refusal))
        given = (request.args or {}).items()
        visit = Visit(self._dashboard, name, {keys.decode(k): keys.decode(v[0]) for k, v in given})
        gone = request.notifyFinish().addErrback(lambda _: None)

        def send(answer: tuple[int, str]) -> None:
            self._waiting -= 1
            if not gone.called:
                request.write(_send(request, *answer))
                request.finish()

        self._waiting += 1
        self._threads.run(self._answer, _PAGES[method, name], visit).addCallback(send)
        return NOT_DONE_YET

    def _refusal(self, request: Request, method: str, name: str) -> Page | None:
        if not self._access.admits(request):
            if self._access.password:
                request.setHeader("www-authenticate", 'Basic realm="resque-pool", charset="UTF-8"')
                return _message(
                    401, "Log in", "Any user name will do, with the dashboard's password."
                )
            return _message(
                403, "This needs a token", "Open the link that resque-pool web printed."
            )
        if (method, name) not in _PAGES:
            if allowed := [each for each, page in _PAGES if page == name]:
                request.setHeader("allow", ", ".join(allowed))
                return _message(405, "Not like this", "Use the button on the dashboard's page.")
            return _message(404, "There is no such page", "")
        if method == "POST" and not self._access.allows_change(request):
            return _message(403, "Nothing was changed", "That form is out of date. Reload it.")
        if self._waiting >= _MAX_WAITING:
            return _message(503, "The dashboard is busy", "Too many requests are waiting.")
        return None

    def _answer(self, make: Callable[[Visit], Page | Redirect], visit: Visit) -> tuple[int, str]:
        try:
            try:
                page = make(visit)
                if isinstance(page, Redirect):
                    return 303, page.to
                return page.status, render.page(page, visit, self._access.form_token)
            except NotFound as missing:
                page = _message(404, *missing.args)
            except RedisError as error:
                title = "Redis refused" if isinstance(error, Refusal) else "Redis is away"
                again = _PAGES.get(("GET", visit.page)) is make
                page = Page("message", {"title": title, "text": str(error), "live": again}, 503)
            return page.status, render.page(page, visit)
        except Exception:
            self._log.failure("could not make the page {name}", name=visit.page)
            return 500, render.page(_message(500, "That went wrong", "The log has the details."))


def _message(status: int, title: str, text: str) -> Page:
    return Page("message", {"title": title, "text": text}, status)


def _send(request: Request, status: int, content: str) -> bytes:
    request.setResponseCode(status)
    if status == 303:
        request.setHeader("location", content)
        content = ""
    body = content.encode(errors="backslashreplace")
    request.setHeader("content-type", "text/html; charset=utf-8")
    request.setHeader("content-length", str(len(body)))
    return body
