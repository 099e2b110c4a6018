"""Jobs that wait for their time, in resque-scheduler's keys."""

from __future__ import annotations

from collections.abc import Iterable

from resque_pool.errors import PayloadError
from resque_pool.store import keys, outcome, payload, scripts
from resque_pool.store.outcome import Failure
from resque_pool.store.record import Job
from resque_pool.store.store import Store


def promote(store: Store, manager_id: str) -> tuple[float, bool]:
    """Queue a batch of due jobs. Return Redis's time, and whether more may be due."""
    time, more, *unreadable = store.run(scripts.PROMOTE)
    for item in unreadable:
        store.run(scripts.PROMOTE, item, *_destination(store, item, manager_id))
    return float(time), bool(more)


def last_ticks(store: Store, names: Iterable[str]) -> dict[str, int]:
    names = list(names)
    ticks = store.redis.call("HMGET", store.keys.ticks, *names) if names else []
    return {name: int(tick) for name, tick in zip(names, ticks, strict=True) if tick}


def fire(store: Store, name: str, tick: int, queue: str, job: bytes) -> bool:
    """Queue one tick of a periodic job, if no other pool has."""
    return bool(store.run(scripts.TICK, name, tick, queue, job))


def _destination(store: Store, item: bytes, manager_id: str) -> tuple[bytes, bytes]:
    """Python reads some JSON that Lua can't. An item with nowhere to go has failed."""
    queue = ""
    try:
        named = payload.decode(item).get("queue")
        if not isinstance(named, str) or not named.isprintable() or not named:
            raise PayloadError("the delayed job names no queue")
        queue = named
        if store.redis.call("TYPE", store.keys.queue(queue)) not in (b"list", b"none"):
            raise PayloadError("the key of the delayed job's queue is not a list")
    except PayloadError as error:
        failure = Failure(type(error).__name__, str(error))
        return b"", outcome.failure_entry(Job(queue, item), failure, manager_id)
    return keys.encode(queue), item
