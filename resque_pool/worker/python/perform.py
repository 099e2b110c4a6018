"""Running one job, and judging how it went."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from resque_pool.errors import PayloadError
from resque_pool.protocol.messages import WorkerConfig
from resque_pool.store import delayed, payload
from resque_pool.store.outcome import SUCCESS, Failure, Result, Retry, tally, timed_out, unknown
from resque_pool.store.record import Job
from resque_pool.store.store import Store
from resque_pool.system.log import Log
from resque_pool.worker.python import activejob, app, arguments, buffers, hooks, jobs, output
from resque_pool.worker.python.jobs import REGISTRY, JobFunction, JobTimeout
from resque_pool.worker.python.loop import Loop, awaiting
from resque_pool.worker.python.shared_state import TIMEOUT, SharedState

R = TypeVar("R", bound="Run")

_OURS = os.path.dirname(os.path.dirname(__file__))


class Run:
    """One attempt at a job that is registered."""

    timed_out: Failure | None = None

    def __init__(
        self, job: Job, function: JobFunction[..., Any], name: str, args: Any, kwargs: Any
    ) -> None:
        self.job = job
        self.function = function
        self.name = name
        self.args = args
        self.kwargs = kwargs

    def arguments(self) -> tuple[Any, Any]:
        parameters = self.function.parameters
        return (
            parameters.read(self.args, self.kwargs)
            if parameters.types
            else (self.args, self.kwargs)
        )

    def time_out(self, limit: float, stack: list[str]) -> Failure:
        own = "".join(line for line in stack if _OURS not in line.partition("\n")[0])
        self.timed_out = timed_out(limit)._replace(backtrace=tuple(own.splitlines())).trimmed()
        return self.timed_out


class Judge:
    """What comes before and after a job, however it is run."""

    def __init__(self, log: Log, config: WorkerConfig, current: Callable[[], Run | None]) -> None:
        jobs.count_attempts = lambda: self._count_attempts(current())
        self.verbose = output.verbose()
        self._log = log
        self._config = config

    def find(self, job: Job, kind: type[R]) -> R | Result:
        """A Result is that of a job which can't be run."""
        try:
            name, args, kwargs = read(job.payload)
        except Exception as error:
            why = (
                str(error)
                if isinstance(error, PayloadError)
                else f"the payload can't be read: {error!r}"
            )
            return self._failed("", job, Failure("PayloadError", why), None)
        function = REGISTRY.get(name.lstrip("\\"))
        if function is None:
            failure, retry, *_ = unknown(job, name, self._config.unknown_job_grace)
            assert failure
            return self._failed(name, job, failure, retry)
        if self.verbose:
            self._log.event("info", f"{name} from {job.queue} started")
        return kind(job, function, name, args, kwargs)

    def verdict(self, run: Run, error: BaseException | None) -> Result:
        if error is not None and (sentry := sys.modules.get("sentry_sdk")):
            with contextlib.suppress(Exception):
                sentry.capture_exception(error)
        if run.timed_out:
            return self._failed(run.name, run.job, run.timed_out, None)
        if error is not None:
            return self._failed(run.name, run.job, _failure(error), _retry(run, error))
        if self.verbose:
            self._log.event("info", f"{run.name} from {run.job.queue} done")
        return Result(None, _retry(run, None)) if run.function.retries else SUCCESS

    def begin(self, loop: Loop) -> None:
        """Before a child's first job."""
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()  # as Python does for its own generator
        buffers.renew_sentry()
        loop.run_hooks(hooks.AFTER_FORK)

    def finish(self, loop: Loop) -> None:
        """At the child's exit."""
        for hook in hooks.CHILD_EXIT:
            try:
                loop.run_hooks([hook])
            except Exception as error:
                self._log.event(
                    "warning", "\n".join(["an exit hook failed:", *app.describe(error)])
                )
        if buffers.find():
            buffers.flush()
        buffers.send()

    def _count_attempts(self, run: Run | None) -> int:
        if not run:
            return 1
        store = Store(self._config.target)
        with contextlib.closing(store.redis):
            return 1 + run.job.interruptions + delayed.retries_so_far(store, run.job)

    def _failed(self, name: str, job: Job, failure: Failure, retry: Retry | None) -> Result:
        failure = failure.trimmed()
        self._log.event("warning", failure.report(name, job.queue))
        return Result(failure, retry)


