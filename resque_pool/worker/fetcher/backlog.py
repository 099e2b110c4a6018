"""Whether an app knows the jobs that are waiting for it."""

from __future__ import annotations

import contextlib
from collections import Counter

from resque_pool.errors import PoolError
from resque_pool.protocol.channel import Channel
from resque_pool.protocol.messages import Message, WorkerConfig
from resque_pool.store import waiting
from resque_pool.worker.fetcher.app import App


async def check(app: App, config: WorkerConfig) -> Message:
    """The answers for `resque-pool check`."""
    counts: Counter[str] = Counter()
    for (_, name), count in waiting.classes(app.target, config.backlog).items():
        counts[name] += count
    names = {*counts, *config.classes}
    # A check forks a worker even with nothing to ask, to try the app's hooks for a new one.
    asks = names or (config.role == "check" and config.backlog)
    lacks = await app.unknown(names, config.queues or [*config.backlog[0]]) if asks else []
    unknown = {name: counts.pop(name) for name in lacks if name in counts}
    lacks = [name for name in lacks if name in config.classes]
    return {"conflict": app.conflict, "known": counts, "unknown": unknown, "lacks": lacks}


async def vet(app: App, config: WorkerConfig) -> None:
    """Refuse an app that would take jobs only to fail them."""
    if app.conflict:
        raise PoolError(app.conflict)
    found = await check(app, config)
    if (unknown := found["unknown"]) and not found["known"]:
        raise PoolError(f"it knows none of the waiting classes: {waiting.describe(unknown)}")
    if found["lacks"]:
        printed = app.output.last().splitlines()[-10:]  # which may say why
        raise PoolError("\n".join([waiting.refusal(found["lacks"]), *printed]))


async def answer(app: App, manager: Channel, names: list[str], queues: list[str]) -> None:
    """Before a reload, tell the manager which of these classes the running release can load."""
    unknown = names
    with contextlib.suppress(PoolError, OSError):  # an app that can't fork loads nothing
        unknown = await app.unknown(names, queues)
    manager.send(knows=[name for name in names if name not in unknown])
