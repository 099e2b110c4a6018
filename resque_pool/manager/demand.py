"""What Redis says about the pool's work, and counts that follow it."""

from __future__ import annotations

import time
from collections import deque
from typing import NamedTuple

from twisted.internet.defer import CancelledError, Deferred, gatherResults
from twisted.internet.defer import TimeoutError as Timeout
from twisted.logger import Logger

from resque_pool.config.endpoint import Place
from resque_pool.errors import RedisError
from resque_pool.manager.keeper import Keeper
from resque_pool.manager.pool import Pool
from resque_pool.store import survey
from resque_pool.store.survey import Glimpse, Survey

INTERVAL = 0.5
COOLDOWN = 15  # seconds that demand must stay lower before a count follows it down


class Sight(NamedTuple):
    surveys: dict[Place, Survey]  # of each Redis that answered
    jobs: dict[int, Glimpse]  # by worker
    depths: dict[str, dict[str, int]]  # by group, then by queue


async def look(pool: Pool) -> Sight:
    """Survey each Redis, waiting a second at most, and tell the roster who is busy."""

    async def ask(keeper: Keeper) -> tuple[Place, Survey | None]:
        wards = [c.ward for c in pool.children.values() if c.ward.place == keeper.place]
        groups = {
            config.name: config.queues
            for config in (group.release.config for group in pool.roster.groups.values())
            if config.settings.place == keeper.place
        }
        ids = [worker_id for ward in wards for worker_id in ward.ids]
        try:
            if not keeper.stuck:
                request = Deferred.fromCoroutine(
                    keeper.ask(survey.take, keeper.store, ids, groups)
                )
                return keeper.place, await request.addTimeout(1, pool.reactor)
        except (RedisError, Timeout, CancelledError):
            pass
        return keeper.place, None

    answers = await gatherResults([Deferred.fromCoroutine(ask(each)) for each in pool.keepers])
    surveys = {place: seen for place, seen in answers if seen}
    jobs = {
        number: surveys[child.ward.place].jobs[worker_id]
        for number, child in pool.children.items()
        for worker_id in child.ward.ids
        if worker_id in surveys.get(child.ward.place, Survey()).jobs
    }
    pool.roster.set_jobs({number: job.started or time.time() for number, job in jobs.items()})
    depths = {name: dict(d) for seen in surveys.values() for name, d in seen.depths.items()}
    return Sight(surveys, jobs, depths)


class Autoscaler:
    _log = Logger()

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._history: dict[str, deque[tuple[float, int]]] = {}

    async def __call__(self) -> None:
        pool = self._pool
        groups = pool.roster.groups.values()
        on_trial = any(group.trial_since is not None for group in groups)
        if not on_trial and all(g.release.count.low == g.release.count.high for g in groups):
            return
        sight, now = await look(pool), time.monotonic()
        if on_trial:  # it may be waiting for an old worker to fall idle
            pool.changed()
        for name, group in pool.roster.groups.items():
            if name not in sight.depths:
                continue
            running = len(group.workers.keys() & sight.jobs.keys())
            queued = 0 if group.paused else sum(sight.depths[name].values())
            history = self._history.setdefault(name, deque())
            history.append((now, queued + running))
            while history[0][0] < now - COOLDOWN:
                history.popleft()
            before = group.count(group.release)
            group.demand = max(demand for _, demand in history)
            if (count := group.count(group.release)) != before:
                self._log.info("scaling from {a} to {b}", a=before, b=count, group=name)
                pool.changed()
