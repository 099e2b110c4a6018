"""Delayed jobs, retries and periodic jobs."""

from __future__ import annotations

import contextlib
from typing import Any

from cronsim import CronSimError

from resque_pool.store import delayed, scheduled
from resque_pool.store.scheduled import fields_of
from resque_pool.store.store import Store, content_id
from resque_pool.web.actions import Action
from resque_pool.web.pages import actions
from resque_pool.web.visit import PAGE, NotFound, Page, Redirect, Visit, link


def show(visit: Visit) -> Page:
    seconds, more = scheduled.seconds(visit.store, visit.number("from"))
    pager = visit.pager(sum(each.jobs for each in seconds))
    if more and seconds and not pager.after:
        pager = pager._replace(after=visit.here(start=0, **{"from": seconds[-1].due}))
    items = scheduled.items(visit.store, seconds, pager.start, PAGE)
    jobs = [(each, content_id(each.raw), fields_of(each.raw)) for each in items]
    return Page("scheduled", jobs=jobs, pager=pager, more=more, periodic=_periodic(visit))


def take(visit: Visit) -> Page | Redirect:
    """A job is run at once, but removed only after a confirmation."""
    run = visit.page == "run-scheduled"
    whose, due = delayed.OURS if visit.text("ours") else delayed.THEIRS, visit.number("due")
    key = visit.store.keys.delayed(whose, due)
    if not (found := visit.store.find_in_list(key, visit.text("id"), visit.number("near"))):
        raise NotFound("That job is no longer scheduled", "It may have fallen due.")
    raw = found[1]

    def work(store: Store, action: Action) -> None:
        action.done = scheduled.take(store, whose, due, raw, run=run)

    if run:
        action = Action("Queue", "Queued", 1, link("scheduled"), work)
        return actions.carry_out(visit, visit.dashboard.actions.add(action))
    action = Action("Remove", "Removed", 1, link("scheduled"), work)
    return actions.confirm(visit, action, job=fields_of(raw))


def _periodic(visit: Visit) -> list[dict[str, Any]]:
    known = {job.name: (job, 0.0) for job in visit.dashboard.schedule}
    known |= {job.name: (job, seen) for job, seen in scheduled.published(visit.store)}
    last, rows = delayed.last_ticks(visit.store, known), []
    for name, (job, seen) in sorted(known.items()):
        with contextlib.suppress(CronSimError, StopIteration, KeyError, ValueError):
            running = seen > visit.now - 3 * scheduled.PUBLISH_INTERVAL
            due = next(job.ticks(visit.now)).timestamp()
            rows.append({"job": job, "last": last.get(name), "next": due, "running": running})
    return rows
