"""The worker: it waits for a job, forks a child for it, and answers for that child."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import socket
import threading
import time
from collections.abc import Sequence

from resque_pool import processes
from resque_pool.errors import RedisError
from resque_pool.log import Log
from resque_pool.store.outcome import (
    DIRTY_EXIT,
    Failure,
    Outcome,
    Verdict,
    give_back,
    settle,
    timed_out,
)
from resque_pool.store.record import Job
from resque_pool.store.registry import Owner
from resque_pool.store.selection import Selection
from resque_pool.store.shift import Shift
from resque_pool.worker import app, output, titles
from resque_pool.worker.brief import Brief, Channel
from resque_pool.worker.child import BUSY, PAUSED, Child
from resque_pool.worker.feed import Feed
from resque_pool.worker.jobs import REGISTRY
from resque_pool.worker.orders import Orders
from resque_pool.worker.perform import Performer
from resque_pool.worker.slate import (
    BEAT_DUE,
    BLOATED,
    LAST_TURN,
    LEAVE,
    NO_TURNS,
    PROGRESS,
    STARTED,
    TIMEOUT,
    UNKNOWN_TURNS,
    Slate,
)


class Worker:
    def __init__(self, brief: Brief, channel: Channel, log: Log) -> None:
        self._brief = brief
        self._channel = channel
        self._log = log
        self._orders = Orders(
            channel, brief.graceful_term, lambda: output.reopen(brief.log_files, log)
        )
        selection = Selection(brief.queues or [])
        owner = Owner(
            brief.tag,
            os.getpid(),
            processes.machine(),
            brief.lifeline,
            brief.requeue,
            brief.line,
        )
        self._shift = Shift(brief.place, selection, owner, lambda id: channel.send(id=id))
        self._feed = Feed(self._shift, log)
        self._slate = Slate()
        self._link, self._childs_link = socket.socketpair()
        self._link.setblocking(False)
        performer = Performer(self._slate, log, brief.unknown_job_grace)
        self._child = Child(brief, self._slate, self._feed, performer, self._childs_link.fileno())

        self._waiting = f"Waiting for {','.join(selection.wanted)}"
        self._reusing = brief.jobs_per_fork != 1
        timeouts = [brief.job_timeout, *(function.timeout for function in REGISTRY.values())]
        self._shortest_timeout = min(filter(None, timeouts), default=math.inf)
        self._forks = 0
        self._heartbeat: threading.Thread | None = None

    def run(self) -> None:
        app.prepare_to_fork()
        self._channel.send(ready=True, jobs=len(REGISTRY))
        while not self._orders.seated and not self.leaving():
            self.wait(math.inf)
        outcome = None
        while job := self._feed.next_job(self, outcome):
            outcome = self._supervise(job)
        if self._shift.ever_registered and not self._shift.in_doubt:
            with contextlib.suppress(RedisError):  # the manager, or the next one, unlists us
                self._shift.leave()

    def hungry(self) -> bool:
        orders = self._orders
        return not orders.stopping and not orders.paused and bool(REGISTRY)

    def leaving(self) -> bool:
        return self._orders.stopping

    def impatient(self) -> bool:
        return time.monotonic() > self._orders.give_up_at

    def wait(self, seconds: float, descriptors: Sequence[int] = ()) -> None:
        self._orders.wait(seconds, descriptors)

    def show_idle(self) -> None:
        titles.show("Paused" if self._orders.paused or self._shift.paused else self._waiting)

    def _supervise(self, job: Job) -> Outcome | None:
        """Run a child from its fork to its end. Return what it left to be recorded."""
        orders, slate, shift = self._orders, self._slate, self._shift
        orders.cut = None  # a USR1 from before this job
        if not self.hungry():
            return give_back(job)
        self._forks += 1
        tag = processes.child_tag(self._brief.tag, self._forks)
        processes.wear(tag)
        slate.words[LEAVE], slate.words[LAST_TURN] = 0, NO_TURNS
        slate.start(shift.turns, time.monotonic(), self._brief.job_timeout)
        try:
            pid = os.fork()
        except OSError as error:
            self._log.event("error", f"could not fork, so the job goes back: {error}")
            self.wait(1)
            return give_back(job)
        if pid == 0:
            self._child.run(job)

        if self._forks == 1:
            self._channel.send(worked=True)
        status, cause = self._watch(pid, tag)
        if self._heartbeat:
            self._heartbeat.join()
            self._heartbeat = None
        if slate.running:
            processes.end_family(tag)
            cause = cause or _dirty_exit(pid, status)
            self._log.event("warning", cause.error)
            verdict = Verdict(cause)
        else:
            verdict = slate.verdict()
        if slate.words[BLOATED]:
            self._channel.send(bloated=True)
            orders.stopping = True

        return self._unrecorded(job, verdict)

    def _unrecorded(self, handed: Job, verdict: Verdict) -> Outcome | None:
        """Take over from a child that has ended, wherever it had got to with Redis."""
        slate, shift = self._slate, self._shift
        job: Job | None = handed
        if slate.words[LAST_TURN] == UNKNOWN_TURNS:
            turns, job = self._feed.insist(self, shift.peek) or (0, None)
            shift.take_over(max(turns, slate.turn))
            if turns > slate.turn:  # it recorded its last job, and never began this one
                return job and give_back(job)
            if turns < slate.turn:  # Redis has lost its data
                return None
        elif slate.words[LAST_TURN] != NO_TURNS:
            shift.take_over(slate.words[LAST_TURN])
            return None
        return job and settle(job, verdict, shift.id, self._brief.requeue)

    def _watch(self, pid: int, tag: int) -> tuple[int, Failure | None]:
        """Wait for the child to end. Return its status and, if we ended it, why."""
        orders, slate = self._orders, self._slate
        link = self._link.fileno()
        forked = f"Forked {pid} at {int(time.time())}"
        titles.show(forked)
        orders.child = pid
        cause = None
        while True:
            if link in orders.wait(self._next_chore(), (link,) if self._reusing else ()):
                state = self._link.recv(4096)[-1:]
                titles.show({BUSY: forked, PAUSED: "Paused"}.get(state, self._waiting))
            orders.child = 0  # once it is reaped, the pid may be another's
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return status, cause
            orders.child = pid

            progress = slate.words[PROGRESS]
            reason = orders.cut or self._overdue()
            if (reason or not self.hungry()) and not slate.words[LEAVE]:
                slate.words[LEAVE] = 1
                with contextlib.suppress(BlockingIOError):
                    self._link.send(b"!")
            # With LEAVE set, a child that is still on the same job will start no other.
            if reason and slate.running and (orders.cut or slate.words[PROGRESS] == progress):
                cause = cause or reason
                processes.end_family(tag, [pid])
            elif self.impatient():
                processes.send(pid, signal.SIGKILL)
            if orders.give_up_at == math.inf:
                orders.cut = None
            self._beat()

    def _next_chore(self) -> float:
        """Seconds until a heartbeat is due, or a job could be overdue."""
        slate, now = self._slate, time.monotonic()
        due = now + 0.01 if self._orders.cut else self._beat_due()
        if slate.running and slate.times[TIMEOUT]:
            due = min(due, slate.times[STARTED] + slate.times[TIMEOUT])
        # The child tells us of no job that it starts, so look as often as one could time out.
        return max(min(due - now, self._shortest_timeout), 0.001)

    def _overdue(self) -> Failure | None:
        slate = self._slate
        limit = slate.times[TIMEOUT]
        if slate.running and limit and time.monotonic() - slate.times[STARTED] >= limit:
            return timed_out(limit)
        return None

    def _beat_due(self) -> float:
        """An idle child beats for itself. Give it a second to."""
        return max(self._shift.beat_due, self._slate.times[BEAT_DUE] + 1)

    def _beat(self) -> None:
        """In a thread, so that a silent Redis delays no signal. It ends before the next fork."""

        def beat() -> None:
            try:
                self._shift.beat()
            except RedisError as error:
                self._feed.complain(error)

        if time.monotonic() >= self._beat_due():
            self._shift.beat_due = time.monotonic() + 1  # unless it succeeds
            if not (self._heartbeat and self._heartbeat.is_alive()):
                self._heartbeat = threading.Thread(target=beat, daemon=True)
                self._heartbeat.start()


def _dirty_exit(pid: int, status: int) -> Failure:
    error = f"the job's process {pid} {processes.describe_exit(status)}"
    return Failure(DIRTY_EXIT, error, interrupted=os.WIFSIGNALED(status))
