"""The worker: it keeps one child running, and answers for that child's jobs."""

from __future__ import annotations

import functools
import gc
import math
import os
import signal
import time

from resque_pool.config.selection import Selection
from resque_pool.errors import RedisError
from resque_pool.protocol.channel import Channel
from resque_pool.protocol.messages import WorkerConfig
from resque_pool.store.concurrent_session import MAX_OTHERS, ConcurrentSession
from resque_pool.store.outcome import (
    DIRTY_EXIT,
    Failure,
    Outcome,
    Result,
    give_back,
    settle,
    timed_out,
)
from resque_pool.store.record import Job
from resque_pool.store.registry import Owner
from resque_pool.system import processes
from resque_pool.system.log import Log
from resque_pool.worker.concurrent.child import ConcurrentChild
from resque_pool.worker.concurrent.slots import RUNNING, Slots
from resque_pool.worker.python.parent import CLEAN_UP_LIMIT, Parent
from resque_pool.worker.python.shared_state import (
    ASKED,
    HOLD,
    LAST_TURN,
    LEAVE,
    NO_TURNS,
    PULSE,
    UNKNOWN_TURNS,
)
from resque_pool.worker.slot import dirty_exit

_WATCH_OVERDUE = 0.1  # seconds between looks, while a job is past its time
_REST = 0.1
_SILENCE = 5  # seconds for which such a job may keep the event loop from running
_BLOCKED = Failure(
    DIRTY_EXIT,
    "the job was cut off: another had timed out and blocked their process",
    interrupted=True,
)


class ConcurrentWorker(Parent[ConcurrentSession]):
    def __init__(self, config: WorkerConfig, channel: Channel, log: Log) -> None:
        super().__init__(config, channel, log)
        self._slots = Slots(config.concurrency)
        self._timed_out = False  # whether any of this child's jobs has
        gc.freeze()

    def _open(self, selection: Selection, owner: Owner) -> ConcurrentSession:
        config = self._config
        return ConcurrentSession(
            config.target, selection, owner, self._announce, config.concurrency, config.limits
        )

    def _work(self) -> None:
        while not self.leaving():
            try:
                # First, since a name that turns out to be taken is changed.
                self._session.register()
            except RedisError as error:
                self.show_idle()
                self._fetcher.back_off(self, error)
            else:
                self._fetcher.recovered()
                self._run_child()

    def _next_child_tag(self) -> int:
        """The child says for itself when it has worked."""
        self._forks += 1
        return processes.child_tag(self._config.tag, self._forks)

    def _run_child(self) -> None:
        shared, slots = self._shared, self._slots
        slots.clear()
        self._control.cut, self._timed_out = None, False
        shared.words[HOLD], shared.times[PULSE] = not self.wants_job(), time.monotonic()
        own_pid = os.getpid()
        try:
            pid, tag = self._fork()
        except OSError as error:
            self._log.event("error", f"could not fork: {error}")
            return self.wait(1)
        if pid == 0:
            link = self._childs_link.fileno()
            child = ConcurrentChild(
                self._config, shared, self._fetcher, link, slots, self._log, own_pid
            )
            child.run(lambda: child.work(self._channel))

        status, cause = self._watch(pid, tag)
        if self._timed_out or slots.running():
            processes.kill_tree(tag)
        if shared.words[LAST_TURN] == UNKNOWN_TURNS:
            self._take_over(cause or dirty_exit(pid, status))
            if not (slots.running() or self.leaving()):
                self.wait(_REST)  # in case the next one dies for no job's sake too
        elif shared.words[LAST_TURN] != NO_TURNS:
            self._session.take_over(shared.words[LAST_TURN])
        elif status and not self.leaving():
            os._exit(1)  # its hooks failed: the manager backs off from that, and reports it
        return None

    def _take_over(self, cause: Failure) -> None:
        """Settle what a child has left in Redis, wherever it had got to."""
        session, asked, now = self._session, self._shared.words[ASKED], time.monotonic()
        session.in_doubt = True  # so that we don't unregister, if we have to give up
        if not (seen := self._fetcher.retry(self, lambda: session.take_over_from_dead(asked))):
            return
        turns, jobs = seen
        left = [(slot, self._outcome(slot, job, turns, cause, now)) for slot, job in jobs.items()]
        left.reverse()  # since each that goes back is put in front
        for start in range(0, len(left), MAX_OTHERS):
            turn = functools.partial(session.turn, [], dict(left[start : start + MAX_OTHERS]), [])
            if self._fetcher.retry(self, turn) is None:
                session.in_doubt = True
                return
        session.in_doubt = False

    def _outcome(self, slot: int, job: Job, turns: int, cause: Failure, now: float) -> Outcome:
        slots, progress = self._slots, self._slots.progress[slot]
        if 0 <= progress <= turns:
            return give_back(job)
        result = slots.result(slot)
        if progress == RUNNING:
            if 0 < slots.deadlines[slot] <= now and self._timed_out:
                cause = result.failure or timed_out(slots.timeouts[slot])
            self._report(job, cause)
            result = Result(cause)
        return settle(job, result, self._session.ids[slot], self._config.requeue)

    def _enforce(self, pid: int, tag: int) -> Failure | None:
        shared, slots, now = self._shared, self._slots, time.monotonic()
        self._order(HOLD, not self.wants_job())
        cause = self._control.cut if slots.running() else None
        if self.leaving() or cause:
            self._order(LEAVE)
        if self.timed and slots.overdue(now):
            self._timed_out = True
            processes.send(pid, signal.SIGURG)
            if slots.overdue(now - CLEAN_UP_LIMIT):
                # The child leaves once only such jobs are left, unless one of them blocks it.
                self._order(LEAVE)
                self._wake_child()
                if slots.overdue(now - _SILENCE) and now > shared.times[PULSE] + _SILENCE:
                    cause = cause or _BLOCKED
        if cause:
            processes.kill_tree(tag, [pid])
        return cause

    def _time_limit(self) -> float:
        now = time.monotonic()
        if not self.timed:
            return math.inf
        soonest = now + _WATCH_OVERDUE if self._slots.overdue(now) else math.inf
        return min(soonest, self._slots.next_deadline(now))
