"""
The policy: a roster and the time go in, and what to do about them comes out.

A group has as many seats as its count, and only a seated worker runs jobs. A built-in
replacement loads the app without a seat, and gets one when an old worker has left. A command
can't wait like that, so its predecessor goes first.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from resque_pool.manager.roster import Backoff, Force, Group, Roster, Shutdown, Worker

# A worker that hasn't left after this long is in a long job, so another is asked instead.
PATIENCE = 1.0
COMMAND_PATIENCE = 6.0  # idle Ruby and PHP workers notice a signal only every 5 s
KILL_AFTER = 10.0  # when told to stop now
RECOVERY_WAIT = 2.0  # how long an exiting manager waits for Redis to take a dead worker's job
SPAWNS_AT_ONCE = 50  # so that signals get a turn while hundreds start


@dataclass(frozen=True)
class Spawn:
    group: str
    backoff: Backoff | None = None


@dataclass(frozen=True)
class Seat:
    worker: int


@dataclass(frozen=True)
class Stop:
    worker: int
    force: Force


@dataclass(frozen=True)
class Abandon:
    """The worker has hung while starting."""

    worker: int


@dataclass(frozen=True)
class Accept:
    """The group's new release has shown that it runs."""

    group: str


@dataclass(frozen=True)
class Drop:
    group: str


@dataclass(frozen=True)
class WakeAt:
    time: float


@dataclass(frozen=True)
class Exit:
    pass


Action = Spawn | Seat | Stop | Abandon | Accept | Drop | WakeAt | Exit


def decide(roster: Roster, now: float) -> list[Action]:
    """Once these have been carried out, ask again: one step often allows the next."""
    if roster.shutdown:
        actions = list(_shut_down(roster, roster.shutdown, now))
    else:
        actions = list(_run(roster, now))
    wakes = [action.time for action in actions if isinstance(action, WakeAt)]
    others = [action for action in actions if not isinstance(action, WakeAt)]
    return [*others, WakeAt(min(wakes))] if wakes else [*others]


def wanted(roster: Roster, group: Group) -> int:
    """How many workers the group should have now."""
    replaced = group.removed and all(g.trial_since is None for g in roster.groups.values())
    if roster.shutdown or roster.winched or replaced:
        return 0
    count = group.count(group.release)
    if group.release.config.built_in or not group.paused:
        return count
    running = sum(w.staying and group.is_fresh(w) for w in group.workers.values())
    return 0 if group.held else min(count, running)


def settled(roster: Roster, now: float) -> bool:
    """Has a start or a reload gone as far as it can without waiting for long jobs?"""
    for group in roster.groups.values():
        if group.name in roster.failures:
            continue
        view = _View(roster, group, now)
        starting = any(w.release.config.built_in and not w.ready for w in view.fresh)
        missing = view.vacancies > len(view.waiting) and len(view.fresh) < view.goal
        if view.on_trial or view.old or view.just_asked or starting or missing:
            return False
    return True


def _shut_down(roster: Roster, shutdown: Shutdown, now: float) -> Iterator[Action]:
    waiting = False
    for worker in roster.workers:
        if worker.died_at is not None:
            if now < worker.died_at + RECOVERY_WAIT:
                waiting = True
                yield WakeAt(worker.died_at + RECOVERY_WAIT)
            continue
        waiting = True
        force = shutdown.force if worker.seated else Force.KILL
        timeout = worker.release.config.settings.stop_timeout
        if worker.force is Force.NOW:
            deadline, harder = worker.forced_at + KILL_AFTER, Force.KILL
        elif timeout is not None:
            deadline, harder = shutdown.since + timeout, Force.NOW
        else:
            deadline, harder = now, force
        if now >= deadline:
            force = max(force, harder)
        else:
            yield WakeAt(deadline)
        if force > worker.force:
            yield Stop(worker.id, force)
    if not (waiting and shutdown.wait):
        yield Exit()


def _run(roster: Roster, now: float) -> Iterator[Action]:
    views = [_View(roster, group, now) for group in roster.groups.values()]
    room = roster.surge - sum(view.extra for view in views)
    spawns: list[Spawn] = []
    starved = False
    for view in views:
        yield from view.tend()
        if view.group.blocked:
            continue
        due = [backoff for backoff in view.group.backoffs if backoff.until <= now]
        yield from (WakeAt(b.until) for b in view.group.backoffs if b.until > now)
        missing = view.goal - len(view.fresh) - (len(view.group.backoffs) - len(due))
        free = max(0, min(missing, view.vacancies - view.unseated))
        extra = 0 if view.in_place else max(0, min(missing - free, view.relief - view.spare))
        granted = max(0, min(extra, room))
        room -= granted
        starved = starved or granted < extra
        spawns += [
            Spawn(view.group.name, due.pop() if due else None) for _ in range(free + granted)
        ]

    if spawns and now < roster.next_spawn:
        yield WakeAt(roster.next_spawn)
    else:
        yield from spawns[: 1 if roster.spawn_delay else SPAWNS_AT_ONCE]
    if starved:
        # A replacement that only waits for a long job makes room for one that can start work.
        for view in views:
            if not view.old and not view.just_asked:
                yield from map(_dismiss, view.waiting[view.vacancies :])


