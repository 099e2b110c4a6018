"""The manager's policy, with no processes."""

from dataclasses import replace

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from twisted.trial.unittest import SynchronousTestCase

from resque_pool.config import layers
from resque_pool.config.group import GroupConfig
from resque_pool.config.settings import Settings
from resque_pool.config.values import Count
from resque_pool.manager import policy
from resque_pool.manager.policy import Abandon, Accept, Drop, Exit, Seat, Spawn, Stop, WakeAt
from resque_pool.manager.roster import Force, Roster

DEFAULTS = Settings(**layers.resolve(layers.defaults({})))


def group(name, count, command=False, **more):
    chosen = replace(DEFAULTS, command=("work",) if command else None, **more)
    return GroupConfig(name, (name,), Count(count, count), chosen)


class World:
    """Carries actions out on the roster alone."""

    def __init__(self, groups, surge=4, spawn_delay=0):
        self.roster = Roster(groups, surge, spawn_delay)
        self.now = 0.0
        self.exited = False
        self.wake = None

    def act(self):
        done = []
        for _ in range(100):
            self.wake = None
            actions = policy.decide(self.roster, self.now)
            for action in actions:
                self.perform(action)
            steps = [a for a in actions if not isinstance(a, WakeAt | Exit)]
            if not steps:
                return done
            done += steps
        raise AssertionError("the policy never comes to rest")

    def perform(self, action):
        roster = self.roster
        workers = {worker.id: worker for worker in roster.workers}
        match action:
            case Spawn(name, backoff):
                assert not roster.shutdown and not roster.winched
                roster.spawned(name, backoff, self.now)
                self.check_seats(name, roster.groups[name].release.config.built_in)
            case Seat(number):
                assert workers[number].ready and workers[number].staying
                workers[number].seated = True
                self.check_seats(workers[number].release.config.name, False)
            case Stop(number, force):
                assert force > workers[number].force and workers[number].died_at is None
                # Only a stop of the whole pool may cut a job off.
                assert force is Force.GRACEFUL or roster.shutdown or not workers[number].seated
                roster.forced(workers[number], force, self.now)
            case Abandon(number):
                roster.died(workers[number], "hung", self.now)
            case Accept(name):
                roster.accept(name)
            case Drop(name):
                assert not roster.groups.pop(name).workers
            case WakeAt(time):
                assert time > self.now
                self.wake = time
            case Exit():
                self.exited = True

    def check_seats(self, name, exempt):
        each = self.roster.groups[name]
        limit = max(each.count(release) for release in (each.release, each.fallback) if release)
        assert exempt or sum(worker.seated for worker in each.workers.values()) <= limit

    def end(self, worker):
        if worker.died_at is None:
            self.roster.died(worker, "died", self.now)
        self.roster.forget(worker)

    def settle(self, stuck=()):
        """Let every worker do as it is told, except some that are in endless jobs."""
        for _ in range(200):
            self.act()
            behind = [w for w in self.roster.workers if not (w.staying and w.ready)]
            behind = [w for w in behind if w.id not in stuck]
            for worker in behind:
                if worker.staying:
                    worker.ready_at = self.now
                else:
                    self.end(worker)
            if not behind:
                if self.wake is None:
                    return
                self.now = self.wake
        raise AssertionError("the pool never settles")

    def working(self, generation):
        workers = self.roster.workers
        return sum(w.seated and w.staying and w.release.generation == generation for w in workers)

    def reload(self, groups):
        self.roster.reload(groups, self.roster.surge, self.now)
        return self.act()


def running(*groups, **more):
    world = World(groups, **more)
    world.settle()
    world.now += 100
    return world


class ExampleTests(SynchronousTestCase):
    def test_backoff(self):
        world, delays = running(group("a", 1)), []
        for _ in range(9):
            [worker] = world.roster.workers
            delays.append(world.roster.died(worker, "died", world.now))
            world.roster.forget(worker)
            self.assertEqual(len(world.act()), 0 if delays[-1] else 1)
            world.now += delays[-1]
            world.act()
        self.assertEqual(delays, [0, 0, 1, 2, 4, 8, 16, 30, 30])

    def test_spawn_delay(self):
        world = World([group("a", 3)], spawn_delay=0.5)
        self.assertEqual((world.act(), world.wake), ([Spawn("a")], 0.5))

    def test_an_old_worker_stays_until_its_replacement_is_ready(self):
        world = running(group("a", 1))
        self.assertEqual(world.reload([group("a", 1)]), [Spawn("a")])
        old, new = world.roster.workers
        new.ready_at = world.now
        self.assertEqual(world.act(), [Accept("a"), Stop(old.id, Force.GRACEFUL)])
        world.end(old)
        self.assertEqual(world.act(), [Seat(new.id)])

    def test_a_long_job_holds_up_no_other_replacement(self):
        for command in (False, True):
            for surge in (0, 1, 4):
                groups = [group("a", 1, command), group("b", 3, command)]
                for stuck in range(1, 5):
                    world = running(*groups, surge=surge)
                    world.reload(groups)
                    world.settle(stuck=[stuck])
                    self.assertEqual((world.working(0), world.working(1)), (0, 3))

    def test_a_failed_release_leaves_the_old_workers(self):
        for command, left in ((False, 3), (True, 2)):
            world = running(group("a", 3, command), group("gone", 1))
            world.reload([group("a", 1, command)])
            while not world.roster.failures:
                for worker in world.roster.workers:
                    if not (worker.staying and worker.ready):
                        world.end(worker)
                if not world.roster.failures:
                    world.act()
            self.assertEqual(world.working(0), left + 1)
            world.settle()
            self.assertEqual((world.working(0), world.working(1)), (4, 0))

    def test_a_hung_release_is_given_up(self):
        world = running(group("a", 1))
        world.reload([group("a", 1)])
        world.now = world.wake
        self.assertEqual(world.act(), [Abandon(2)])
        self.assertEqual((world.roster.failures, world.working(0)), ({"a": "hung"}, 1))

    def test_idle_workers_retire_first(self):
        world = running(group("a", 3))
        world.roster.set_jobs({1: 5.0, 3: 5.0})
        world.roster.scale("a", Count(2, 2))
        self.assertEqual(world.act(), [Stop(2, Force.GRACEFUL)])

    def test_a_second_stop_does_not_move_the_deadline(self):
        world = running(group("a", 1, stop_timeout=5))
        steps = []
        for _ in range(3):
            world.roster.stop(Force.GRACEFUL, True, world.now)
            steps += [(world.now - 100, action.force) for action in world.act()]
            world.now = world.wake or world.now
        self.assertEqual(steps, [(0, Force.GRACEFUL), (5, Force.NOW), (15, Force.KILL)])


