"""Replacing this app's older pools."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable

import psutil
from twisted.logger import Logger

from resque_pool.config.endpoint import RedisTarget
from resque_pool.errors import PoolError
from resque_pool.policy import health
from resque_pool.policy.decide import is_up
from resque_pool.protocol.control import Remote
from resque_pool.store import registry
from resque_pool.store.threaded import RedisClient
from resque_pool.supervisor import other_pools, reload
from resque_pool.supervisor.pool import Pool
from resque_pool.system import processes
from resque_pool.system.clock import Clock, poll

_log = Logger()

_EXIT_WAIT = 3


def find_older(directory: str, appname: str | None, control: str) -> other_pools.Found:
    holder = None
    # A pool that was started from the same directory, as typed, holds our socket.
    with contextlib.suppress(OSError, PoolError), contextlib.closing(Remote(control)) as remote:
        holder = remote.ask("status")["pid"]
    return other_pools.find(directory, appname, holder)


def with_descendants(managers: list[psutil.Process]) -> set[int]:
    return processes.ProcessTable().tree(0, [each.pid for each in managers])


async def replace(
    clock: Clock, pool: Pool, redis: Callable[[RedisTarget], RedisClient], found: other_pools.Found
) -> None:
    """Once we are healthy, have the older pools leave. If we aren't, raise."""
    state, (older, neighbours) = pool.state, found
    for name in neighbours:
        pool.warn_once(f"the pool named {name!r} is left running: to replace it, use --appname")
    if not older:
        return
    limit = max(group.settings.start_timeout for group in state.config.groups) + 5
    await poll(clock, lambda: state.failures or state.shutdown or is_up(state), limit)
    if state.failures or state.shutdown or not is_up(state):
        raise PoolError(reload.explain(state.failures) or "the new workers did not come up")
    now = clock.seconds()
    unregistered = (
        f"{worker.release.config.name}: its command has not registered in Redis"
        for worker in state.workers.values()
        if worker.release.config.settings.command and worker.release.config.queues
        if worker.staying and not worker.registered
    )
    problems = [*health.problems(state, now), *health.redis_troubles(state, now), *unregistered]
    if problems:
        raise PoolError("\n".join(dict.fromkeys(problems)))
    # Workers that report ready do so without Redis.
    groups = [group for group in state.config.groups if group.runtime.reports_ready]
    for target in {group.target for group in groups if group.target}:
        await redis(target).ask(registry.expire_counts)  # a write
    for manager in older:
        _log.info("replacing the pool {pid}", pid=manager.pid)
        with contextlib.suppress(psutil.Error):
            manager.send_signal(signal.SIGINT)
    await poll(clock, lambda: not any(processes.running(each.pid) for each in older), _EXIT_WAIT)