def _dismiss(worker: Worker) -> Stop:
    """Without a seat it has no job, and it may be deep in an import."""
    return Stop(worker.id, Force.GRACEFUL if worker.seated else Force.KILL)


def _dispensable(worker: Worker) -> tuple[bool, bool, bool, float, int]:
    """Sorts first those whose leaving costs least: unseated, unready, idle, newest job."""
    since = worker.job_since
    return worker.seated, worker.ready, since is not None, -(since or 0), -worker.id


class _View:
    """One group's workers, sorted by what they are to the policy."""

    def __init__(self, roster: Roster, group: Group, now: float) -> None:
        self.group, self.now = group, now
        config = group.release.config
        self.in_place = not config.built_in or roster.surge == 0
        self.on_trial = group.trial_since is not None
        self.limit = self.goal = wanted(roster, group)

        workers = sorted(group.workers.values(), key=_dispensable)
        staying = [w for w in workers if w.staying]
        self.unwanted = [w for w in staying if w.worn_out or not (w.seated or group.is_fresh(w))]
        kept = [w for w in staying if not w.worn_out]
        self.old = [w for w in kept if w.seated and not group.is_fresh(w)]
        if self.on_trial and not roster.winched:
            # Nothing is taken from the old release until the new one has been seen to run.
            if group.fallback and (self.limit or config.built_in):
                self.limit = max(self.limit, group.count(group.fallback))
            if config.built_in and group.release.count.high:
                self.goal = max(self.goal, 1)
                self.limit = max(self.limit, 1)
            if self.old:
                self.goal = min(self.goal, 1)
        fresh = [w for w in kept if group.is_fresh(w)]
        surplus = max(0, len(fresh) - self.goal)
        self.unwanted += fresh[:surplus]
        self.fresh = fresh[surplus:]

        self.waiting = [w for w in reversed(self.fresh) if not w.seated]  # ready ones first
        self.leaving = [w for w in workers if w.seated and not w.staying]
        self.free_seats = max(0, self.limit - sum(w.seated for w in workers))
        dead = sum(w.died_at is not None for w in self.leaving)
        taken = sum(w.seated for w in workers) - (dead if config.built_in else 0)
        self.vacancies = max(0, self.limit - taken)
        self.unseated = sum(not w.seated and w.died_at is None for w in workers)
        self.extra = max(0, self.unseated - self.vacancies)
        self.spare = max(0, len(self.waiting) - self.vacancies)
        self.relief = len(self.old) or int(self.on_trial)  # a trial need not wait for a long job
        self.just_asked = [w for w in self.leaving if now < self._given_up_on(w)]

    def tend(self) -> Iterator[Action]:
        """Everything but spawning, which groups have to share out."""
        group = self.group
        yield from map(_dismiss, self.unwanted)
        yield from (WakeAt(self._given_up_on(worker)) for worker in self.just_asked)
        if group.removed and not group.workers and not self.goal:
            yield Drop(group.name)
            return
        yield from self._abandon_the_hung()
        if not self.on_trial:
            yield from self._replace()
        elif not self.goal or any(worker.ready for worker in self.fresh):
            yield Accept(group.name)
        elif self.in_place and not self.fresh and not self.vacancies:
            yield from self._make_way_for_a_trial()

    def _replace(self) -> Iterator[Action]:
        ready = [worker for worker in self.waiting if worker.ready]
        yield from (Seat(worker.id) for worker in ready[: self.free_seats])
        excess = len(self.old) + len(self.fresh) - len(self.waiting) - self.limit
        relieved = len(ready) - self.free_seats - len(self.just_asked)
        count = len(self.old) if self.in_place else max(0, excess, relieved)
        yield from map(_dismiss, self.old[:count])

    def _make_way_for_a_trial(self) -> Iterator[Action]:
        """Stop one old worker; and one more, if that one is slow and the next is idle."""
        asked = [w for w in self.leaving if w.forced_at >= (self.group.trial_since or 0)]
        if self.old and not self.just_asked and len(asked) < 2:
            if not asked or self.old[0].job_since is None:
                yield _dismiss(self.old[0])

    def _abandon_the_hung(self) -> Iterator[Action]:
        """Only during a reload. Otherwise a slow start is better than none."""
        config = self.group.release.config
        if config.built_in and (self.on_trial or self.old):
            for worker in self.waiting:
                deadline = worker.born + config.settings.start_timeout
                if not worker.ready:
                    yield Abandon(worker.id) if self.now >= deadline else WakeAt(deadline)

    def _given_up_on(self, worker: Worker) -> float:
        patience = PATIENCE if worker.release.config.built_in else COMMAND_PATIENCE
        return (worker.forced_at if worker.died_at is None else worker.died_at) + patience