class Performer:
    """It runs one job at a time. It is made in the worker, and used in its children."""

    def __init__(self, shared: SharedState, log: Log, config: WorkerConfig) -> None:
        self._judge = Judge(log, config, lambda: self._running)
        self._shared = shared
        self._reused = config.jobs_per_fork != 1
        self._loop = Loop()
        self._prepared = False
        self._buffering = buffers.find()
        self._running: Run | None = None  # while the app's code runs
        self.spent = False  # whether a job has left this process unfit for another

    def perform(self, job: Job) -> Result:
        run = self._judge.find(job, Run)
        if not isinstance(run, Run):
            return run
        if run.function.timeout:
            self._shared.times[TIMEOUT] = run.function.timeout
        if not self._prepared:
            try:
                self._running = run
                self._judge.begin(self._loop)
            except BaseException as error:
                self._running = None
                return self._judge.verdict(run, error)
        if "sentry_sdk" not in sys.modules:
            return self._call(run)
        with own_scope():
            return self._call(run)

    def interrupt(self, frame: FrameType | None) -> None:
        """For a signal handler. Where the job was is noted first, since it may yet be killed."""
        if (run := self._running) and not run.timed_out:
            stack = awaiting(self._loop.task) or traceback.format_stack(frame)
            failure = run.time_out(self._shared.times[TIMEOUT], stack)
            self.spent = True
            self._shared.note(Result(failure))
            raise JobTimeout(failure.error)

    def finish(self) -> None:
        self._judge.finish(self._loop)

    def _call(self, run: Run) -> Result:
        try:
            try:
                self._running = run
                self._loop.run_job(
                    run.function.function, run.name, run.job.queue, *run.arguments()
                )
            finally:
                if not self._prepared and self._reused:
                    self._buffering = buffers.find()
                if self._buffering:
                    buffers.flush()
                self._running, self._prepared = None, True
        except BaseException as error:
            self.spent |= self._loop.spoiled
            return self._judge.verdict(run, error)
        return self._judge.verdict(run, None)


def own_scope() -> contextlib.AbstractContextManager[object]:
    """Or what one job told Sentry, such as its user, would go with another job's error."""
    isolate = getattr(sys.modules["sentry_sdk"], "isolation_scope", contextlib.nullcontext)
    return isolate()


def read(raw: bytes) -> tuple[str, list[Any], dict[str, Any]]:
    """A payload's class, arguments and keywords."""
    fields = payload.decode(raw)
    name, args = fields.get("class"), fields.get("args")
    if type(args) is not list:
        if args is not None:
            raise PayloadError("the payload's args should be a list")
        args = []
    if name == payload.ACTIVE_JOB:
        name, args, kwargs = activejob.unwrap(args)
    else:
        args, kwargs = arguments.split(args) if args else (args, {})
    if type(name) is not str:
        raise PayloadError("the payload has no class")
    return name, args, kwargs


def _failure(error: BaseException) -> Failure:
    try:
        message = str(error)
    except Exception:
        message = "(the error's own __str__ failed)"
    if isinstance(error, SystemExit):
        message = f"the job called sys.exit({message})"
    try:
        lines = app.describe(error)
    except Exception:  # as when its __getattr__ raises a KeyError
        lines = "".join(traceback.format_tb(error.__traceback__)).splitlines()
    return Failure(type(error).__name__, message, tuple(lines))


def _retry(run: Run, error: BaseException | None) -> Retry | None:
    function = run.function
    if not function.retries:
        return None
    limit = function.retries if isinstance(error, function.retry_on) else 0
    jitter = 1 + os.urandom(1)[0] / 1024  # up to a quarter more, and never less
    return Retry(tally(run.job), limit, function.retry_delay * jitter, growth=2)
