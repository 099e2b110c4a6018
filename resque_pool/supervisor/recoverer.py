"""Clearing up after the pool's dead workers, without holding up the reactor."""

from __future__ import annotations

import math

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from resque_pool.config.endpoint import RedisTarget
from resque_pool.errors import RedisError
from resque_pool.launch.base import Context, ManagedWorker
from resque_pool.policy.events import Recovered
from resque_pool.policy.state import Force
from resque_pool.recovery.recover import WENT, Dead, end_processes
from resque_pool.store.outcome import DIRTY_EXIT, Failure
from resque_pool.store.store import Store
from resque_pool.store.threaded import RedisClient
from resque_pool.system.clock import Semaphore, poll, sleep, within

_RETRY = 0.25
_HOOKS_WAIT = 30  # for a fetcher, which itself gives the hooks less
_DEATH_WAIT = 1


class Recoverer:
    _log = Logger()

    def __init__(self, pool: Context) -> None:
        self._pool = pool
        self._doomed: set[int] = set()
        self._killing = Semaphore(pool.clock)

    async def clear_up(self, child: ManagedWorker, how: str, clean: bool) -> None:
        process, worker = child.process, child.worker
        # What jobs left running on purpose is spared only by an orderly exit. A command's counts
        # as one only if we asked for it, since a wrapper may exit with 0 if its worker is killed.
        orderly = clean and not (child.config.is_command and worker.force is Force.NONE)
        try:
            if process.pid and not orderly:
                await self._end_processes(process.tag)
            if process.pid and process.queues and worker.active:
                redis = self._pool.redis(process.target)
                recovery = Deferred.fromCoroutine(self._recover(child, how, clean, redis))
                Deferred.fromCoroutine(self._make_way(worker.id, recovery, redis))
                await recovery
        except Exception:
            self._log.failure("could not clear up after worker {pid}", pid=process.pid)

    async def through_hooks(self, dead: Dead, target: RedisTarget) -> str:
        """Let the app settle a job whose processes have ended. Say where it went, if it did."""
        clock, apps = self._pool.clock, self._pool.apps
        if not (fetcher := apps.with_hooks_for(dead, target)):
            return ""
        went = await within(clock, _HOOKS_WAIT, fetcher.recover(dead))
        # The worker may have died of its fetcher's death, which is sometimes seen later.
        if not went and await poll(clock, lambda: fetcher.error, _DEATH_WAIT):
            if successor := apps.with_hooks_for(dead, target):
                went = await within(clock, _HOOKS_WAIT, successor.recover(dead))
        return went or ""

    async def _end_processes(self, tag: int) -> None:
        """One reading of the process table serves all the workers that have died meanwhile."""
        self._doomed.add(tag)
        async with self._killing:
            if tags := list(self._doomed):
                self._doomed.clear()
                await self._pool.threads.run(end_processes, tags)

    async def _make_way(self, worker: int, recovery: Deferred[None], redis: RedisClient) -> None:
        """While Redis is away, work goes on without waiting for the recovery."""
        clock = self._pool.clock
        await poll(clock, lambda: recovery.called or redis.trouble or redis.stuck, math.inf)
        self._pool.apply(Recovered(worker))

    async def _recover(
        self, child: ManagedWorker, how: str, clean: bool, redis: RedisClient
    ) -> None:
        process = child.process
        cause = Failure(DIRTY_EXIT, f"its worker {process.pid} {how}", interrupted=True)
        # With no id that we know of, one look is enough.
        while process.ids or not redis.stuck:
            try:
                hooked = []
                for id in process.ids if child.config.has_runner and not clean else ():
                    await redis.ask(Store.time)  # or the hooks would be passed over in an outage
                    dead = Dead(id, process.owner, process.cause or cause)
                    hooked.append(WENT.get(await self.through_hooks(dead, redis.target)))
                rest = await redis.ask(self._pool.matchers[redis.target].recover, process, cause)
                for went in filter(None, [*hooked, *rest]):
                    child.say("warn", f"had a job, which {went}")
                return
            except RedisError:
                if not process.ids:
                    return
                await sleep(self._pool.clock, _RETRY)
