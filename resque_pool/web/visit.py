"""One request as a page sees it, and what a page answers with."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlencode

from resque_pool.web.dashboard import Dashboard

PAGE = 50  # rows


class NotFound(Exception):
    pass


class Page:
    def __init__(self, template: str, /, **values: object) -> None:
        self.template, self.values = template, values


class Redirect(NamedTuple):
    to: str


class Pager(NamedTuple):
    start: int
    total: int
    before: str
    after: str


def link(page: str, /, **parameters: object) -> str:
    """It is relative and every page is in one folder, so any proxy's prefix works."""
    given = {name: value for name, value in parameters.items() if value not in (None, "", 0)}
    return f"./{page}" + (f"?{urlencode(given, errors='surrogateescape')}" if given else "")


class Visit:
    def __init__(self, dashboard: Dashboard, page: str, parameters: Mapping[str, str]) -> None:
        self.dashboard = dashboard
        self.store = dashboard.store
        self.page = page
        self.parameters = {
            k: v for k, v in parameters.items() if k not in ("token", "csrf", "done")
        }
        self.notice = dashboard.actions.get(parameters.get("done", ""))

    @functools.cached_property
    def now(self) -> float:
        """By Redis's clock."""
        return self.store.time()

    def text(self, name: str) -> str:
        return self.parameters.get(name, "")

    def number(self, name: str) -> int:
        digits = self.text(name)
        return int(digits) if digits.isdecimal() and len(digits) < 19 else 0

    def here(self, **changes: object) -> str:
        return link(self.page, **{**self.parameters, **changes})

    def pager(self, total: int, name: str = "start") -> Pager:
        start = min(self.number(name), max(total - 1, 0) // PAGE * PAGE)
        before = self.here(**{name: max(start - PAGE, 0)}) if start else ""
        after = self.here(**{name: start + PAGE}) if start + PAGE < total else ""
        return Pager(start, total, before, after)
