"""Replacing this app's older pools."""

from __future__ import annotations

import contextlib
import signal
from pathlib import Path

import psutil
from twisted.logger import Logger

from resque_pool.config import places
from resque_pool.errors import PoolError
from resque_pool.policy import health
from resque_pool.policy.decide import is_up
from resque_pool.policy.events import Pause
from resque_pool.protocol.control import Snapshot, ask_if_there
from resque_pool.store import registry
from resque_pool.supervisor import other_pools, reload
from resque_pool.supervisor.pool import Pool
from resque_pool.system import processes
from resque_pool.system.clock import poll

_EXIT_WAIT = 3


class HotSwap:
    _log = Logger()

    def __init__(self, pool: Pool) -> None:
        self.older: list[psutil.Process] = []  # managers
        self._pool = pool
        self._directory = pool.launcher.options.source.directory

    async def begin(self, appname: str | None) -> None:
        """Find the older pools, before any of our workers starts."""
        # A pool that was started from the same directory, as typed, holds our socket.
        holder = await self._status(places.runtime_path(self._directory) / "control")
        where = (self._directory, appname, holder and holder["pid"])
        self.older, neighbours = await self._pool.threads.run(other_pools.find, *where)
        for name in neighbours:
            advice = "to replace it, use --appname"
            self._pool.warn_once(f"the pool named {name!r} is left running: {advice}")
        await self._follow_pause()

    async def finish(self) -> None:
        """Once we are healthy, have the older pools leave. If we aren't, raise."""
        if not self.older:
            return
        await self._prove()
        await self._follow_pause()  # again, since commands reach the older pool until it stops
        if paused := [name for name, group in self._pool.state.groups.items() if group.paused]:
            self._pool.warn_once(f"still paused, until `resque-pool resume`: {'; '.join(paused)}")
        for manager in self.older:
            self._log.info("replacing the pool {pid}", pid=manager.pid)
            with contextlib.suppress(psutil.Error):
                manager.send_signal(signal.SIGINT)
        pids = [manager.pid for manager in self.older]
        await poll(self._pool.clock, lambda: not any(map(processes.running, pids)), _EXIT_WAIT)

    async def _prove(self) -> None:
        clock, state = self._pool.clock, self._pool.state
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
        problems = [
            *health.problems(state, now),
            *health.redis_troubles(state, now),
            *unregistered,
        ]
        if problems:
            raise PoolError("\n".join(dict.fromkeys(problems)))
        # Workers that report ready do so without Redis.
        for target in {g.target for g in state.config.groups if g.target and not g.is_command}:
            await self._pool.redis(target).ask(registry.expire_counts)  # a write

    async def _follow_pause(self) -> None:
        state, pids = self._pool.state, {manager.pid for manager in self.older}
        for path in places.control_sockets(Path(self._directory)):
            if (old := await self._status(path)) and old["pid"] in pids:
                if (whole := old.get("paused", False)) != state.paused:  # older releases don't say
                    self._pool.apply(Pause(None, whole, hold=whole))
                for name, paused in ((each["name"], each["paused"]) for each in old["groups"]):
                    if name in state.groups and state.groups[name].paused != paused:
                        self._pool.apply(Pause(name, paused, hold=paused))

    async def _status(self, socket: Path) -> Snapshot | None:
        return await self._pool.threads.run(ask_if_there, str(socket), "status")
