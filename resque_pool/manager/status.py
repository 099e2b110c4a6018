"""The pool's state as plain data, for `status`, `top`, /metrics and /healthz."""

from __future__ import annotations

import os
import time
from typing import Any

from resque_pool.manager import demand, memory, policy
from resque_pool.manager.children import Child
from resque_pool.manager.pool import Pool
from resque_pool.manager.roster import Force, Group
from resque_pool.store.survey import Glimpse


def failing(pool: Pool) -> list[str]:
    """What is wrong with the workers themselves. Redis has no say in it."""
    problems = []
    for group in pool.roster.groups.values():
        wanted = policy.wanted(pool.roster, group)
        staying = [worker for worker in group.workers.values() if worker.staying]
        up = sum(w.ready or (w.seated and not w.strikes) for w in staying)
        strikes = [each.strikes for each in group.backoffs] + [w.strikes for w in staying]
        if up < wanted and max(strikes, default=0) > 1:
            last = (group.last_exit or "").splitlines()[-1]
            problems.append(f"{group.name}: {up} of {wanted} workers are up; last exit: {last}")
    return problems


async def report(pool: Pool, *, reloading: bool) -> dict[str, Any]:
    sight = await demand.look(pool)
    living = [child for child in pool.children.values() if child.alive]
    sizes = dict(zip(living, await pool.threads.run(memory.measure, living), strict=True))
    roster = pool.roster
    redis = [
        {
            "url": str(keeper.place.endpoint),
            "namespace": keeper.place.namespace,
            "error": None
            if keeper.place in sight.surveys
            else keeper.trouble or f"Redis at {keeper.place.endpoint} does not answer",
        }
        for keeper in pool.keepers
    ]
    problems = failing(pool) + [each["error"] for each in redis if each["error"]]
    if roster.shutdown:
        state = "stopping"
    else:
        state = "reloading" if reloading else "winched" if roster.winched else "running"
    return {
        "pid": os.getpid(),
        "state": state,
        "environment": pool.config.environment,
        "healthy": not problems and not roster.shutdown,
        "problems": problems,
        "redis": redis,
        "processed": sum(seen.processed for seen in sight.surveys.values()),
        "failed": sum(seen.failed for seen in sight.surveys.values()),
        "groups": [
            {
                "name": group.name,
                "queues": group.release.config.queues,
                "count": policy.wanted(roster, group),
                "range": group.release.count,
                "paused": group.paused,
                "restarts": group.restarts,
                "last_exit": group.last_exit,
                "depths": sight.depths.get(group.name, {}),
                "workers": [
                    _worker(group, child, sight.jobs.get(child.worker.id), sizes.get(child, 0))
                    for child in map(pool.children.__getitem__, group.workers)
                    if child.alive
                ],
            }
            for group in roster.groups.values()
        ],
    }


def _worker(group: Group, child: Child, job: Glimpse | None, size: int) -> dict[str, Any]:
    worker = child.worker
    if worker.force is not Force.NONE:
        state = "stopping"
    elif not worker.seated:
        state = "standby" if worker.ready else "starting"
    else:
        state = "working" if job else "paused" if group.paused else "idle"
    return {
        "pid": child.ward.pid,
        "state": state,
        "current_release": group.is_fresh(worker),
        "age": round(time.monotonic() - worker.born, 1),
        "memory": size,
        "job": job
        and {
            "class": job.name,
            "queue": job.queue,
            "age": round(max(0, time.time() - (job.started or time.time())), 1),
        },
    }
