"""A Python worker: it waits for a job, forks a child for it, and answers for that child."""

from __future__ import annotations

import contextlib
import gc
import math
import os
import signal
import socket
import time

from resque_pool.protocol.channel import Channel
from resque_pool.protocol.messages import WorkerConfig
from resque_pool.store import payload
from resque_pool.store.outcome import (
    Failure,
    Outcome,
    Result,
    give_back,
    settle,
    timed_out,
)
from resque_pool.store.record import Job
from resque_pool.system import log as logs
from resque_pool.system import processes, titles
from resque_pool.system.log import Log
from resque_pool.worker.control import ControlState
from resque_pool.worker.python import app
from resque_pool.worker.python.child import BUSY, PAUSED, Child
from resque_pool.worker.python.jobs import REGISTRY
from resque_pool.worker.python.perform import Performer
from resque_pool.worker.python.shared_state import (
    BEAT_DUE,
    EXITING,
    LAST_TURN,
    LEAVE,
    NO_TURNS,
    OVER_MEMORY,
    OVERDUE,
    PROGRESS,
    STARTED,
    TIMEOUT,
    UNKNOWN_TURNS,
    SharedState,
)
from resque_pool.worker.python.signals import Signals
from resque_pool.worker.slot import Slot, dirty_exit

CLEAN_UP_LIMIT = 1  # seconds between a timeout's exception and the kill
EXIT_LIMIT = 5  # seconds for a child's exit hooks, and for sending what it has buffered


class Worker(Slot):
    def __init__(self, config: WorkerConfig, channel: Channel, log: Log) -> None:
        control = ControlState(channel, config.graceful_term)
        super().__init__(config, channel, control, log, os.getpid())
        self.has_jobs = bool(REGISTRY)
        self._signals = Signals(self._control, lambda: logs.reopen(config.log_files, log))
        self._shared = SharedState()
        self._link, self._childs_link = socket.socketpair()
        self._link.setblocking(False)
        self._control.watch(self._link.fileno(), self._show_childs_state)
        app.prepare_to_fork()
        performer = Performer(self._shared, log, config)
        link = self._childs_link.fileno()
        self._child = Child(config, self._shared, self._fetcher, performer, link)
        self._forked = self._waiting
        timeouts = [config.job_timeout, *(function.timeout for function in REGISTRY.values())]
        self._shortest_timeout = min(filter(None, timeouts), default=math.inf)
        self.timed = any(timeouts)
        signal.signal(signal.SIGURG, self._child.on_timeout_signal)
        gc.freeze()

    def _show(self, state: str) -> None:
        titles.show(state)

    def _show_childs_state(self) -> None:
        state = self._link.recv(4096)[-1:]
        titles.show({BUSY: self._forked, PAUSED: "Paused"}.get(state, self._waiting))

    def _perform(self, job: Job) -> Outcome | None:
        """Run a child from its fork to its end."""
        shared, tag = self._shared, self._next_child_tag()
        self._session.mark_running(job)
        processes.set_tag(tag)
        shared.words[LEAVE], shared.words[LAST_TURN] = 0, NO_TURNS
        shared.words[OVERDUE], shared.times[EXITING] = -1, math.inf
        shared.start(self._session.turns, time.monotonic(), self._config.job_timeout)
        try:
            pid = os.fork()
        except OSError as error:
            return self._could_not_fork(job, error)
        if pid == 0:
            self._signals.leave_to_a_job()
            self._child.run(job)

        status, cause = self._watch(pid, tag)
        self._join_background()
        result = shared.result()
        if shared.running or shared.words[OVERDUE] >= 0:
            processes.kill_tree(tag)
        if shared.running:
            result = Result(result.failure or cause or dirty_exit(pid, status))
        if shared.words[OVER_MEMORY]:
            self._retire()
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
            self._log.event("warning", result.failure.report(payload.name(job.payload), job.queue))
        return job and settle(job, result, session.id, self._config.requeue)

    def _watch(self, pid: int, tag: int) -> tuple[int, Failure | None]:
        """Wait for the child to end. Return its status and, if we ended it, why."""
        control, shared = self._control, self._shared
        self._forked = f"Forked {pid} at {int(time.time())}"
        titles.show(self._forked)
        self._signals.child = pid
        cause = None
        while True:
            control.wait(self._next_deadline())
            self._signals.child = 0  # once it is reaped, the pid may be another's
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return status, cause
            self._signals.child = pid

            progress = shared.words[PROGRESS]
            reason = control.cut or self._overdue()
            if (reason or not self.wants_job()) and not shared.words[LEAVE]:
                shared.words[LEAVE] = 1
                with contextlib.suppress(BlockingIOError):
                    self._link.send(b"!")
            # With LEAVE set, a child that is still on the same job will start no other.
            if reason and shared.running and (control.cut or shared.words[PROGRESS] == progress):
                cause = cause or reason
                if control.cut or time.monotonic() >= self._time_limit():
                    self._end_job(pid, tag, progress)
            elif self.out_of_time():
                processes.send(pid, signal.SIGKILL)
            elif time.monotonic() >= shared.times[EXITING] + EXIT_LIMIT:
                self._log.event("warning", f"ending {pid}, which has taken {EXIT_LIMIT} s to exit")
                shared.times[EXITING] = math.inf
                processes.send(pid, signal.SIGKILL)
            if control.give_up_at == math.inf:
                control.cut = None
            if time.monotonic() >= self._beat_due():
                self._beat()

    def _end_job(self, pid: int, tag: int, progress: int) -> None:
        """One that has timed out gets an exception first, so that it can clean up."""
        if self._control.cut or self._shared.words[OVERDUE] == progress:
            processes.kill_tree(tag, [pid])
        else:
            self._shared.words[OVERDUE] = progress
            processes.send(pid, signal.SIGURG)

    def _time_limit(self) -> float:
        """When the running job next has to be acted on."""
        times, words = self._shared.times, self._shared.words
        grace = CLEAN_UP_LIMIT if words[OVERDUE] == words[PROGRESS] else 0
        return times[STARTED] + (times[TIMEOUT] or math.inf) + grace

    def _next_deadline(self) -> float:
        """Seconds until a heartbeat is due, or a job could be overdue."""
        shared, now = self._shared, time.monotonic()
        due = now + 0.01 if self._control.cut else self._beat_due()
        due = min(
            due, self._time_limit() if shared.running else shared.times[EXITING] + EXIT_LIMIT
        )
        # The child tells us of no job that it starts, so look as often as one could time out.
        return max(min(due - now, self._shortest_timeout, EXIT_LIMIT), 0.001)

    def _overdue(self) -> Failure | None:
        shared = self._shared
        limit = shared.times[TIMEOUT]
        if shared.running and limit and time.monotonic() - shared.times[STARTED] >= limit:
            return timed_out(limit)
        return None

    def _beat_due(self) -> float:
        """An idle child beats for itself. Give it a second to."""
        return max(self._session.beat_due, self._shared.times[BEAT_DUE] + 1)