NAMES = st.sampled_from("abc")
FILES = st.dictionaries(NAMES, st.tuples(st.integers(0, 4), st.booleans()), min_size=1).map(
    lambda groups: [group(name, *rest, stop_timeout=20) for name, rest in groups.items()]
)
PICKS = st.integers(0, 50)


class PoolMachine(RuleBasedStateMachine):
    """Anything may happen in any order. World.perform checks each action as it comes."""

    @initialize(groups=FILES, surge=st.integers(0, 3), up=st.booleans())
    def start(self, groups, surge, up):
        self.world = World(groups, surge)
        self.roster = self.world.roster
        self.world.settle() if up else self.world.act()

    def pick(self, number, condition):
        matching = [worker for worker in self.roster.workers if condition(worker)]
        return matching and [matching[number % len(matching)]]

    @rule(number=PICKS)
    def become_ready(self, number):
        for worker in self.pick(number, lambda w: not w.ready and w.died_at is None):
            worker.ready_at = self.world.now

    @rule(number=PICKS, asked=st.booleans())
    def die(self, number, asked):
        for worker in self.pick(number, lambda w: w.died_at is None and asked != w.staying):
            self.roster.died(worker, "died", self.world.now)

    @rule(number=PICKS)
    def be_cleared(self, number):
        for worker in self.pick(number, lambda w: w.died_at is not None):
            self.roster.forget(worker)

    @rule(number=PICKS)
    def wear_out(self, number):
        for worker in self.pick(number, lambda w: w.ready and w.seated):
            worker.worn_out = True

    @rule(seconds=st.sampled_from([0.1, 1, 7, 61]))
    def time_passes(self, seconds):
        self.world.now += seconds

    @rule(groups=FILES)
    def hup(self, groups):
        if not self.roster.shutdown:
            self.roster.winched = False
            self.roster.reload(groups, self.roster.surge, self.world.now)

    @rule(name=NAMES, low=st.integers(0, 3), more=st.integers(0, 3), demand=st.integers(0, 9))
    def scale(self, name, low, more, demand):
        if name in self.roster.groups:
            self.roster.scale(name, Count(low, low + more))
            self.roster.groups[name].demand = demand

    @rule(name=st.none() | NAMES, paused=st.booleans(), hold=st.booleans())
    def pause(self, name, paused, hold):
        self.roster.pause(name, paused=paused, hold=hold)

    @rule(what=st.integers(0, 11))
    def rarely_stop(self, what):
        if what == 11:
            self.roster.winched = True
        elif what > 8:
            self.roster.stop(Force(what - 8), True, self.world.now)

    @invariant()
    def extra_processes_are_bounded(self):
        before = {worker.id for worker in self.roster.workers}
        self.world.act()
        beyond = 0
        for each in self.roster.groups.values():
            living = [worker for worker in each.workers.values() if worker.died_at is None]
            limit = max(1, *(each.count(r) for r in (each.release, each.fallback) if r))
            new = sum(worker.id not in before for worker in living)
            beyond += max(0, min(new, len(living) - limit))
        assert beyond <= self.roster.surge

    @invariant()
    def it_waits_for_the_last_worker(self):
        assert not self.world.exited or all(w.died_at is not None for w in self.roster.workers)

    def teardown(self):
        """Once things stop going wrong, the pool ends up as it was asked to be."""
        if not hasattr(self, "world"):
            return
        self.world.settle()
        assert self.world.exited == bool(self.roster.shutdown)
        for each in self.roster.groups.values():
            workers = each.workers.values()
            assert len(workers) == policy.wanted(self.roster, each)
            assert all(worker.seated and each.is_fresh(worker) for worker in workers)
        assert self.roster.shutdown or policy.settled(self.roster, self.world.now)


class MachineTests(SynchronousTestCase):
    def test_any_history(self):
        seeded = settings(
            derandomize=True,
            database=None,
            deadline=None,
            max_examples=400,
            stateful_step_count=40,
            suppress_health_check=list(HealthCheck),
        )
        run_state_machine_as_test(PoolMachine, settings=seeded)
