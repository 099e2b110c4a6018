"""Queues, and the jobs that wait in one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping

from resque_pool.config.selection import Selection
from resque_pool.store import queues, registry
from resque_pool.store.queues import QueueState
from resque_pool.store.scheduled import fields_of
from resque_pool.store.store import Store, content_id
from resque_pool.web.actions import Action
from resque_pool.web.pages import actions
from resque_pool.web.visit import PAGE, NotFound, Page, Redirect, Visit, link


def show(visit: Visit) -> Page:
    states, wanted = visit.dashboard.queues(), visit.text("search").strip().lower()
    rows = ranked({name: state for name, state in states.items() if wanted in name.lower()})
    pager = visit.pager(len(rows))
    shown = rows[pager.start : pager.start + PAGE]
    unserved = without_workers(visit.store, (name for name, _ in shown))
    return Page("queues", queues=shown, pager=pager, unserved=unserved)


def show_one(visit: Visit) -> Page:
    store, name = visit.store, _name(visit)
    state = visit.dashboard.queue(name)
    pager = visit.pager(state.depth)
    page = itertools.islice(store.read_list(store.keys.queue(name), pager.start), PAGE)
    jobs = [(n, content_id(raw), fields_of(raw)) for n, raw in enumerate(page, pager.start)]
    beyond = queues.workers_beyond_holds(store, name) if state.held == "paused" else []
    holds = {"state": state, "beyond": beyond, "unserved": without_workers(store, [name])}
    return Page("queue", name=name, jobs=jobs, pager=pager, **holds)


def set_paused(visit: Visit) -> Redirect:
    queues.set_paused(visit.store, name := _name(visit), visit.page == "pause")
    visit.dashboard.queue(name)
    return Redirect(link("queue", name=name))


def confirm(visit: Visit) -> Page:
    name, id = _name(visit), visit.text("id")
    found = visit.store.find_in_list(visit.store.keys.queue(name), id, visit.number("near"))
    if not found:
        raise NotFound(
            "That job is no longer there", "A worker may have taken it. Look at the queue again."
        )
    position, raw = found

    def remove(store: Store, action: Action) -> None:
        action.done = queues.remove(store, name, id, position)

    back = link("queue", name=name, start=position // PAGE * PAGE)
    return actions.confirm(visit, Action("Remove", "Removed", 1, back, remove), job=fields_of(raw))


def ranked(states: Mapping[str, QueueState]) -> list[tuple[str, QueueState]]:
    """Those that are held come first, and then those that have waited longest."""
    return sorted(
        states.items(), key=lambda each: (not each[1].held, -each[1].wait, -each[1].depth)
    )


def without_workers(store: Store, names: Iterable[str]) -> set[str]:
    left = set(names)
    for items in {tuple(registry.queues_of(id)) for id in registry.worker_ids(store)}:
        selection = Selection(list(items))
        left.difference_update(selection.expand(left if selection.follows_redis else ()))
    return left


def _name(visit: Visit) -> str:
    if not (name := visit.text("name")):
        raise NotFound("No queue is named", "")
    return name
