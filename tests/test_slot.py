"""The life of a job, with no processes: a model child and Redis act in any order."""

import math
import random

from twisted.trial.unittest import SynchronousTestCase

from resque_pool.config.jobs import JobRule
from resque_pool.store.outcome import CANCELLED, DIRTY_EXIT, JOB_TIMEOUT, SUCCESS, Failure, Result
from resque_pool.store.record import Job
from resque_pool.worker import slot as m
from resque_pool.worker.slot import Action, Phase, Rules

JOB = Job("q", b'{"class":"A","args":[]}')
RAISED = Failure("Error", "the job raised")
KILLED = Failure(DIRTY_EXIT, "killed", interrupted=True)
STOP, USR1 = m.Cut(KILLED, hurry=True), m.Cut(Failure(DIRTY_EXIT, "USR1"))
ENDS = (Action.SETTLE, Action.GIVE_BACK, Action.REQUEUE, Action.ABANDON)

PYTHON = Rules(timeout=5, interrupts=True)
SHARED = PYTHON._replace(shared=True)
PHP = Rules(timeout=5, hooks=True, exit_succeeds=True)
RUBY = Rules(timeout=5, interrupts=True, hooks=True, cut_grace=(1, 4), unknown_grace=60)


class World:
    """One job. What the child says arrives in order, at any time before the news of its end."""

    def __init__(self, rules, rng, job=JOB):
        self.rules, self.rng, self.job = rules, rng, job
        self.slot, self.now, self.history = m.EMPTY, 0.0, []
        self.child = None  # None, "asked", "idle", "handed", "running", "asking", "hooks", "over"
        self.said = []  # on their way
        self.for_hooks = self.killing = self.claiming = self.worker_gone = self.signalled = False
        self.started = self.finished = self.leftovers = False
        self.cancelled = False
        self.hooks = self.hands = self.claims = 0
        self.ends = []

    def feed(self, event):
        self.slot, action = m.step(self.slot, event, self.now, self.rules)
        self.history.append((event, self.slot.phase, action))
        if action:
            self.perform(action)
        # Only Redis is waited for without a deadline, and then not in an immediate stop.
        for_redis = self.slot.phase is Phase.CLAIMING and not self.slot.hurried
        if self.slot.phase not in (Phase.IDLE, Phase.SETTLING) and not for_redis:
            assert self.slot.deadline < math.inf

    def perform(self, action):
        match action:
            case Action.FORK | Action.FORK_FOR_HOOKS:
                assert self.child is None and not self.leftovers
                self.child, self.for_hooks = "asked", action is Action.FORK_FOR_HOOKS
            case Action.HAND if self.for_hooks:
                self.run_hooks()
            case Action.HAND:
                self.hands += 1
                self.child = "handed"
            case Action.RUN_HOOKS if self.child == "asking":
                self.run_hooks()
            case Action.SKIP_HOOKS if self.child == "asking":
                self.child = "idle"
                self.said.append(m.Done())
            case Action.TIME_OUT | Action.CUT_OFF | Action.CANCEL:
                self.signalled = True
            case Action.KILL | Action.RETIRE:
                self.killing = True
            case Action.CLAIM:
                self.claiming = True
        if action in ENDS:
            self.ends.append(action)
            self.check_end(action)

    def run_hooks(self):
        assert self.claims
        self.hooks, self.child = self.hooks + 1, "hooks"

    def check_end(self, action):
        assert self.child not in ("handed", "running", "asking", "hooks")
        assert not self.leftovers
        if action is Action.SETTLE and self.finished:
            assert not self.slot.result.failure
        elif action is Action.SETTLE:
            hung_hook = not self.hands and self.slot.result.failure.exception in (
                JOB_TIMEOUT,
                CANCELLED.exception,
            )
            assert (self.started and self.slot.result.failure) or hung_hook
            result = self.slot.result
            assert self.cancelled or result.failure is not CANCELLED
            assert not (self.hooks and (result.retry or result.failure is CANCELLED))
            assert result.told or not self.hooks
            assert not (result.retry and result.failure.interrupted)
        elif action is Action.GIVE_BACK:
            assert not self.started
        elif action is Action.REQUEUE:
            assert not self.hands and self.worker_gone
        else:
            assert self.worker_gone and not self.finished and not self.hooks

    def moves(self):
        child, rules = self.child, self.rules
        if self.said:
            yield from [lambda: self.feed(self.said.pop(0))] * 3
        if child == "asked" and not self.killing and not self.worker_gone:
            yield from [self.connect] * 3
            yield self.fail_to_fork
        if child == "handed":
            yield from [self.start] * 3
        if child == "running":
            yield from (self.succeed, self.fail, lambda: self.said.append(m.Stuck(("here",))))
        if child == "hooks":
            yield self.finish_hooks
        if child not in (None, "over"):
            yield self.die
        if child == "over" and not self.worker_gone:
            yield from [self.report_exit] * 2
        if self.killing:
            yield from [self.finish_kill] * 2
        if self.claiming:
            yield from [self.answer_claim] * 2
        if self.slot.deadline < math.inf:
            yield self.tick
        if self.rng.random() < 0.3:
            yield lambda: self.feed(self.rng.choice([STOP, USR1]))
        if self.rng.random() < 0.2:
            yield self.cancel
        if rules.hooks and not self.worker_gone and self.rng.random() < 0.3:
            yield self.lose_worker

    def cancel(self):
        self.cancelled = True
        self.feed(m.Cancel())

    def connect(self):
        self.child = "idle"
        self.feed(m.Forked())

    def fail_to_fork(self):
        self.child = None
        self.feed(m.Withdrawn())

    def start(self):
        self.child, self.started = "running", True
        if self.rules.shared:
            self.said.append(m.Started())

    def succeed(self):
        self.child, self.finished = "idle", True
        self.said.append(m.Done())

    def fail(self):
        self.leftovers = self.signalled and not self.rules.shared
        asks = self.rules.hooks or (not self.signalled and self.rng.random() < 0.5)
        self.child = "asking" if asks else "idle"
        self.said.append(m.Failing(RAISED, ["Error"], self.rng.random() < 0.3, asks=asks))
        self.said += [] if asks else [m.Done()]

    def finish_hooks(self):
        self.child = "idle"
        self.said.append(m.Done(Result(entry=b"{}")))

    def die(self):
        self.unread = self.child == "handed" and not self.rules.shared
        self.leftovers |= self.child == "running"
        self.child = "over"

    def hear_the_rest(self):
        while self.said:
            self.feed(self.said.pop(0))

    def report_exit(self):
        self.hear_the_rest()
        self.child = "over" if self.killing else None
        self.feed(m.Exited(KILLED, clean=False, unread=self.unread))

    def finish_kill(self):
        if self.child != "over":
            self.die()
        self.leftovers = False
        self.hear_the_rest()
        self.child, self.killing = None, False
        self.feed(m.Killed(self.unread))

    def answer_claim(self):
        self.claiming, self.claims = False, self.claims + 1
        self.feed(m.Claimed())

    def tick(self):
        self.hear_the_rest()  # the loop reads before it looks at the time
        if self.slot.deadline < math.inf:
            self.now = self.slot.deadline
            self.feed(m.Tick())

    def lose_worker(self):
        self.worker_gone = self.killing = True
        self.feed(m.WorkerGone(unread=self.rng.random() < 0.5))

    def run(self):
        has_child = self.rules.shared or self.rng.random() < 0.5
        self.child = "idle" if has_child else None
        self.feed(m.Took(self.job, has_child))
        for _ in range(200):
            if self.ends:
                break
            self.rng.choice(list(self.moves()))()
        for event in (m.Tick(), STOP, m.Done(), m.Killed(), m.Claimed(), m.WorkerGone(False)):
            self.feed(event)
        assert len(self.ends) == 1 and self.hooks <= 1 and self.hands <= 1
        if self.slot.result and self.rules.requeue and not self.job.interruptions:
            assert not (self.hooks and self.slot.result.failure.interrupted)


