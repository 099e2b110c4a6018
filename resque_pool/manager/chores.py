"""Work that the manager repeats."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater
from twisted.logger import Logger

from resque_pool.errors import RedisError
from resque_pool.manager.keeper import Keeper
from resque_pool.manager.pool import Pool

_log = Logger()

Chore = Callable[[], Awaitable[float | None]]


def repeat(reactor: Any, interval: float, chore: Chore, done: Callable[[], bool] = bool) -> None:
    """Run a chore now, and again after each rest. It may return a rest of its own."""

    async def loop() -> None:
        while not done():
            rest = None
            try:
                rest = await chore()
            except RedisError:
                pass  # its keeper has said so
            except Exception:
                _log.failure("a chore failed")
            await deferLater(reactor, interval if rest is None else rest)

    Deferred.fromCoroutine(loop())


def for_each_redis(pool: Pool, interval: float, make: Callable[[Keeper], Chore]) -> None:
    """A loop for each Redis in use, so that one which is silent holds up no other."""
    running: set[Keeper] = set()
    generation = -1

    def unused(keeper: Keeper) -> bool:
        if keeper not in pool.keepers:
            running.discard(keeper)
        return keeper not in running

    def after_a_reload() -> None:
        nonlocal generation
        if generation != pool.roster.generation:
            generation = pool.roster.generation
            for keeper in set(pool.keepers) - running:
                running.add(keeper)
                repeat(pool.reactor, interval, make(keeper), functools.partial(unused, keeper))

    pool.observers.append(after_a_reload)
    after_a_reload()
