"""What is wanted, and which workers exist. Events change it; `policy.decide` reads it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from resque_pool.config.group import GroupConfig
from resque_pool.config.values import Count

MAX_BACKOFF = 30
HEALTHY_LIFE = 1  # seconds after it was ready


class Force(IntEnum):
    """How hard a worker has been asked to stop."""

    NONE = 0
    GRACEFUL = 1
    NOW = 2
    KILL = 3


@dataclass(frozen=True)
class Release:
    """One reading of a group. Every reload makes a new generation."""

    config: GroupConfig
    generation: int
    count: Count


class Backoff(NamedTuple):
    until: float
    strikes: int


class Shutdown(NamedTuple):
    force: Force
    wait: bool
    since: float


@dataclass
class Worker:
    id: int
    release: Release
    born: float
    strikes: int  # how many before it, in a row, died young
    seated: bool  # it may run jobs. A seat is free again only when the worker is forgotten.
    ready_at: float | None = None
    worked: bool = False
    worn_out: bool = False
    job_since: float | None = None
    force: Force = Force.NONE
    forced_at: float = 0.0
    died_at: float | None = None

    @property
    def ready(self) -> bool:
        return self.ready_at is not None

    @property
    def staying(self) -> bool:
        return self.force is Force.NONE and self.died_at is None


@dataclass
class Group:
    release: Release
    workers: dict[int, Worker] = field(default_factory=dict)
    demand: int = 0
    trial_since: float | None = None  # until a worker of a reloaded release has come up
    fallback: Release | None = None  # what to go back to if none does
    removed: bool = False  # from the pool file
    paused: bool = False
    held: bool = False  # paused by `pause`, which stops commands; USR2 only keeps new ones back
    blocked: bool = False  # no worker may be started just now
    backoffs: list[Backoff] = field(default_factory=list)
    restarts: int = 0
    last_exit: str | None = None

    @property
    def name(self) -> str:
        return self.release.config.name

    def count(self, release: Release) -> int:
        return max(release.count.low, min(self.demand, release.count.high))

    def is_fresh(self, worker: Worker) -> bool:
        return worker.release.generation == self.release.generation


class Roster:
    def __init__(self, groups: Iterable[GroupConfig], surge: int, spawn_delay: float = 0) -> None:
        self.groups = {each.name: Group(Release(each, 0, each.count)) for each in groups}
        self.surge = surge
        self.spawn_delay = spawn_delay
        self.next_spawn = 0.0
        self.generation = 0
        self.failures: dict[str, str] = {}  # why groups of this generation failed to start
        self.paused = self.held = False  # the whole pool: new groups start that way too
        self.winched = False
        self.shutdown: Shutdown | None = None
        self._ids = itertools.count(1)

    @property
    def workers(self) -> list[Worker]:
        return [worker for group in self.groups.values() for worker in group.workers.values()]

    def group_of(self, worker: Worker) -> Group:
        return self.groups[worker.release.config.name]

    # What operators ask for

    def reload(self, configs: Iterable[GroupConfig], surge: int, now: float) -> None:
        self.generation += 1
        self.surge = surge
        self.failures = {}
        for group in self.groups.values():
            group.removed = True
        for config in configs:
            release = Release(config, self.generation, config.count)
            if config.name not in self.groups:
                paused, held = (flag and bool(config.queues) for flag in (self.paused, self.held))
                self.groups[config.name] = Group(release, paused=paused, held=held)
            group = self.groups[config.name]
            if group.trial_since is None:
                living = [w for w in group.workers.values() if w.died_at is None]
                working = any(w.seated or w.ready for w in living)
                group.fallback = group.release if working else None
                group.trial_since = now
            group.release, group.removed, group.backoffs = release, False, []

    def scale(self, name: str, count: Count) -> None:
        group = self.groups[name]
        group.release = replace(group.release, count=count)
        group.fallback = group.fallback and replace(group.fallback, count=count)

    def pause(self, name: str | None, *, paused: bool, hold: bool = False) -> None:
        if name is None:
            self.paused, self.held = paused, paused and (hold or self.held)
        for group in self.groups.values():
            if group.name == name or (
                name is None and (group.release.config.queues or not paused)
            ):
                group.paused, group.held = paused, paused and (hold or group.held)

    def stop(self, force: Force, wait: bool, now: float) -> None:
        """A second request can hurry the first, but never soften it or move its deadline."""
        first = self.shutdown or Shutdown(force, wait, now)
        self.shutdown = Shutdown(max(force, first.force), wait and first.wait, first.since)

    # What the manager has done, and seen

    def spawned(self, name: str, backoff: Backoff | None, now: float) -> Worker:
        group = self.groups[name]
        if backoff in group.backoffs:
            group.backoffs.remove(backoff)
        self.next_spawn = now + self.spawn_delay
        strikes = backoff.strikes if backoff else 0
        seated = not group.release.config.built_in  # a command works as soon as it can
        worker = Worker(next(self._ids), group.release, now, strikes, seated)
        group.workers[worker.id] = worker
        return worker

    def forced(self, worker: Worker, force: Force, now: float) -> None:
        worker.force, worker.forced_at = force, now

    def accept(self, name: str) -> None:
        group = self.groups[name]
        group.trial_since = group.fallback = None

    def died(self, worker: Worker, how: str, now: float) -> float | None:
        """Return how long its replacement will wait, or None if it was meant to go."""
        group = self.group_of(worker)
        expected = worker.force is not Force.NONE or self.shutdown
        worker.died_at = now
        if expected:
            return None
        group.restarts += 1
        group.last_exit = how
        if not group.is_fresh(worker):
            return 0
        if not (worker.ready or worker.worked) and self._failed_to_start(group, how):
            return None
        lived = now - worker.ready_at if worker.ready_at is not None else -1
        strikes = 0 if worker.worked or lived >= HEALTHY_LIFE else worker.strikes + 1
        delay: float = min(2 ** min(strikes - 2, 10), MAX_BACKOFF) if strikes > 1 else 0
        group.backoffs.append(Backoff(now + delay, strikes))
        return delay

    def forget(self, worker: Worker) -> None:
        """Nothing of it runs any more, and its job has been recovered."""
        del self.group_of(worker).workers[worker.id]

    def set_jobs(self, since: Mapping[int, float]) -> None:
        for worker in self.workers:
            worker.job_since = since.get(worker.id)

    def _failed_to_start(self, group: Group, how: str) -> bool:
        """Note the failure. Return whether the group went back to its last release."""
        if group.release.generation == self.generation:
            self.failures.setdefault(group.name, how)
        if group.trial_since is None:
            return False
        for other in self.groups.values():
            if any(worker.staying for worker in other.workers.values()):
                other.removed = False  # this group may have been meant to replace it
        fallback = group.fallback
        self.accept(group.name)
        if fallback:
            group.release, group.backoffs = fallback, []
        return fallback is not None
