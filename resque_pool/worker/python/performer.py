"""The main program of a job child: it performs the jobs that it is handed, and reports."""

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
import traceback
from types import FrameType
from typing import Any, NoReturn, TypeVar

from resque_pool.api import hooks, jobs
from resque_pool.api.jobs import REGISTRY, JobTimeout
from resque_pool.errors import PayloadError
from resque_pool.protocol.channel import Channel, encode
from resque_pool.protocol.messages import Message, WorkerConfig
from resque_pool.store import delayed
from resque_pool.store.outcome import SUCCESS, Failure, Result, unknown
from resque_pool.store.record import Job
from resque_pool.store.store import Store
from resque_pool.system import processes, titles
from resque_pool.system.log import Log
from resque_pool.worker.python import app, buffers, output
from resque_pool.worker.python.loop import Loop, awaiting
from resque_pool.worker.python.perform import Run, failure_of, own_scope, read
from resque_pool.worker.reports import CLOSED_STATUS

R = TypeVar("R", bound=Run)

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class BasePerformer:
    """It is made once in the worker, so that each fork has as little as possible to set up."""

    def __init__(self, config: WorkerConfig, log: Log) -> None:
        self._config = config
        self._log = log
        self._verbose = any(map(os.environ.get, ("LOGGING", "VERBOSE", "VVERBOSE")))
        self._worker_pid = self._pid = os.getpid()
        self._showing: object = None
        jobs.count_attempts = self._count_attempts
        signal.signal(signal.SIGURG, self._on_interrupt)

    def main(self, descriptor: int) -> NoReturn:
        status = 1
        try:
            gc.freeze()  # so that what the worker has made isn't taken for the job's
            signal.set_wakeup_fd(-1)
            processes.die_with_parent()
            self._pid, self._channel = os.getpid(), Channel(descriptor)
            fcntl.fcntl(descriptor, fcntl.F_SETOWN, self._pid)  # a mark that is quick to check
            # If a job's own fork kept it open, our death would not show a job left unread.
            os.register_at_fork(after_in_child=self._channel.socket.close)
            if os.getppid() == self._worker_pid:
                self._work()
            status = 0
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            output.leave(status)

    def _work(self) -> None:
        raise NotImplementedError

    def _current(self) -> Run | None:
        raise NotImplementedError

    def _on_interrupt(self, signum: int, frame: FrameType | None) -> None:
        raise NotImplementedError

    def _job(self, order: Message) -> Job | None:
        """Follow an order, and return any job that it has."""
        if "payload" in order:
            if (showing := (order["queue"], int(time.time()))) != self._showing:
                self._showing = showing
                titles.show(f"Processing {showing[0]} since {showing[1]}")
            return Job(showing[0], order["payload"], order.get("interruptions", 0))
        if "title" in order:
            output.flush()
            self._showing = None
            titles.show(order["title"])
        return None

    def _find(self, job: Job, kind: type[R]) -> R | Result:
        """A Result is that of a job which can't be run."""
        try:
            name = (call := read(job.payload))[0]
        except Exception as error:
            why = error if type(error) is PayloadError else f"the payload can't be read: {error!r}"
            return Result(Failure("PayloadError", str(why)).trimmed())
        function = REGISTRY.get(name.lstrip("\\"))
        if function is None:
            return unknown(job, name, self._config.unknown_job_grace)
        if self._verbose:
            self._log.event("info", f"{name} from {job.queue} started")
        return kind(job, function, call, function.timeout or self._config.job_timeout)

    def _verdict(self, run: Run, error: BaseException | None) -> Result:
        if error is not None and (sentry := sys.modules.get("sentry_sdk")):
            try:
                sentry.capture_exception(error)
            except Exception as refusal:
                self._log.event("warning", f"Sentry could not be told of an error: {refusal!r}")
        if run.timed_out:
            return Result(run.timed_out)
        if error is not None:
            return Result(failure_of(error), run.retry(error))
        if self._verbose:
            self._log.event("info", f"{run.name} from {run.job.queue} done")
        return Result(None, run.retry(None)) if run.function.retries else SUCCESS

    def _set_up(self, loop: Loop) -> None:
        """Before a child's first job."""
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()  # as Python does for its own generator
        buffers.renew_sentry()
        loop.run_hooks(hooks.AFTER_FORK)

    def _tear_down(self, loop: Loop) -> None:
        """At the child's exit."""
        for hook in hooks.CHILD_EXIT:
            try:
                loop.run_hooks([hook])
            except Exception as error:
                lines = ["an exit hook failed:", *app.describe(error)]
                self._log.event("warning", "\n".join(lines))
        if buffers.find():
            buffers.flush()
        buffers.send()

    def _count_attempts(self) -> int:
        if not (run := self._current()):
            return 1
        store = Store(self._config.target)
        with contextlib.closing(store.redis):
            return 1 + run.job.interruptions + delayed.retries_so_far(store, run.job)

    def _leave_if_forked(self, error: BaseException | None) -> None:
        """A fork of the job's own may come back here. It ends as a script would."""
        if os.getpid() == self._pid:
            return
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            output.leave(error.code or 0)
        if error:
            traceback.print_exception(error)
        output.leave(bool(error))

    def _report(self, result: Result, slot: int | None = None, *, last: bool = False) -> None:
        """`last` means that the job has left this process unfit for another."""
        if result is SUCCESS and not last and not self._config.max_memory:
            plain = b'{"done":true}\n' if slot is None else b'{"done":true,"slot":%d}\n' % slot
            return self._send(plain)
        fields: dict[str, Any] = {"slot": slot, "last": last, "retry": result.retry}
        fields["failure"] = result.failure and result.failure[:3]
        if self._config.max_memory:
            fields["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT
        return self._send(encode(done=True, **{name: it for name, it in fields.items() if it}))

    def _send(self, message: bytes) -> None:
        """If a job has closed the channel, its number may be one of the job's own files by now."""
        try:
            intact = fcntl.fcntl(self._channel.fd, fcntl.F_GETOWN) == self._pid
        except OSError:
            intact = False
        if not intact:
            output.leave(CLOSED_STATUS)
        self._channel.write(message)


class Performer(BasePerformer):
    """For one job at a time."""

    def __init__(self, config: WorkerConfig, log: Log) -> None:
        super().__init__(config, log)
        self._loop = Loop()
        self._directory = os.open(".", os.O_RDONLY)  # which outlasts its release's deletion
        self._prepared = False
        self._buffering = buffers.find()
        self._running: Run | None = None  # while the app's code runs

    def _work(self) -> None:
        channel, order = self._channel, Message()
        (poll := select.poll()).register(channel.fd, select.POLLIN)
        while not (order.get("last") or "exit" in order):
            while not channel.messages:
                if self._prepared:
                    poll.poll()  # a blocking read would also be woken as the worker reads
                if not channel.receive():
                    return
            if job := self._job(order := channel.messages.popleft()):
                self._report(self._perform(job))
        self._tear_down(self._loop)

    def _current(self) -> Run | None:
        return self._running

    def _on_interrupt(self, signum: int, frame: FrameType | None) -> None:
        """Where the job was is said first, since it may yet be killed."""
        if (run := self._running) and run.limit and not run.timed_out:
            failure = run.time_out(awaiting(self._loop.task) or traceback.format_stack(frame))
            self._send(encode(stuck=failure.backtrace))
            raise JobTimeout(failure.error)

    def _perform(self, job: Job) -> Result:
        run = self._find(job, Run)
        if not isinstance(run, Run):
            return run
        if run.function.timeout:
            self._send(encode(started=True, timeout=run.limit))
        if self._prepared:
            os.fchdir(self._directory)
        else:
            try:
                self._running = run
                self._set_up(self._loop)
            except BaseException as error:
                self._running = None
                return self._verdict(run, error)
        with own_scope():
            return self._call(run)

    def _call(self, run: Run) -> Result:
        try:
            try:
                self._running = run
                self._loop.run_job(
                    run.function.function, run.name, run.job.queue, *run.arguments()
                )
            finally:
                if not self._prepared and self._config.jobs_per_fork != 1:
                    self._buffering = buffers.find()
                if self._buffering:
                    buffers.flush()
                self._running, self._prepared = None, True
        except BaseException as error:
            self._leave_if_forked(error)
            return self._verdict(run, error)
        self._leave_if_forked(None)
        return self._verdict(run, None)
