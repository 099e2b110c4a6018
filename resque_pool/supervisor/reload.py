"""Reloading: read the pool file again, and see its release through."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable

from twisted.internet.defer import DeferredLock
from twisted.logger import Logger

from resque_pool.config.poolfile import PoolConfig
from resque_pool.errors import PoolError
from resque_pool.policy import decide, events
from resque_pool.store import registry
from resque_pool.store.store import Store
from resque_pool.supervisor.pool import Pool
from resque_pool.system.clock import Clock


class Reloader:
    _log = Logger()

    def __init__(self, clock: Clock, pool: Pool, read: Callable[[], Awaitable[PoolConfig]]):
        self._clock = clock
        self._pool = pool
        self._read = read
        self._reading = DeferredLock()
        self._asked = 0
        self._winched_after = 0
        self.in_progress = 0

    def winch(self) -> None:
        self._winched_after = self._asked  # so a HUP that came before it doesn't undo it
        self._pool.apply(events.Winch())

    async def reload(self) -> str | None:
        """Return why it failed, if it did."""
        self._asked += 1
        self.in_progress += 1
        self._pool.changed()
        try:
            await self._reload(self._asked)
        except (PoolError, OSError) as error:
            self._log.error("the reload failed: {error}", error=error)
            return str(error)
        finally:
            self.in_progress -= 1
            self._pool.changed()
        self._log.info("reloaded")
        return None

    async def _reload(self, number: int) -> None:
        pool, state = self._pool, self._pool.state
        try:
            pool.reopen_logs()
        except OSError as error:
            self._log.error("could not reopen the log: {error}", error=error)
        async with self._reading:
            config = await self._read()
            for warning in config.warnings:
                self._log.warn("{text}", text=warning)
            if not state.shutdown:
                pool.apply(events.Reload(config, undo_winch=number > self._winched_after))
        await pool.until(
            lambda: (
                state.shutdown
                or (not self._reading.locked and decide.settled(state, self._clock.seconds()))
            )
        )
        if state.shutdown:
            raise PoolError("the pool is stopping")
        pool.apply(events.Reloaded())
        if state.failures:
            raise PoolError(explain(state.failures))


def explain(failures: dict[str, str]) -> str:
    """Groups that run the same app fail in the same way. Say it once."""
    names: dict[str, list[str]] = {}
    for name, how in failures.items():
        names.setdefault(how, []).append(name)
    return "\n".join(f"{'; '.join(groups)}: a new worker {how}" for how, groups in names.items())


def check_new_redis(old: PoolConfig, new: PoolConfig) -> None:
    """Workers are ready without Redis, so a mistyped URL would replace ones that work."""
    known = {group.settings.redis for group in old.groups}
    named = (g for g in new.groups if g.queues and (not g.has_runner or "redis" in g.fixed))
    for target in {group.settings.target for group in named if group.settings.redis not in known}:
        store = Store(target)
        with contextlib.closing(store.redis):
            registry.expire_counts(store)  # a write
