"""Moving delayed jobs to their queues, and firing periodic ones."""

from __future__ import annotations

import os
from collections.abc import Sequence

from twisted.logger import Logger

from resque_pool.config.schedule import Periodic
from resque_pool.manager.keeper import Keeper
from resque_pool.manager.pool import Pool
from resque_pool.store import delayed, payload
from resque_pool.store.store import Store

# A tick this late still fires, so a restart misses nothing. Older ones are dropped.
CATCH_UP = 60


class Scheduler:
    """For one Redis. Every pool runs one, and atomic scripts keep them from doubling up."""

    _log = Logger()

    def __init__(self, pool: Pool, keeper: Keeper) -> None:
        self._pool = pool
        self._keeper = keeper
        self._id = f"{os.uname().nodename}:{os.getpid()}:scheduler"
        self._fired_to: dict[tuple[str, str, str], float] = {}

    async def __call__(self) -> float | None:
        config, keeper = self._pool.scheduled, self._keeper
        settings = config.settings
        if settings.scheduler is False or self._pool.roster.shutdown:
            return None
        here = settings.place == keeper.place
        schedule = config.schedule if here else ()
        if settings.scheduler or any(group.built_in for group in config.groups):
            now, more = await keeper.ask(delayed.promote, keeper.store, self._id)
        elif schedule:
            now, more = await keeper.ask(keeper.store.time), False
        else:
            return None
        if schedule or self._fired_to:
            for name in await keeper.ask(self._fire, keeper.store, schedule, now):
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
                job = payload.encode(periodic.job, periodic.args)
                if delayed.fire(store, periodic.name, second, periodic.queue, job):
                    fired.append(periodic.name)
                self._fired_to[key] = second
        return fired
