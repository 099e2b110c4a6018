"""Everything that changes the pool's state, and `apply`, which is the only way in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from resque_pool.config.endpoint import RedisTarget
from resque_pool.config.group import LoadedApp
from resque_pool.config.poolfile import PoolConfig
from resque_pool.config.values import Count
from resque_pool.policy.state import (
    Backoff,
    Force,
    Group,
    Phase,
    PoolState,
    Release,
    Shutdown,
    Worker,
)

MAX_BACKOFF = 30
HEALTHY_LIFE = 1  # seconds after it was ready
COOLDOWN = 15  # seconds that demand must stay lower before a count follows it down


class Open(NamedTuple):
    """Workers may be started."""


class Reload(NamedTuple):
    config: PoolConfig
    undo_winch: bool = True


class Reloaded(NamedTuple):
    """The reload has gone as far as it can."""


class Winch(NamedTuple):
    """Stop every worker until the next reload."""


class Scale(NamedTuple):
    group: str
    to: Count


class Pause(NamedTuple):
    group: str | None
    paused: bool
    hold: bool = False


class ShutDown(NamedTuple):
    force: Force
    wait: bool


class Surveyed(NamedTuple):
    job_since: Mapping[int, float]  # by worker
    queued: Mapping[str, int]  # by group


class Unrecovered(NamedTuple):
    targets: frozenset[RedisTarget]


class Loaded(NamedTuple):
    """The app of these releases has been loaded."""

    releases: Sequence[Release]
    app: LoadedApp


class Ready(NamedTuple):
    worker: int
    has_jobs: bool = True
    grace: float = 0


class Registered(NamedTuple):
    worker: int


class Worked(NamedTuple):
    """It has started a job, so its death is no fault of its release."""

    worker: int


class OverMemory(NamedTuple):
    worker: int


class Died(NamedTuple):
    worker: int
    how: str


class Recovered(NamedTuple):
    """Nothing of it runs any more, and its job has been dealt with."""

    worker: int


# The policy's own actions come back as events when they are carried out.


class Spawn(NamedTuple):
    group: str
    backoff: Backoff | None = None


class Activate(NamedTuple):
    worker: int


class Stop(NamedTuple):
    worker: int
    force: Force


class Accept(NamedTuple):
    """The group's new release has shown that it runs."""

    group: str


class Drop(NamedTuple):
    group: str


Request = Open | Reload | Reloaded | Winch | Scale | Pause | ShutDown
Findings = Surveyed | Unrecovered | Loaded
News = Ready | Registered | Worked | OverMemory | Died | Recovered
Event = Request | Findings | News | Spawn | Activate | Stop | Accept | Drop


def apply(state: PoolState, event: Event, now: float) -> None:
    worker = state.workers.get(getattr(event, "worker", 0))  # news may come after its end
    match event:
        case Open():
            state.opened = True
        case Reload(config, undo_winch):
            state.winched &= not undo_winch
            _reload(state, config, now)
        case Reloaded():
            kept = (group for group in state.groups.values() if not group.removed)
            if all(group.release.generation == state.generation for group in kept):
                state.scheduled = state.config
        case Winch():
            state.winched = True
        case Scale(name, count):
            for release in filter(None, (state.groups[name].release, state.groups[name].fallback)):
                release.count = count
        case Pause():
            _pause(state, event)
        case ShutDown(force, wait):
            # A second request can hurry the first, but never soften it or move its deadline.
            first = state.shutdown or Shutdown(force, wait, now)
            state.shutdown = Shutdown(max(force, first.force), wait and first.wait, first.since)
        case Surveyed():
            _surveyed(state, event, now)
        case Unrecovered(targets):
            state.unrecovered = targets
        case Loaded():
            _loaded(state, event)
        case Spawn(name, backoff):
            _spawn(state, state.groups[name], backoff, now)
        case Accept(name):
            state.groups[name].canary_since = state.groups[name].fallback = None
        case Drop(name):
            del state.groups[name]
        case Ready(_, has_jobs, grace) if worker:
            # A command was at work from its birth.
            since = worker.born if worker.active else now
            worker.phase = Phase.ACTIVE if worker.active else Phase.STANDBY
            worker.healthy_at = min(worker.healthy_at, since + HEALTHY_LIFE)
            worker.has_jobs, worker.grace = has_jobs, grace
        case Activate() if worker:
            worker.phase = Phase.ACTIVE
        case Registered() if worker:
            worker.registered = state.group_of(worker).registers = True
        case Worked() if worker:
            worker.healthy_at = now
        case OverMemory() if worker:
            worker.over_memory = True
        case Stop(_, force) if worker:
            worker.force, worker.forced_at = force, now
        case Died(_, how) if worker:
            _died(state, worker, how, now)
        case Recovered() if worker:
            del state.workers[worker.id], state.group_of(worker).workers[worker.id]


