"""Failures, by cause."""

from __future__ import annotations

from typing import Any

from resque_pool.config import values
from resque_pool.store import causes
from resque_pool.store.causes import Query
from resque_pool.store.failed import Entry
from resque_pool.web.actions import Action, FailureTaker
from resque_pool.web.index import Match
from resque_pool.web.pages import actions
from resque_pool.web.visit import PAGE, NotFound, Page, Visit, link

CATCH_UP = 0.05  # seconds that a page waits for the index
_PERIODS = {"15m": "15 minutes", "1h": "hour", "24h": "day", "7d": "week", "30d": "30 days"}
_LATEST = 10


def show(visit: Visit) -> Page:
    index, matches, filters = visit.dashboard.failures, _select(visit), _filters(visit)
    groups, total = index.groups(matches), sum(each.total for each in matches)
    narrowed = "group" in filters or "search" in filters
    pager, entry_pager = visit.pager(len(groups), "groups"), visit.pager(total)
    entries = index.newest(visit.store, matches, entry_pager.start, PAGE if narrowed else _LATEST)
    return Page(
        "failed",
        groups=groups[pager.start : pager.start + PAGE],
        pager=pager,
        entries=list(map(_describe, entries)),
        entry_pager=narrowed and entry_pager,
        total=total,
        filters=filters,
        periods=_PERIODS,
        index=index,
    )


def show_one(visit: Visit) -> Page:
    return Page("failure", entry=_one(visit))


def confirm(visit: Visit) -> Page:
    index, filters, retry = visit.dashboard.failures, _filters(visit), visit.page == "retry-failed"
    entry = _one(visit) if visit.text("id") else None
    matches = _select(visit)
    if not (groups := index.groups(matches)):
        raise NotFound("No failure matches", "Someone may have retried or removed them.")
    if not entry:
        filters.pop("group", None)  # which will be empty
    action = Action(
        *(("Retry", "Retried") if retry else ("Remove", "Removed")),
        sum(group.total for group in groups),
        link("failed", **filters),
        FailureTaker(index, matches, retry=retry, named=bool(entry)),
    )
    job = entry and entry["fields"].get("payload")
    again = retry and entry and entry["fields"].get("retried_at")
    partial = not entry and index.counting and index.total < index.expected
    return actions.confirm(visit, action, groups=groups, job=job, partial=partial, again=again)


def _filters(visit: Visit) -> dict[str, str]:
    given = {name: visit.text(name) for name in ("search", "queue", "since", "group")}
    given["search"] = given["search"].strip()
    return {name: value for name, value in given.items() if value}


def _select(visit: Visit) -> list[Match]:
    filters: dict[str, Any] = _filters(visit)
    try:
        since = visit.now - values.seconds(filters.pop("since")) if "since" in filters else None
    except ValueError as error:
        raise NotFound("That time can't be read", str(error)) from None
    index, id = visit.dashboard.failures, visit.text("id")
    index.update(visit.store, CATCH_UP)
    return index.find(id) if id else index.select(Query(since=since, **filters))


def _one(visit: Visit) -> dict[str, Any]:
    matches = _select(visit) if visit.text("id") else []
    for entry in visit.dashboard.failures.newest(visit.store, matches, 0, 1):
        return _describe(entry)
    raise NotFound("That failure is gone", "Someone may have retried or removed it.")


def _describe(entry: Entry) -> dict[str, Any]:
    fields = entry.fields()
    trace = fields.get("backtrace") or []
    lines = map(str, trace if isinstance(trace, list) else [trace])
    return {"id": entry.id, "fields": fields, "facts": causes.facts(fields), "trace": lines}
