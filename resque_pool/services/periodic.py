"""Services that repeat a task."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from twisted.application.service import MultiService, Service
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from resque_pool.config.endpoint import RedisTarget
from resque_pool.errors import RedisError
from resque_pool.supervisor.pool import Pool
from resque_pool.system.clock import Clock, sleep

Task = Callable[[], Awaitable[float | None]]
MakeTask = Callable[[RedisTarget], Task]


class Periodic(Service):
    """Runs a task after any delay, and again after each rest, which the task may return."""

    _log = Logger()

    def __init__(self, clock: Clock, interval: float, task: Task, delay: float = 0) -> None:
        self._clock = clock
        self._interval = interval
        self._task = task
        self._delay = delay

    def startService(self) -> None:
        super().startService()
        Deferred.fromCoroutine(self._loop())

    async def _loop(self) -> None:
        if self._delay:
            await sleep(self._clock, self._delay)
        while self.running:
            rest = None
            try:
                rest = await self._task()
            except RedisError:
                pass  # its client has said so
            except Exception:
                self._log.failure("a periodic task failed")
            await sleep(self._clock, self._interval if rest is None else rest)


class ForEachRedis(MultiService):
    """A task for each Redis in use, so that one which is silent holds up no other."""

    def __init__(
        self, pool: Pool, clock: Clock, interval: float, make: MakeTask, delay: float = 0
    ):
        super().__init__()
        self._state = pool.state
        self._make = lambda target: Periodic(clock, interval, make(target), delay)
        self._by_target: dict[RedisTarget, Periodic] = {}
        pool.observers.append(self._update)
        self._update()

    def _update(self) -> None:
        targets = set(self._state.targets)
        for target in self._by_target.keys() - targets:
            self._by_target.pop(target).disownServiceParent()
        for target in targets - self._by_target.keys():
            self._by_target[target] = self._make(target)
            self._by_target[target].setServiceParent(self)