class PropertyTests(SynchronousTestCase):
    def test_any_history(self):
        seen = set()
        for seed in range(12_000):
            rng = random.Random(seed)
            rules = rng.choice([PYTHON, SHARED, PHP, RUBY])._replace(requeue=rng.random() < 0.5)
            retry_on = rng.choice([None, [JOB_TIMEOUT]])
            rules = rules._replace(jobs={"*": JobRule(rng.randrange(2), 1, retry_on)})
            world = World(rules, rng, JOB._replace(interruptions=rng.choice([0, 3])))
            try:
                world.run()
            except AssertionError as error:
                steps = "\n".join(map(str, world.history))
                raise AssertionError(f"seed {seed}, {rules}:\n{steps}") from error
            seen.update(each for _, *both in world.history for each in both)
        self.assertEqual(seen - {None}, {*Phase, *Action})


def play(rules, *events, has_child=True):
    """Each Tick comes at its deadline. Return the last state, the actions and the time."""
    slot, actions, now = m.EMPTY, [], 0
    for event in (m.Took(JOB, has_child), *events):
        now = slot.deadline if isinstance(event, m.Tick) else now
        slot, action = m.step(slot, event, now, rules)
        actions.append(action and action.name)
    return slot, actions[1:], now


class ExampleTests(SynchronousTestCase):
    def test_a_timeout_raises_and_then_kills(self):
        slot, actions, now = play(PYTHON, m.Tick(), m.Stuck(("here",)), m.Tick(), m.Killed())
        self.assertEqual((actions, now), (["TIME_OUT", None, "KILL", "SETTLE"], 6))
        self.assertEqual(slot.result.failure[::2], (JOB_TIMEOUT, ("here",)))

    def test_a_jobs_own_timeout_replaces_the_groups(self):
        slot, _, now = play(PYTHON, m.Started(60), m.Tick())
        self.assertEqual((now, slot.cause.error), (60, "the job ran past its timeout of 60 s"))

    def test_a_result_that_crosses_the_kill_wins(self):
        slot, actions, _ = play(PHP, m.Tick(), m.Done(), m.Killed())
        self.assertEqual((actions, slot.result), (["KILL", None, "SETTLE"], SUCCESS))

    def test_hooks_that_hang(self):
        for hurry, limit in (([], m.HOOK_LIMIT), ([STOP], m.HURRIED_LIMIT)):
            slot, actions, now = play(
                PHP, m.Failing(RAISED), m.Claimed(), *hurry, m.Tick(), m.Killed()
            )
            self.assertEqual((actions[-2:], now), (["KILL", "SETTLE"], limit))
            self.assertEqual(
                (slot.result, slot.trouble), (Result(RAISED, told=True), "they did not finish")
            )

    def test_an_immediate_stop_does_not_wait_for_redis_to_run_the_hooks(self):
        _, actions, now = play(PHP, STOP, m.Killed(), m.Tick())
        self.assertEqual((actions, now), (["KILL", "CLAIM", "SETTLE"], m.HURRIED_LIMIT))

    def test_a_job_that_is_cut_off_runs_on_and_then_cleans_up(self):
        _, actions, now = play(RUBY, STOP, m.Tick(), STOP, m.Tick())
        self.assertEqual((actions, now), ([None, "CUT_OFF", None, "KILL"], 5))

    def test_the_exit_status_decides(self):
        for rules, said, clean, action in [
            (PHP, [], True, "SETTLE"),
            (RUBY, [m.Exiting()], True, "SETTLE"),
            (RUBY, [], True, "KILL"),
            (PHP, [m.Exiting(error="out of memory")], False, "KILL"),
        ]:
            slot, actions, _ = play(rules, *said, m.Exited(KILLED, clean, unread=False))
            self.assertEqual(actions[-1], action)
        self.assertEqual(slot.cause.error, "killed: out of memory")

    def test_a_job_behind_a_blocked_loop_has_its_whole_time(self):
        slot, actions, _ = play(SHARED, m.Tick(), m.Started())
        self.assertEqual((actions, slot.phase, slot.deadline), (["RETIRE", None], m.RUNNING, 10))

    def test_a_dead_workers_job_goes_through_the_hooks_unless_it_is_requeued(self):
        for requeue, expected in ((False, Action.CLAIM), (True, Action.SETTLE)):
            rules = PHP._replace(requeue=requeue)
            self.assertIs(m.step(m.EMPTY, m.FoundDead(JOB, KILLED), 0, rules)[1], expected)
