"""A Python worker with one slot: it waits for a job, and forks a child for it."""

from __future__ import annotations

import gc
import math
import signal
import time

from resque_pool.protocol.channel import Channel
from resque_pool.protocol.messages import WorkerConfig
from resque_pool.store.outcome import Failure, Outcome, Result, give_back, settle, timed_out
from resque_pool.store.record import Job
from resque_pool.store.session import WorkerSession
from resque_pool.system import processes
from resque_pool.system.log import Log
from resque_pool.worker.python.child import Child
from resque_pool.worker.python.parent import CLEAN_UP_LIMIT, Parent
from resque_pool.worker.python.shared_state import (
    LAST_TURN,
    LEAVE,
    NO_TURNS,
    OVERDUE,
    PROGRESS,
    STARTED,
    TIMEOUT,
    UNKNOWN_TURNS,
)
from resque_pool.worker.slot import Slot, dirty_exit


class Worker(Parent[WorkerSession], Slot):
    def __init__(self, config: WorkerConfig, channel: Channel, log: Log) -> None:
        super().__init__(config, channel, log)
        self._child = Child(config, self._shared, self._fetcher, self._childs_link.fileno(), log)
        signal.signal(signal.SIGURG, self._child.on_timeout_signal)
        gc.freeze()

    def _perform(self, job: Job) -> Outcome | None:
        """Run a child from its fork to its end."""
        shared = self._shared
        self._session.mark_running(job)
        shared.words[OVERDUE] = -1
        shared.start(self._session.turns, time.monotonic(), self._config.job_timeout)
        try:
            pid, tag = self._fork()
        except OSError as error:
            return self._could_not_fork(job, error)
        if pid == 0:
            self._child.run(lambda: self._child.work(job))

        status, cause = self._watch(pid, tag)
        result = shared.result()
        if shared.running or shared.words[OVERDUE] >= 0:
            processes.kill_tree(tag)
        if shared.running:
            result = Result(result.failure or cause or dirty_exit(pid, status))
        return self._unrecorded(job, result)

    def _unrecorded(self, handed: Job, result: Result) -> Outcome | None:
        """Take over from a child that has ended, wherever it had got to with Redis."""
        shared, session = self._shared, self._session
        job: Job | None = handed
        if shared.words[LAST_TURN] == UNKNOWN_TURNS:
            turns, job = self._fetcher.retry(self, session.peek) or (0, None)
            session.take_over(max(turns, shared.turn))
            if turns > shared.turn:  # it recorded its last job, and never began this one
                return job and give_back(job)
            if turns < shared.turn:  # Redis has lost its data
                return None
        elif shared.words[LAST_TURN] != NO_TURNS:
            session.take_over(shared.words[LAST_TURN])
            return None
        if job and result.failure and shared.running:
            self._report(job, result.failure)
        return job and settle(job, result, session.id, self._config.requeue)

    def _enforce(self, pid: int, tag: int) -> Failure | None:
        cut, shared = self._control.cut, self._shared
        progress = shared.words[PROGRESS]
        reason = cut or self._overdue()
        if reason or not self.wants_job():
            self._order(LEAVE)
        # With LEAVE set, a child that is still on the same job will start no other.
        if not (reason and shared.running and (cut or shared.words[PROGRESS] == progress)):
            return None
        if not cut and shared.words[OVERDUE] != progress:
            shared.words[OVERDUE] = progress
            processes.send(pid, signal.SIGURG)  # for an exception, so that the job can clean up
        elif cut or time.monotonic() >= self._time_limit():
            processes.kill_tree(tag, [pid])
        return reason

    def _time_limit(self) -> float:
        times, words = self._shared.times, self._shared.words
        limit = times[TIMEOUT] if self._shared.running else 0
        grace = CLEAN_UP_LIMIT if words[OVERDUE] == words[PROGRESS] else 0
        return times[STARTED] + (limit or math.inf) + grace

    def _overdue(self) -> Failure | None:
        shared = self._shared
        limit = shared.times[TIMEOUT]
        if shared.running and limit and time.monotonic() - shared.times[STARTED] >= limit:
            return timed_out(limit)
        return None
