"""A worker's slots. A slot is the right to run one job at a time, with a record in Redis."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from resque_pool.config.selection import Selection
from resque_pool.errors import RedisError
from resque_pool.protocol.channel import Channel
from resque_pool.protocol.messages import WorkerConfig
from resque_pool.store.outcome import DIRTY_EXIT, Failure, Outcome, give_back
from resque_pool.store.record import Job
from resque_pool.store.registry import Owner
from resque_pool.store.session import Session, WorkerSession
from resque_pool.system import processes
from resque_pool.system.log import Log
from resque_pool.worker.control import ControlState
from resque_pool.worker.fetcher import Fetcher, next_job

S = TypeVar("S", bound=Session)


class BaseWorker(Generic[S]):
    """All that is the same in every language, and for any number of slots."""

    has_jobs = True  # whether the app defines any

    def __init__(
        self, config: WorkerConfig, channel: Channel, control: ControlState, log: Log, pid: int
    ) -> None:
        self._config = config
        self._channel = channel
        self._log = log
        self._control = control
        selection = Selection(config.queues or [])
        machine = processes.machine()
        owner = Owner(
            config.tag,
            pid,
            machine,
            config.pool_lock,
            config.requeue,
            config.wait_list,
            config.per_queue,
        )
        self._session: S = self._open(selection, owner)
        self._fetcher = Fetcher(self._session, log, channel)
        self._waiting = f"Waiting for {','.join(selection.wanted)}"
        self.timed = bool(config.job_timeout)  # whether it has time limits to enforce
        self._forks = 0
        self._background: threading.Thread | None = None

    def run(self) -> None:
        facts = {"has_jobs": self.has_jobs, "grace": self._control.grace, "timed": self.timed}
        self._channel.send(ready=True, **facts)
        while not self._control.active and not self.leaving():
            self.wait(math.inf)
        self._work()
        if self._session.ever_registered and not self._session.in_doubt:
            with contextlib.suppress(RedisError):  # the manager, or the next one, unlists us
                self._leave()

    def wants_job(self) -> bool:
        control = self._control
        return not control.stopping and not control.paused and self.has_jobs

    def leaving(self) -> bool:
        return self._control.stopping

    def out_of_time(self) -> bool:
        return time.monotonic() > self._control.give_up_at

    def wait(self, seconds: float, descriptors: Sequence[int] = ()) -> None:
        self._control.wait(seconds, descriptors)

    def show_idle(self) -> None:
        self._show("Paused" if self._control.paused or self._session.paused else self._waiting)

    def _show(self, state: str) -> None:
        """Put it in the worker's title."""
        raise NotImplementedError

    def _open(self, selection: Selection, owner: Owner) -> S:
        raise NotImplementedError

    def _work(self) -> None:
        """Return when it is time to leave."""
        raise NotImplementedError

    def _announce(self, ids: list[str]) -> None:
        self._channel.send(ids=ids)

    def _leave(self) -> None:
        self._session.redis.receive_news()  # it may have lain unused through a restart of Redis
        self._session.leave()

    def _next_child_tag(self) -> int:
        self._forks += 1
        if self._forks == 1:
            self._channel.send(worked=True)
        return processes.child_tag(self._config.tag, self._forks)

    def _retire(self) -> None:
        self._channel.send(over_memory=True)
        self._control.stopping = True

    def _join_background(self) -> None:
        """It uses the session's connection."""
        if self._background:
            self._background.join()
            self._background = None

    def _beat(self) -> None:
        self._session.beat_due = time.monotonic() + 1  # unless it succeeds
        self._in_background(self._session.beat)

    def _in_background(self, request: Callable[[], object]) -> None:
        """In a thread, so that a silent Redis delays no signal. It ends before the next fork."""

        def run() -> None:
            try:
                request()
            except RedisError as error:
                self._fetcher.complain(error)

        if not (self._background and self._background.is_alive()):
            self._background = threading.Thread(target=run, daemon=True)
            self._background.start()


class Slot(BaseWorker[WorkerSession]):
    """A worker with one slot. A subclass has the job performed."""

    def _open(self, selection: Selection, owner: Owner) -> WorkerSession:
        config = self._config
        return WorkerSession(config.target, selection, owner, self._announce, config.limits)

    def _work(self) -> None:
        outcome = None
        while job := next_job(self._fetcher, self, outcome):
            self._control.cut = None  # a USR1 from before this job
            outcome = self._perform(job) if self.wants_job() else give_back(job)
            self._join_background()

    def _perform(self, job: Job) -> Outcome | None:
        """Return what is left to be recorded."""
        raise NotImplementedError

    def _could_not_fork(self, job: Job, error: object) -> Outcome:
        self._log.event("error", f"could not fork, so the job goes back: {error}")
        self.wait(1)
        return give_back(job)


def dirty_exit(pid: int, status: int) -> Failure:
    error = f"the job's process {pid} {processes.describe_exit(status)}"
    return Failure(DIRTY_EXIT, error, interrupted=os.WIFSIGNALED(status))
