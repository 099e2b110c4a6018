"""The job child."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Generic, NoReturn

from resque_pool.protocol.messages import WorkerConfig
from resque_pool.store.outcome import Failure, Result, settle
from resque_pool.store.record import Job
from resque_pool.store.session import WorkerSession
from resque_pool.system import processes, titles
from resque_pool.system.log import Log
from resque_pool.worker.fetcher import Fetcher, S, next_job
from resque_pool.worker.python.perform import Performer
from resque_pool.worker.python.shared_state import (
    BEAT_DUE,
    EXITING,
    LAST_TURN,
    LEAVE,
    OVER_MEMORY,
    OVERDUE,
    PROGRESS,
    UNKNOWN_TURNS,
    SharedState,
)

# What a reused child tells the worker, for its title.
BUSY, IDLE, PAUSED = b"b", b"i", b"p"

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
_CLOSED = Failure("DescriptorsClosed", "the job closed file descriptors that were not its own")


class BaseChild(Generic[S]):
    """Made once in the worker, so that each fork has as little as possible to set up."""

    def __init__(
        self, config: WorkerConfig, shared: SharedState, fetcher: Fetcher[S], link: int
    ) -> None:
        self._config = config
        self._shared = shared
        self._fetcher = fetcher
        self._link = link
        self._worker_pid = os.getpid()
        self._left = config.jobs_per_fork or -1
        self._told = BUSY
        self._showing: object = None

    def run(self, work: Callable[[], None]) -> NoReturn:
        status = 1
        try:
            gc.freeze()  # so that what the worker has made isn't taken for the job's
            signal.set_wakeup_fd(-1)
            processes.die_with_parent()
            if os.getppid() == self._worker_pid:
                work()
            if os.getppid() == self._worker_pid:  # and not a fork of the job's own
                self._shared.times[EXITING] = time.monotonic()
                self._finish()
            status = 0
        except SystemExit:
            pass  # it has said why
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            flush_output()
            os._exit(status)

    def _finish(self) -> None:
        raise NotImplementedError

    def _show_job(self, queue: str) -> None:
        if (showing := (queue, int(time.time()))) != self._showing:
            self._showing = showing
            titles.show(f"Processing {queue} since {showing[1]}")

    def _check_memory(self) -> None:
        if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT > (
            self._config.max_memory or 0
        ):
            self._shared.words[OVER_MEMORY] = 1
            self._left = 0

    def wants_job(self) -> bool:
        return self._left != 0 and not self._shared.words[LEAVE]

    def leaving(self) -> bool:
        return not self.wants_job()

    def out_of_time(self) -> bool:
        return os.getppid() != self._worker_pid

    def wait(self, seconds: float, descriptors: Sequence[int] = ()) -> None:
        self._shared.times[BEAT_DUE] = self._fetcher.session.beat_due
        poll = select.poll()
        for descriptor in (self._link, *descriptors):
            poll.register(descriptor, select.POLLIN)
        for descriptor, _ in poll.poll(seconds * 1000):
            if descriptor == self._link:
                os.read(self._link, 4096)
        if self.out_of_time():
            self._left = 0

    def show_idle(self) -> None:
        flush_output()
        titles.show("Idle")
        self._showing = None
        self._tell(PAUSED if self._paused() else IDLE)

    def _paused(self) -> bool:
        return self._fetcher.session.paused

    def _tell(self, state: bytes) -> None:
        if state != self._told:
            self._told = state
            with contextlib.suppress(OSError):
                os.write(self._link, state)


class Child(BaseChild[WorkerSession]):
    """It runs the job that it was forked with and, if reused, fetches more."""

    def __init__(
        self,
        config: WorkerConfig,
        shared: SharedState,
        fetcher: Fetcher[WorkerSession],
        link: int,
        log: Log,
    ) -> None:
        super().__init__(config, shared, fetcher, link)
        self._performer = Performer(shared, log, config)
        fcntl.fcntl(link, fcntl.F_SETOWN, self._worker_pid)  # a mark that is quick to check
        self._directory = os.open(".", os.O_RDONLY)  # which outlasts its release's deletion

    def work(self, first: Job) -> None:
        config, shared, session = self._config, self._shared, self._fetcher.session
        pid = os.getpid()
        job: Job | None = first
        while job:
            self._show_job(job.queue)
            result = self._performer.perform(job)
            if os.getpid() != pid:
                return  # a fork of the job's own, which returned instead of exiting
            intact = self._intact()
            shared.finish(result if intact or result.failure else Result(_CLOSED))
            self._left = 0 if self._performer.spent else self._left - 1
            if config.max_memory:
                self._check_memory()
            if not intact or self._performer.spent or (job is first and self.leaving()):
                return  # the worker records it, once it has ended what a timed-out job started

            if job is first:
                shared.words[LAST_TURN] = UNKNOWN_TURNS
                session.reconnect()
            job = next_job(self._fetcher, self, settle(job, result, session.id, config.requeue))
            if job:
                session.mark_running(job)
                os.fchdir(self._directory)
                shared.start(session.turns, time.monotonic(), config.job_timeout)
                if self._told is not BUSY:
                    self._tell(BUSY)
        shared.words[LAST_TURN] = session.turns

    def on_timeout_signal(self, _: int, frame: FrameType | None) -> None:
        words = self._shared.words
        if os.getppid() == self._worker_pid and words[OVERDUE] == words[PROGRESS]:
            self._performer.interrupt(frame)

    def _intact(self) -> bool:
        """If the job closed our descriptors, their numbers may be its own files by now."""
        try:
            return fcntl.fcntl(self._link, fcntl.F_GETOWN) == self._worker_pid
        except OSError:
            return False

    def _finish(self) -> None:
        self._performer.finish()


def flush_output() -> None:
    """Whole lines have gone out already. This is for what is left of one."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except Exception:  # the job may have closed or replaced them
        pass
