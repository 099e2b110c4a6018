"""Running one job, and judging how it went."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from types import FrameType
from typing import Any

from resque_pool.errors import PayloadError
from resque_pool.protocol.messages import WorkerConfig
from resque_pool.store import delayed, payload
from resque_pool.store.outcome import SUCCESS, Failure, Result, Retry, tally, timed_out, unknown
from resque_pool.store.record import Job
from resque_pool.store.store import Store
from resque_pool.system.log import Log
from resque_pool.worker.python import activejob, app, arguments, buffers, hooks, jobs, output
from resque_pool.worker.python.jobs import REGISTRY, JobFunction, JobTimeout
from resque_pool.worker.python.loop import Loop
from resque_pool.worker.python.shared_state import TIMEOUT, SharedState

_OURS = os.path.dirname(os.path.dirname(__file__))


class Performer:
    """Made in the worker, and used in its children."""

    def __init__(self, shared: SharedState, log: Log, config: WorkerConfig) -> None:
        jobs.count_attempts = self._count_attempts
        self._shared = shared
        self._log = log
        self._config = config
        self._verbose = output.verbose()
        self._loop = Loop()
        self._prepared = False
        self._buffering = buffers.find()
        self._job: Job | None = None  # while the app's code runs
        self._timed_out: Failure | None = None
        self.spent = False  # whether a job has left this process unfit for another

    def perform(self, job: Job) -> Result:
        try:
            name, args, kwargs = read(job.payload)
        except PayloadError as error:
            return self._failed("", job, Failure("PayloadError", str(error)), None)
        function = REGISTRY.get(name.lstrip("\\"))
        if function is None:
            failure, retry, *_ = unknown(job, name, self._config.unknown_job_grace)
            assert failure
            return self._failed(name, job, failure, retry)
        if function.timeout:
            self._shared.times[TIMEOUT] = function.timeout
        if self._verbose:
            self._log.event("info", f"{name} from {job.queue} started")
        try:
            self._run(job, function, name, args, kwargs)
        except BaseException as error:
            self.spent |= self._loop.spoiled
            if sentry := sys.modules.get("sentry_sdk"):
                sentry.capture_exception(error)
            if not self._timed_out:
                return self._failed(name, job, _failure(error), _retry(function, job, error))
        if self._timed_out:
            return self._failed(name, job, self._timed_out, None)
        if self._verbose:
            self._log.event("info", f"{name} from {job.queue} done")
        return Result(None, _retry(function, job, None)) if function.retries else SUCCESS

    def interrupt(self, frame: FrameType | None) -> None:
        """For a signal handler. Where the job was is noted first, since it may yet be killed."""
        if self._job and not self._timed_out:
            lines = self._loop.awaiting() or traceback.format_stack(frame)
            own = "".join(line for line in lines if _OURS not in line.partition("\n")[0])
            failure = timed_out(self._shared.times[TIMEOUT])
            self._timed_out = failure._replace(backtrace=tuple(own.splitlines())).trimmed()
            self.spent = True
            self._shared.note(Result(self._timed_out))
            raise JobTimeout(failure.error)

    def finish(self) -> None:
        """At the child's exit."""
        for hook in hooks.CHILD_EXIT:
            try:
                self._loop.run_hooks([hook])
            except Exception as error:
                self._log.event(
                    "warning", "\n".join(["an exit hook failed:", *app.describe(error)])
                )
        if buffers.find():
            buffers.flush()
        buffers.send()

    def _run(
        self, job: Job, function: JobFunction[..., Any], name: str, args: Any, kwargs: Any
    ) -> None:
        self._job, first = job, not self._prepared
        try:
            if first:
                if numpy_random := sys.modules.get("numpy.random"):
                    numpy_random.seed()  # as Python does for its own generator
                self._loop.run_hooks(hooks.AFTER_FORK)
                self._prepared = True
            if function.parameters.types:
                args, kwargs = function.parameters.read(args, kwargs)
            self._loop.run_job(function.function, name, job.queue, args, kwargs)
        finally:
            if first and self._config.jobs_per_fork != 1:
                self._buffering = buffers.find()
            if self._buffering:
                buffers.flush()
            self._job = None

    def _count_attempts(self) -> int:
        if not (job := self._job):
            return 1
        store = Store(self._config.target)
        with contextlib.closing(store.redis):
            return 1 + job.interruptions + delayed.retries_so_far(store, job)

    def _failed(self, name: str, job: Job, failure: Failure, retry: Retry | None) -> Result:
        failure = failure.trimmed()
        self._log.event("warning", failure.report(name, job.queue))
        return Result(failure, retry)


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
    return Failure(type(error).__name__, message, tuple(app.describe(error)))


def _retry(function: JobFunction[..., Any], job: Job, error: BaseException | None) -> Retry | None:
    if not function.retries:
        return None
    limit = function.retries if isinstance(error, function.retry_on) else 0
    jitter = 1 + os.urandom(1)[0] / 1024  # up to a quarter more, and never less
    return Retry(tally(job), limit, function.retry_delay * jitter, growth=2)
