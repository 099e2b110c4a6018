"""Clearing up after the pool's dead workers, without holding up the reactor."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable

from twisted.internet.defer import Deferred
from twisted.internet.defer import TimeoutError as Timeout
from twisted.logger import Logger

from resque_pool.config.endpoint import RedisTarget
from resque_pool.errors import RedisError
from resque_pool.launch.base import Context, ManagedWorker
from resque_pool.recovery.recover import WENT, Dead, end_processes
from resque_pool.store.outcome import DIRTY_EXIT, Failure
from resque_pool.store.store import Store
from resque_pool.store.threaded import RedisClient
from resque_pool.system.clock import Semaphore, poll, sleep

_RETRY = 0.25
_HOOKS_WAIT = 30  # for a fetcher, which itself gives the hooks less
_DEATH_WAIT = 1


class Recoverer:
    _log = Logger()

    def __init__(self, pool: Context) -> None:
        self.pending: set[ManagedWorker] = set()  # dead, with a job that may not be recovered yet
        self._pool = pool
        self._doomed: set[int] = set()
        self._killing = Semaphore(pool.clock)

    def unrecovered(self, targets: Iterable[RedisTarget]) -> frozenset[RedisTarget]:
        """Where a starting PHP worker could delete the only record of a dead command's job."""
        ours = (c.process for c in self.pending if c.config.is_command and c.process.ids)
        inherited = filter(self._pool.launcher.pool_lock.may_hold_jobs, targets)
        return frozenset([*(process.target for process in ours), *inherited])

    async def clear_up(
        self, child: ManagedWorker, how: str, clean: bool, forget: Callable[[], None]
    ) -> None:
        """Call `forget` at the end; and before it, if Redis is away, so that work can go on."""
        process = child.process
        self.pending.add(child)
        try:
            if process.pid and not child.left_in_order(clean):
                await self._end_processes(process.tag)
            if process.pid and process.queues and child.worker.active:
                redis = self._pool.redis(process.target)
                recovery = Deferred.fromCoroutine(self._recover(child, how, clean, redis))
                Deferred.fromCoroutine(self._forget_if_away(recovery, redis, forget))
                await recovery
        except Exception:
            self._log.failure("could not clear up after worker {pid}", pid=process.pid)
        self.pending.remove(child)
        forget()

    async def through_hooks(self, dead: Dead, target: RedisTarget) -> str:
        """Let the app settle a job whose processes have ended. Say where it went, if it did."""
        asked = None
        while (fetcher := self._pool.apps.with_hooks_for(dead, target)) and fetcher is not asked:
            with contextlib.suppress(Timeout):
                request = Deferred.fromCoroutine(fetcher.recover(dead))
                if went := await request.addTimeout(_HOOKS_WAIT, self._pool.clock):  # type: ignore[arg-type]
                    return went
            if asked:
                break
            # The worker may have died of its fetcher's death, which is sometimes seen later.
            await poll(self._pool.clock, lambda: fetcher.error, _DEATH_WAIT)
            asked = fetcher
        return ""

    async def _end_processes(self, tag: int) -> None:
        """One reading of the process table serves all the workers that have died meanwhile."""
        self._doomed.add(tag)
        async with self._killing:
            if tags := list(self._doomed):
                self._doomed.clear()
                await self._pool.threads.run(end_processes, tags)

    async def _forget_if_away(
        self, recovery: Deferred[None], redis: RedisClient, forget: Callable[[], None]
    ) -> None:
        await poll(self._pool.clock, lambda: recovery.called or redis.trouble or redis.stuck, 3600)
        if not recovery.called:
            forget()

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
