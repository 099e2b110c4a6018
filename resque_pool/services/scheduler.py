"""Moving delayed jobs to their queues, and firing periodic ones."""

from __future__ import annotations

import os
from collections.abc import Sequence

from twisted.logger import Logger

from resque_pool.config.group import GroupConfig
from resque_pool.config.schedule import Periodic
from resque_pool.policy.state import PoolState
from resque_pool.store import delayed
from resque_pool.store.dialect import Dialect
from resque_pool.store.store import Store
from resque_pool.store.threaded import RedisClient

# A tick this late still fires, so a restart misses nothing. Older ones are dropped.
CATCH_UP = 60


def _postpones(group: GroupConfig) -> bool:
    return group.language == "python" or (
        group.has_runner and bool(group.settings.unknown_job_grace)
    )


class Scheduler:
    """For one Redis. Every pool runs one, and atomic scripts keep them from doubling up."""

    _log = Logger()

    def __init__(self, state: PoolState, redis: RedisClient) -> None:
        self._state = state
        self._redis = redis
        self._id = f"{os.uname().nodename}:{os.getpid()}:scheduler"
        self._fired_to: dict[tuple[str, str, str], float] = {}

    async def __call__(self) -> float | None:
        config, redis = self._state.scheduled, self._redis
        settings = config.settings
        if settings.scheduler is False or self._state.shutdown:
            return None
        schedule = [job for job in config.schedule if config.target_for(job.queue) == redis.target]
        if settings.scheduler or any(map(_postpones, config.groups)):
            now, more = await redis.ask(delayed.promote, self._id)
        elif schedule:
            now, more = await redis.ask(Store.time), False
        else:
            return None
        if schedule or self._fired_to:
            for name in await redis.ask(self._fire, schedule, now):
                self._log.info("queued the periodic job {name}", name=name)
        # Everything falls due on a whole second of Redis's clock.
        return 0 if more else 1.001 - now % 1

    def _fire(self, store: Store, schedule: Sequence[Periodic], now: float) -> list[str]:
        entries = {(each.name, each.cron, each.timezone): each for each in schedule}
        unseen = [key[0] for key in entries.keys() - self._fired_to.keys()]
        last = delayed.last_ticks(store, unseen)
        self._fired_to = {key: self._fired_to.get(key, last.get(key[0], now)) for key in entries}
        fired = []
        for key, periodic in entries.items():
            for tick in periodic.ticks(max(self._fired_to[key], now - CATCH_UP)):
                second = int(tick.timestamp())
                if second > now:
                    break
                group = self._state.scheduled.group_for(periodic.queue)
                # A command's payloads stay as the schedule has them.
                dialect = Dialect.of(
                    group if group and group.has_runner else None, periodic.queue, periodic.job
                )
                job = dialect.encode(periodic.queue, periodic.job, periodic.args)
                if delayed.fire(store, periodic.name, second, periodic.queue, job):
                    fired.append(periodic.name)
                self._fired_to[key] = second
        return fired
