"""Doing for PHP, Ruby and Node workers what the built-in one does for itself."""

from __future__ import annotations

import time

from resque_pool import processes
from resque_pool.manager.children import Child
from resque_pool.manager.keeper import Keeper
from resque_pool.manager.pool import Pool
from resque_pool.manager.roster import Force
from resque_pool.processes import Census
from resque_pool.store import registry, survey
from resque_pool.store.outcome import DIRTY_EXIT, Failure, timed_out
from resque_pool.store.shift import HEARTBEAT_INTERVAL
from resque_pool.store.survey import Glimpse

INTERVAL = 0.25
# A command can't say that it is ready. It counts as ready once it has stayed up this long.
STAYED_UP = 5
STAYED_UP_REGISTERED = 2
NEVER_REGISTERED = 15


def _commands(pool: Pool) -> list[Child]:
    return [child for child in pool.children.values() if child.alive and not child.config.built_in]


class Minder:
    """The part that needs no Redis."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._registering: set[str] = set()  # groups whose workers have been seen to register

    async def __call__(self) -> None:
        census, now = Census(), time.monotonic()
        for child in _commands(self._pool):
            worker, ward = child.worker, child.ward
            age = now - worker.born
            if ward.ids:
                self._registering.add(ward.group)
            elif ward.queues and age > NEVER_REGISTERED and ward.group not in self._registering:
                self._pool.warn_once(
                    f"the command has not registered as a worker in {ward.place.endpoint} under "
                    f"the namespace {ward.place.namespace!r}. Unless it is still booting, it is "
                    "probably using another Redis, and its jobs can't be recovered: "
                    "set `redis` and `namespace` to match it.",
                    worker.release,
                )
            if not worker.ready and age >= self._probation(child):
                worker.ready_at = worker.born
                self._pool.changed()
            if worker.force in (Force.GRACEFUL, Force.NOW):
                ward.press(census)

    def _probation(self, child: Child) -> float:
        if child.ward.ids:
            return STAYED_UP_REGISTERED
        if child.ward.group in self._registering:  # then this one is still booting
            return max(STAYED_UP, child.config.settings.start_timeout)
        return STAYED_UP


class Guardian:
    """The part that follows their records in one Redis."""

    def __init__(self, pool: Pool, keeper: Keeper) -> None:
        self._pool = pool
        self._keeper = keeper
        self._beat_due = 0.0
        self._jobs: dict[tuple[str, Glimpse], float] = {}  # when each was first seen

    async def __call__(self) -> float | None:
        keeper, now = self._keeper, time.monotonic()
        children = [c for c in _commands(self._pool) if c.ward.place == keeper.place]
        children = [child for child in children if child.config.queues]
        if not children:
            return None
        before = [child.ward.ids for child in children]
        beat = now >= self._beat_due
        await keeper.ask(keeper.lookout.adopt, [child.ward for child in children], beat=beat)
        if beat:
            self._beat_due = now + HEARTBEAT_INTERVAL
        if before != [child.ward.ids for child in children]:
            self._pool.lifeline.note(keeper.place)
            self._pool.changed()
        await self._notice_deaths_behind_wrappers(children)
        await self._enforce_timeouts([c for c in children if c.config.settings.job_timeout])
        # Each look reads the whole fleet's registry, so hurry only while someone is expected.
        expected = any(not c.ward.ids and now - c.worker.born < NEVER_REGISTERED for c in children)
        return None if expected else 2 * INTERVAL

    async def _notice_deaths_behind_wrappers(self, children: list[Child]) -> None:
        keeper = self._keeper
        for child in children:
            ward = child.ward
            for worker_id, pid in ward.ids.items():
                if pid == ward.pid or processes.running(pid) or not child.worker.staying:
                    continue
                cause = Failure(DIRTY_EXIT, f"its worker {pid} died", interrupted=True)
                if worker_id in await keeper.ask(registry.worker_ids, keeper.store):
                    child.kill(cause)
                else:  # it left in good order, and its wrapper may start another
                    await keeper.ask(registry.dismiss, keeper.store, worker_id, ward.owner, cause)
                    ward.ids = {id: own for id, own in ward.ids.items() if id != worker_id}

    async def _enforce_timeouts(self, children: list[Child]) -> None:
        """By our own clock, which errs on the late side. A record's time is in whole seconds."""
        by_id = {worker_id: child for child in children for worker_id in child.ward.ids}
        if not by_id:
            return
        asked = time.monotonic()
        seen = await self._keeper.ask(survey.take, self._keeper.store, list(by_id), {})
        now = time.monotonic()
        self._jobs = {job: self._jobs.get(job, now) for job in seen.jobs.items()}
        for (worker_id, _), since in self._jobs.items():
            limit = by_id[worker_id].config.settings.job_timeout
            if limit and asked - since >= limit:
                by_id[worker_id].kill(timed_out(limit))
