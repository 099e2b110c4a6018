"""Delayed and periodic jobs as an operator sees and changes them."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from resque_pool.config.schedule import Periodic
from resque_pool.errors import PayloadError
from resque_pool.store import delayed, keys, payload
from resque_pool.store.delayed import OURS, THEIRS
from resque_pool.store.store import Store

PUBLISH_INTERVAL = 30
_FORGET_AFTER = 86400
_COUNTED = 2000  # seconds with jobs, of each kind


class Second(NamedTuple):
    due: int
    whose: str
    jobs: int


class Item(NamedTuple):
    due: int
    whose: str
    position: int
    raw: bytes
    attempts: int  # so far, if it is a retry


def seconds(store: Store, start: int = 0) -> tuple[list[Second], bool]:
    """The next of those that have jobs, and whether there are more."""
    found: list[tuple[int, str]] = []
    for whose in (OURS, THEIRS):
        command = ("ZRANGEBYSCORE", store.keys.delayed_seconds(whose), start, "+inf")
        [reply] = store.read_each([(*command, "LIMIT", 0, _COUNTED + 1)], [])
        found += [(int(second), whose) for second in reply if second.isdigit()]
    first = sorted(found)[:_COUNTED]
    lengths = store.read_each([("LLEN", store.keys.delayed(w, s)) for s, w in first], [])
    counted = zip(first, lengths, strict=True)
    return [Second(*each, n) for each, n in counted if n], len(found) > _COUNTED


def items(store: Store, times: Iterable[Second], skip: int, count: int) -> list[Item]:
    found: list[Item] = []
    for due, whose, jobs in times:
        if (wanted := min(jobs - skip, count - len(found))) > 0:
            page = itertools.islice(store.read_list(store.keys.delayed(whose, due), skip), wanted)
            for position, raw in enumerate(page, skip):
                found.append(Item(due, whose, position, raw, delayed.attempts(store, raw, due)))
        skip = max(0, skip - jobs)
    return found


def take(store: Store, whose: str, due: int, raw: bytes, *, run: bool) -> bool:
    """Remove it, or queue it now. Return whether it was still there."""
    taken = store.run("take_delayed", whose, due, raw, int(run))
    if taken and run:
        delayed.promote(store, OURS, "dashboard")
    return bool(taken)


def publish(
    store: Store, schedule: Sequence[Periodic], dropped: Iterable[str], now: float
) -> None:
    """A pool's periodic jobs are in its file, which the dashboard may not have."""
    stale = (job.name for job, seen in published(store) if seen < now - _FORGET_AFTER)
    for name in {*dropped, *stale}:
        store.redis.call("HDEL", store.keys.schedules, name)
    for job in schedule:
        text = json.dumps([now, dataclasses.asdict(job)])
        store.redis.call("HSET", store.keys.schedules, job.name, text)


def published(store: Store) -> list[tuple[Periodic, float]]:
    """Each with when a pool last said that it runs it."""
    found = []
    for raw in store.read_each([("HVALS", store.keys.schedules)], [])[0]:
        with contextlib.suppress(ValueError, TypeError):
            seen, fields = json.loads(raw)
            found.append((Periodic(**fields), float(seen)))
    return found


def fields_of(raw: bytes) -> Any:
    """A payload or an item for showing, whatever it is."""
    try:
        return payload.decode(raw)
    except PayloadError:
        return keys.decode(raw)