def _reload(state: PoolState, config: PoolConfig, now: float) -> None:
    state.config, state.failures = config, {}
    state.generation += 1
    for group in state.groups.values():
        group.removed = True
    for each in config.groups:
        release = Release(each, state.generation, each.count)
        paused, held = (flag and bool(each.queues) for flag in (state.paused, state.held))
        group = state.groups.setdefault(each.name, Group(release, paused=paused, held=held))
        if group.canary_since is None:
            living = [w for w in group.workers.values() if w.died_at is None]
            working = any(w.phase is not Phase.STARTING for w in living)
            group.fallback = group.release if working else None
            group.canary_since = now
        group.release, group.removed, group.backoffs = release, False, []


def _pause(state: PoolState, event: Pause) -> None:
    name, paused, hold = event
    if name is None:
        state.paused, state.held = paused, paused and (hold or state.held)
    for group in state.groups.values():
        if group.name == name or (name is None and (group.release.config.queues or not paused)):
            group.paused, group.held = paused, paused and (hold or group.held)


def _surveyed(state: PoolState, event: Surveyed, now: float) -> None:
    for worker in state.workers.values():
        worker.job_since = event.job_since.get(worker.id)
    for name in event.queued.keys() & state.groups.keys():
        group = state.groups[name]
        running = len(group.workers.keys() & event.job_since.keys())
        group.recent_demand.append((now, running + (0 if group.paused else event.queued[name])))
        while group.recent_demand[0][0] < now - COOLDOWN:
            group.recent_demand.popleft()
        group.demand = max(demand for _, demand in group.recent_demand)


def _loaded(state: PoolState, event: Loaded) -> None:
    new = {}
    for release in event.releases:
        old = release.config
        new[id(old)] = release.config = replace(old, loaded=event.app)
    state.config, state.scheduled = (
        replace(config, groups=tuple(new.get(id(group), group) for group in config.groups))
        for config in (state.config, state.scheduled)
    )


def _spawn(state: PoolState, group: Group, backoff: Backoff | None, now: float) -> None:
    if backoff in group.backoffs:
        group.backoffs.remove(backoff)
    state.next_spawn = now + state.spawn_delay
    state.last_id += 1
    phase = Phase.STARTING if group.release.config.runtime.reports_ready else Phase.UNPROVEN
    worker = Worker(state.last_id, group.release, now, phase, backoff[1] if backoff else 0)
    state.workers[worker.id] = group.workers[worker.id] = worker


def _died(state: PoolState, worker: Worker, how: str, now: float) -> None:
    group = state.group_of(worker)
    worker.died_at = now
    if worker.force is not Force.NONE or state.shutdown:
        return
    group.restarts += 1
    group.last_exit = how
    healthy = now >= worker.healthy_at
    proven = healthy or (worker.ready and group.canary_since is None)
    if group.is_fresh(worker) and not proven:
        _failed_to_start(state, group, how)
    if group.is_fresh(worker):
        crashes = 0 if healthy else worker.crash_count + 1
        delay = min(2 ** min(crashes - 2, 10), MAX_BACKOFF) if crashes > 1 else 0
        group.backoffs.append(Backoff(now + delay, crashes))


def _failed_to_start(state: PoolState, group: Group, how: str) -> None:
    if group.release.generation == state.generation:
        state.failures.setdefault(group.name, how)
    if group.canary_since is None:
        return
    for other in state.groups.values():
        if any(worker.staying for worker in other.workers.values()):
            other.removed = False  # this group may have been meant to replace it
    if group.fallback:
        group.release, group.backoffs = group.fallback, []
    group.canary_since = group.fallback = None
