"""Reloading: read the pool file again, and see its release through."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable

from twisted.internet.defer import DeferredLock
from twisted.logger import Logger

from resque_pool.config import poolfile
from resque_pool.config.poolfile import PoolConfig
from resque_pool.errors import PoolError
from resque_pool.manager import demand, policy
from resque_pool.manager.pool import Pool
from resque_pool.store.connection import Connection


class Reloader:
    _log = Logger()

    def __init__(self, pool: Pool, prepare: Callable[[PoolConfig], Awaitable[None]]) -> None:
        self._pool = pool
        self._prepare = prepare
        self._reading = DeferredLock()
        self._asked = 0
        self._winched_after = 0
        self.in_progress = 0

    def winch(self) -> None:
        self._winched_after = self._asked  # so a HUP that came before it doesn't undo it
        self._pool.roster.winched = True
        self._pool.changed()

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
        pool, roster = self._pool, self._pool.roster
        try:
            pool.reopen_logs()
        except OSError as error:
            self._log.error("could not reopen the log: {error}", error=error)
        async with self._reading:
            with pool.reaper.sparing_strangers():
                config = await pool.threads.run(poolfile.load, pool.manner.source)
            await self._prepare(config)
            await pool.threads.run(_check_new_redis, pool.config, config)
            if any(not group.built_in for group in pool.config.groups):
                await demand.look(pool)  # so that an idle command makes way for the trial
            for warning in config.warnings:
                self._log.warn("{text}", text=warning)
            if not roster.shutdown:
                roster.winched = roster.winched and number <= self._winched_after
                pool.adopt(config)
        await pool.until(
            lambda: (
                roster.shutdown
                or (not self._reading.locked and policy.settled(roster, time.monotonic()))
            )
        )
        if roster.shutdown:
            raise PoolError("the pool is stopping")
        if all(
            group.release.generation == roster.generation
            for group in roster.groups.values()
            if not group.removed
        ):
            pool.scheduled = pool.config
        if roster.failures:
            raise PoolError(explain(roster.failures))


def explain(failures: dict[str, str]) -> str:
    """Groups that run the same app fail in the same way. Say it once."""
    names: dict[str, list[str]] = {}
    for name, how in failures.items():
        names.setdefault(how, []).append(name)
    return "\n".join(f"{'; '.join(groups)}: a new worker {how}" for how, groups in names.items())


def _check_new_redis(old: PoolConfig, new: PoolConfig) -> None:
    """Workers are ready without Redis, so a mistyped URL would replace ones that work."""
    known = {group.settings.redis for group in old.groups}
    for endpoint in {group.settings.redis for group in new.groups if group.queues} - known:
        redis = Connection(endpoint)
        try:
            redis.call("PING")
        finally:
            redis.close()
