"""Whether an app knows the jobs that are waiting for it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from resque_pool.errors import PoolError, RedisError
from resque_pool.protocol.messages import Message, WorkerConfig
from resque_pool.store import payload, waiting
from resque_pool.store.record import Job
from resque_pool.store.store import Store
from resque_pool.worker.fetcher.app import App


async def check(app: App, config: WorkerConfig) -> Message:
    """The answers for `resque-pool check`."""
    known, unknown = await _count(app, config.backlog, always=True)
    samples = {name: Job("", payload.encode(name, [])) for name in config.classes}
    lacks = await app.unknown(samples, [*config.backlog[0]]) if samples else []
    return {"conflict": app.conflict, "known": known, "unknown": unknown, "lacks": lacks}


async def vet(app: App, config: WorkerConfig) -> None:
    """Refuse an app that would take the jobs of another, and fail them."""
    if app.conflict:
        raise PoolError(app.conflict)
    known, unknown = await _count(app, config.backlog)
    if unknown and not known:
        raise PoolError(f"it knows none of the waiting classes: {waiting.describe(unknown)}")


async def _count(
    app: App, queues: Sequence[Sequence[str]], *, always: bool = False
) -> tuple[dict[str, int], dict[str, int]]:
    """How many jobs of each class are waiting: those that the app knows, and the others."""
    store = Store(app.target)
    try:
        with contextlib.closing(store.redis):
            samples, counts = waiting.classes(store, queues)
    except RedisError:
        return {}, {}  # whoever asked tries Redis for itself, and says why it can't
    unknown = await app.unknown(samples, [*queues[0]]) if queues and (samples or always) else []
    return counts, {name: counts.pop(name) for name in unknown}
