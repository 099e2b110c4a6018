"""The pool: it carries out what the policy decides, and tells the roster what came of it."""

from __future__ import annotations

import resource
import signal
import time
from collections.abc import Callable
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IDelayedCall
from twisted.logger import Logger

from resque_pool import log, processes
from resque_pool.config import places
from resque_pool.config.endpoint import Place
from resque_pool.config.poolfile import PoolConfig
from resque_pool.manager import policy
from resque_pool.manager.built_in import BuiltInChild
from resque_pool.manager.children import Child, CommandChild
from resque_pool.manager.keeper import Keeper
from resque_pool.manager.launcher import Launcher, Manner
from resque_pool.manager.lifeline import Lifeline
from resque_pool.manager.preload import Preloaders
from resque_pool.manager.reaper import Reaper
from resque_pool.manager.roster import Force, Release, Roster
from resque_pool.manager.threads import Threads
from resque_pool.manager.wards import Ward
from resque_pool.processes import Census

_SPARE_DESCRIPTORS = 256


class Pool:
    _log = Logger()

    def __init__(self, reactor: Any, manner: Manner, config: PoolConfig, spawn_delay: float):
        self.reactor = reactor
        self.manner = manner
        self.config = config
        self.scheduled = config  # lags behind, so that no job is fired before workers know it
        self.lifeline = Lifeline(places.make_runtime(manner.source.directory))
        manner.locks.append(self.lifeline.descriptor)
        self.roster = Roster(config.groups, config.settings.reload_surge, spawn_delay)
        self.children: dict[int, Child] = {}
        self.unburied: set[Child] = set()  # dead, with a job that may not be recovered yet
        self.launcher = Launcher(reactor, manner)
        self.preloaders = Preloaders(reactor, self.launcher)
        self.reaper = Reaper()
        self.threads = Threads(reactor, 8)
        self.warnings: dict[tuple[str, int], str] = {}
        self.observers: list[Callable[[], None]] = []  # called after every change
        self.finished: Deferred[None] = Deferred()
        self.opened = False
        self._keepers: dict[Place, Keeper] = {}
        self._next: IDelayedCall | None = None
        self._waiters: list[tuple[Callable[[], object], Deferred[None]]] = []
        self.launcher.pin(config.groups, 0)

    def open(self) -> None:
        """Start workers. Until now, the pool has only listened."""
        self.opened = True
        self.changed()

    def keeper(self, place: Place) -> Keeper:
        if place not in self._keepers:
            self._keepers[place] = Keeper(self.reactor, place)
        return self._keepers[place]

    @property
    def keepers(self) -> list[Keeper]:
        """One for each Redis that a group or a worker with queues is using."""
        configs = [group.release.config for group in self.roster.groups.values()]
        configs += {id(c.config): c.config for c in self.children.values()}.values()
        used = (c.settings.place for c in configs if c.queues)
        scheduled = [c.settings.place for c in (self.config, self.scheduled) if c.schedule]
        return list(map(self.keeper, dict.fromkeys([*used, *scheduled])))

    @property
    def wards(self) -> list[Ward]:
        """Every worker that we still answer for."""
        return [child.ward for child in {*self.children.values(), *self.unburied}]

    def until(self, condition: Callable[[], object]) -> Deferred[None]:
        self._waiters.append((condition, Deferred()))
        self.changed()
        return self._waiters[-1][1]

    def warn_once(self, message: str, release: Release | None = None) -> None:
        """Once for each release, if it is about one."""
        key = (message, release.generation if release else 0)
        known = any(message in warning for warning in self.config.warnings)
        if key not in self.warnings and not known:
            group = release and release.config.name
            self.warnings[key] = f"{group}: {message}" if group else message
            self._log.warn("{text}", text=message, group=group)

    # Orders

    def adopt(self, config: PoolConfig) -> None:
        """Replace every worker, by the rules of a new reading of the pool file."""
        self.config = config
        self.roster.reload(config.groups, config.settings.reload_surge, time.monotonic())
        self.launcher.pin(config.groups, self.roster.generation)
        self.launcher.go_home(self.roster.generation)
        self.changed()

    def stop(self, force: Force, *, wait: bool) -> None:
        self.roster.stop(force, wait, time.monotonic())
        self.changed()

    def pause(self, name: str | None, *, paused: bool, hold: bool = False) -> None:
        self.roster.pause(name, paused=paused, hold=hold)
        census = Census()
        for child in self.children.values():
            # A held command is stopped instead.
            if name in (None, child.config.name) and (child.config.built_in or not hold):
                child.set_paused(paused, census)
        self.changed()

    def kill_jobs(self) -> None:
        census = Census()
        for child in self.children.values():
            if child.alive and child.worker.seated and child.config.queues:
                child.ward.send(signal.SIGUSR1, census)

    def reopen_logs(self) -> None:
        log.redirect(self.manner.log_files)
        workers = [c.ward.pid for c in self.children.values() if c.alive and c.config.built_in]
        for pid in [*workers, *self.preloaders.pids] if self.manner.log_files else ():
            processes.send(pid, signal.SIGHUP)

    def forget(self, child: Child) -> None:
        """Free its seat."""
        if self.children.pop(child.worker.id, None):
            self.roster.forget(child.worker)
        self.changed()

    # The loop

    def changed(self) -> None:
        """Ask the policy soon. Many events in one turn of the reactor cost one answer."""
        self._wake_in(0)

    def _wake_in(self, seconds: float) -> None:
        if not (self._next and self._next.active()):
            self._next = self.reactor.callLater(seconds, self._reconcile)
        elif self._next.getTime() > self.reactor.seconds() + seconds:
            self._next.reset(seconds)

    def _reconcile(self) -> None:
        roster, census, exiting = self.roster, Census(), False
        if self.finished.called:
            return
        self._block_commands()
        actions = policy.decide(roster, time.monotonic()) if self.opened or roster.shutdown else []
        for action in actions:
            match action:
                case policy.WakeAt(when):
                    # Often enough that a step of the reactor's wall clock can't delay it much.
                    self._wake_in(max(0, min(when - time.monotonic(), 1)))
                case policy.Exit():
                    exiting = True
                case _:
                    self._perform(action, census)
                    self.changed()

        groups = roster.groups.values()
        releases = [r for g in groups for r in (g.release, g.fallback) if r]
        self.preloaders.keep_only([] if roster.shutdown else releases)
        for observer in self.observers:
            observer()
        for waiter in [each for each in self._waiters if each[0]()]:
            self._waiters.remove(waiter)
            waiter[1].callback(None)
        if exiting:
            self.finished.callback(None)

    def _block_commands(self) -> None:
        """A starting PHP worker deletes dead workers' records, so we have to be there first."""
        exposed = {c.ward.place for c in self.unburied if c.ward.ids and not c.ward.built_in}
        for group in self.roster.groups.values():
            config = group.release.config
            place = config.settings.place
            risky = not config.built_in and bool(config.queues)
            group.blocked = risky and (place in exposed or self.lifeline.may_hold_jobs(place))

    def _perform(self, action: policy.Action, census: Census) -> None:
        roster, now = self.roster, time.monotonic()
        match action:
            case policy.Spawn(name, backoff):
                worker = roster.spawned(name, backoff, now)
                kind = BuiltInChild if worker.release.config.built_in else CommandChild
                self.children[worker.id] = kind(self, worker)
                if kind is BuiltInChild:
                    _allow_descriptors(len(self.children) * 2 + _SPARE_DESCRIPTORS)
                self.children[worker.id].start()
            case policy.Seat(id) if isinstance(child := self.children.get(id), BuiltInChild):
                child.worker.seated = True
                child.seat(roster.group_of(child.worker).paused)
            case policy.Stop(id, force) if child := self.children.get(id):
                roster.forced(child.worker, force, now)
                child.stop(force, census)
            case policy.Abandon(id) if child := self.children.get(id):
                limit = child.config.settings.start_timeout
                child.ended(f"had not loaded the app after {limit:g} s (start_timeout)")
            case policy.Accept(name):
                roster.accept(name)
            case policy.Drop(name):
                del roster.groups[name]


def _allow_descriptors(needed: int) -> None:
    """Each built-in worker costs one. The limit is raised no further, since jobs inherit it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < needed:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(needed, hard) if hard > 0 else needed, hard)
        )
