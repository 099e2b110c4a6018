"""The Twisted service: it puts the manager's parts together, and starts and stops them."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.logger import ILogObserver, Logger

from resque_pool import log, processes
from resque_pool.config import places
from resque_pool.config.poolfile import PoolConfig
from resque_pool.errors import PoolError, RedisError
from resque_pool.log import Log
from resque_pool.manager import audit, chores, commands, debut, demand, memory, signals
from resque_pool.manager.control import Controls
from resque_pool.manager.embedded import EmbeddedRedis, find_server
from resque_pool.manager.executor import Executor, Will
from resque_pool.manager.keeper import Keeper
from resque_pool.manager.launcher import Manner
from resque_pool.manager.listeners import Listener
from resque_pool.manager.pool import Pool
from resque_pool.manager.publicity import Observer, Systemd, Title
from resque_pool.manager.reload import Reloader
from resque_pool.manager.roster import Force
from resque_pool.manager.scheduler import Scheduler
from resque_pool.manager.wards import WENT

_AUDIT_WAIT = 1  # seconds that the first workers wait for the last pool's jobs to be recovered
_AUDIT_RETRY = 0.2  # soon, to get there before a PHP worker prunes what it finds


@dataclass
class Conduct:
    """How the manager itself was asked to behave."""

    daemon: bool
    syslog: bool
    term: str
    appname: str | None  # only if one was given
    spawn_delay: float
    kill_others: bool
    # Told the facts and warnings of the start, or why it was given up.
    announce: Callable[[list[str], list[str], str | None], None] | None
    on_swap: Callable[[], None]
    on_stop: Callable[[], None]


class PoolService(Service):
    _log = Logger()

    def __init__(
        self, reactor: Any, manner: Manner, conduct: Conduct, config: PoolConfig, own_log: Log
    ) -> None:
        self._reactor = reactor
        self._manner = manner
        self._conduct = conduct
        self._config = config
        self._own_log = own_log
        self._title = Title(conduct.appname)
        self._systemd = Systemd()
        self._embedded: dict[str, EmbeddedRedis] = {}
        self._listeners: list[Listener] = []
        self._audited: set[Keeper] = set()
        self._executor: Executor | None = None
        self._has_been_up = False
        self.failed = False

    def setServiceParent(self, parent: Any) -> None:
        super().setServiceParent(parent)
        # twistd's own log file would take USR1 for itself, and rotate from under the workers.
        if not self._conduct.syslog:
            parent.setComponent(ILogObserver, Observer(self._own_log))

    def privilegedStartService(self) -> None:
        log.redirect(self._manner.log_files)

    def startService(self) -> None:
        super().startService()
        manner = self._manner
        self._runtime = places.make_runtime(manner.source.directory)
        self._pool = pool = Pool(self._reactor, manner, self._config, self._conduct.spawn_delay)
        self._reloader = Reloader(pool, self._prepare)

        if os.getpid() != 1:  # whose exit ends every other process
            argv = pool.launcher.python.argv("resque_pool.manager.executor")
            self._executor = Executor(argv, keep_stdout=not manner.log_files)
        processes.adopt_orphans()
        self._reactor.callWhenRunning(
            lambda: (
                Deferred.fromCoroutine(self._run())
                .addErrback(lambda failure: self._log.failure("the manager failed", failure))
                .addCallback(lambda _: self._reactor.stop())
            )
        )

    def stopService(self) -> None:
        super().stopService()
        self._conduct.on_stop()

    async def _run(self) -> None:
        pool, conduct = self._pool, self._conduct
        pool.observers.append(self._publish)
        signals.install(
            pool,
            self._reloader,
            conduct.term,
            daemon=conduct.daemon,
            must_wait=lambda: os.getpid() == 1 or bool(pool.config.embedded or self._embedded),
        )
        Deferred.fromCoroutine(self._start()).addErrback(self._give_up)
        await pool.finished
        for server in self._embedded.values():
            await server.stop()
        if not pool.wards:
            pool.lifeline.remove()
            if self._executor:
                self._executor.dismiss()
        self._log.info("the manager is exiting")

    async def _start(self) -> None:
        pool, config, conduct = self._pool, self._config, self._conduct
        environment = f" in {config.environment}" if config.environment else ""
        self._log.info("starting from {path}{where}", path=config.path, where=environment)
        for warning in config.warnings:
            self._log.warn("{text}", text=warning)
        for group in pool.roster.groups.values():
            if group.release.config.built_in and group.release.config.settings.preload:
                pool.preloaders.get(group.release)
        self._listen()
        await self._prepare(config)

        chores.for_each_redis(pool, audit.INTERVAL, lambda k: functools.partial(self._audit, k))
        timer = self._reactor.callLater(_AUDIT_WAIT, pool.open)
        await pool.until(lambda: pool.opened or self._audited >= set(pool.keepers))
        if timer.active():
            timer.cancel()
        pool.open()

        chores.for_each_redis(pool, 0.5, functools.partial(Scheduler, pool))
        chores.for_each_redis(pool, commands.INTERVAL, functools.partial(commands.Guardian, pool))
        chores.repeat(self._reactor, commands.INTERVAL, commands.Minder(pool))
        chores.repeat(self._reactor, demand.INTERVAL, demand.Autoscaler(pool))
        chores.repeat(self._reactor, memory.INTERVAL, functools.partial(memory.enforce, pool))
        chores.repeat(self._reactor, 1, self._claim)

        if conduct.kill_others:
            await debut.replace_rivals(pool, conduct.appname, str(self._runtime / "control"))
            await self._claim()
            conduct.on_swap()
        if conduct.announce:
            conduct.announce(*await debut.summary(pool), None)

    def _give_up(self, failure: Any) -> None:
        self.failed = True
        why = str(failure.value) if failure.check(PoolError, OSError) else failure.getTraceback()
        kept = ", so the running one is left as it is" if self._conduct.kill_others else ""
        self._log.error("this pool could not start{kept}: {why}", kept=kept, why=why)
        if self._conduct.announce:
            self._conduct.announce([], [], f"the pool could not start{kept}: {why}")
        self._pool.stop(Force.GRACEFUL, wait=True)

    async def _prepare(self, config: PoolConfig) -> None:
        if config.embedded and config.embedded not in self._embedded:
            find_server()
            self._embedded[config.embedded] = EmbeddedRedis(self._pool, config.embedded)
            await self._embedded[config.embedded].start()

    async def _audit(self, keeper: Keeper) -> float | None:
        pool = self._pool
        try:
            own = {ward.tag for ward in pool.wards}
            for worker_id, went in await keeper.ask(keeper.auditor.audit, own):
                job = f"; its job {WENT[went]}" if went in WENT else ""
                self._log.warn("cleared the dead worker {id}{job}", id=worker_id, job=job)
            if pool.lifeline.may_hold_jobs(keeper.place):
                pool.changed()
            pool.lifeline.audited(keeper.place)
            if not keeper.vetted:
                keeper.vetted = True
                if warning := await keeper.ask(keeper.store.eviction_warning):
                    pool.warn_once(warning)
            if not pool.opened and not all(group.built_in for group in pool.config.groups):
                await keeper.ask(keeper.lookout.adopt, [], beat=False)  # to know the strangers
        except RedisError:
            return _AUDIT_RETRY
        finally:
            self._audited.add(keeper)
            if not pool.opened:
                pool.changed()
        return None

    def _listen(self) -> None:
        settings, reactor = self._config.settings, self._reactor
        controls = Controls(self._pool, self._reloader)
        # The derived socket as well as a chosen one, so that commands need no flag to find us.
        for path in filter(None, [str(self._runtime / "control"), settings.socket]):
            self._listeners.append(Listener(reactor, path, controls))
        if settings.http:
            from resque_pool.manager.web import QuietSite

            self._listeners.append(Listener(reactor, settings.http, QuietSite(self._pool)))
        for listener in self._listeners:
            if (trouble := listener.claim()) and not self._conduct.kill_others:
                self._pool.warn_once(
                    f"{trouble}. Both pools run jobs, and commands reach that one until it stops."
                    if "another pool" in trouble
                    else f"{trouble}; this pool will listen once it can"
                )

    async def _claim(self) -> None:
        if not self._runtime.exists():
            places.make_runtime(self._manner.source.directory)
        for listener in self._listeners:
            listener.claim()

    def _publish(self) -> None:
        pool = self._pool
        self._title.show([child.ward.pid for child in pool.children.values() if child.alive])
        self._own_log.format = pool.config.settings.log_format
        if self._executor:
            self._executor.update(Will(pool.wards, self._own_log, self._manner.log_files))
        self._has_been_up = self._has_been_up or debut.is_up(pool)
        if pool.roster.shutdown:
            self._systemd.tell("STOPPING")
        elif self._has_been_up:
            self._systemd.tell("RELOADING" if self._reloader.in_progress else "READY")
