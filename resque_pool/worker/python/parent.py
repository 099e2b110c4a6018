"""What a Python worker does as the parent of a job child, however many jobs that runs."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import socket
import time

from resque_pool.protocol.channel import Channel
from resque_pool.protocol.messages import WorkerConfig
from resque_pool.store import payload
from resque_pool.store.outcome import Failure
from resque_pool.store.record import Job
from resque_pool.system import log as logs
from resque_pool.system import processes, titles
from resque_pool.system.log import Log
from resque_pool.worker.control import ControlState
from resque_pool.worker.python import app
from resque_pool.worker.python.child import BUSY, PAUSED
from resque_pool.worker.python.jobs import REGISTRY
from resque_pool.worker.python.shared_state import (
    BEAT_DUE,
    EXITING,
    LAST_TURN,
    LEAVE,
    NO_TURNS,
    OVER_MEMORY,
    SharedState,
)
from resque_pool.worker.python.signals import Signals
from resque_pool.worker.slot import BaseWorker, S

CLEAN_UP_LIMIT = 1  # seconds between a timeout's exception and the kill
EXIT_LIMIT = 5  # seconds for a child's exit hooks, and for sending what it has buffered


class Parent(BaseWorker[S]):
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
        self._forked = self._waiting
        timeouts = [config.job_timeout, *(function.timeout for function in REGISTRY.values())]
        self._shortest_timeout = min(filter(None, timeouts), default=math.inf)
        self.timed = any(timeouts)

    def _show(self, state: str) -> None:
        titles.show(state)

    def _show_childs_state(self) -> None:
        state = self._link.recv(4096)[-1:]
        titles.show({BUSY: self._forked, PAUSED: "Paused"}.get(state, self._waiting))

    def _fork(self) -> tuple[int, int]:
        """Return the pid, as os.fork does, and the child's tag."""
        shared, tag = self._shared, self._next_child_tag()
        processes.set_tag(tag)
        shared.words[LEAVE], shared.words[LAST_TURN] = 0, NO_TURNS
        shared.times[EXITING] = math.inf
        if not (pid := os.fork()):
            self._signals.leave_to_a_job()
        return pid, tag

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
                self._join_background()
                if shared.words[OVER_MEMORY]:
                    self._retire()
                return status, cause
            self._signals.child = pid

            if reason := self._enforce(pid, tag):
                cause = cause or reason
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

    def _enforce(self, pid: int, tag: int) -> Failure | None:
        """Pass on orders, and act on time limits. Return any cause for ending the child."""
        raise NotImplementedError

    def _time_limit(self) -> float:
        """When a running job next has to be acted on."""
        raise NotImplementedError

    def _order(self, word: int, value: int = 1) -> None:
        if self._shared.words[word] != value:
            self._shared.words[word] = value
            self._wake_child()

    def _wake_child(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._link.send(b"!")

    def _report(self, job: Job, failure: Failure) -> None:
        self._log.event("warning", failure.report(payload.name(job.payload), job.queue))

    def _next_deadline(self) -> float:
        """Seconds until a heartbeat is due, or a job could be overdue."""
        now = time.monotonic()
        due = now + 0.01 if self._control.cut else self._beat_due()
        due = min(due, self._time_limit(), self._shared.times[EXITING] + EXIT_LIMIT)
        # The child tells us of no job that it starts, so look as often as one could time out.
        return max(min(due - now, self._shortest_timeout, EXIT_LIMIT), 0.001)

    def _beat_due(self) -> float:
        """An idle child beats for itself. Give it a second to."""
        return max(self._session.beat_due, self._shared.times[BEAT_DUE] + 1)
