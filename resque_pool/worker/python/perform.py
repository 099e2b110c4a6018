"""Running one job, and judging how it went."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from resque_pool.api import activejob, arguments, hooks, jobs
from resque_pool.api.jobs import REGISTRY, JobFunction
from resque_pool.errors import PayloadError
from resque_pool.protocol.messages import WorkerConfig
from resque_pool.store import delayed, payload
from resque_pool.store.outcome import SUCCESS, Failure, Result, Retry, tally, timed_out, unknown
from resque_pool.store.record import Job
from resque_pool.store.store import Store
from resque_pool.system.log import Log
from resque_pool.worker.python import app, buffers, output
from resque_pool.worker.python.loop import Loop

R = TypeVar("R", bound="Run")
Call = tuple[str, list[Any], dict[str, Any]]  # a class, its arguments and its keywords

_OURS = os.path.dirname(os.path.dirname(__file__))
_NO_SCOPE = contextlib.nullcontext()


class Run:
    """One attempt at a job that is registered."""

    timed_out: Failure | None = None

    def __init__(
        self, job: Job, function: JobFunction[..., Any], call: Call, limit: float | None
    ) -> None:
        self.job = job
        self.function = function
        self.name, self.args, self.kwargs = call
        self.limit = limit

    def arguments(self) -> tuple[Any, Any]:
        return self.function.parameters.read(self.args, self.kwargs)

    def time_out(self, stack: list[str]) -> Failure:
        own = "".join(line for line in stack if _OURS not in line.partition("\n")[0])
        failure = timed_out(self.limit or 0)
        self.timed_out = failure._replace(backtrace=tuple(own.splitlines())).trimmed()
        return self.timed_out


class Judge:
    """What comes before and after a job, however it is run."""

    def __init__(self, log: Log, config: WorkerConfig, current: Callable[[], Run | None]) -> None:
        jobs.count_attempts = lambda: self._count_attempts(current())
        self.verbose = output.verbose()
        self.log = log
        self._config = config

    def find(self, job: Job, kind: type[R]) -> R | Result:
        """A Result is that of a job which can't be run."""
        try:
            name = (call := read(job.payload))[0]
        except Exception as error:
            why = error if type(error) is PayloadError else f"the payload can't be read: {error!r}"
            return Result(Failure("PayloadError", str(why)).trimmed())
        function = REGISTRY.get(name.lstrip("\\"))
        if function is None:
            return unknown(job, name, self._config.unknown_job_grace)
        if self.verbose:
            self.log.event("info", f"{name} from {job.queue} started")
        return kind(job, function, call, function.timeout or self._config.job_timeout)

    def verdict(self, run: Run, error: BaseException | None) -> Result:
        if error is not None and (sentry := sys.modules.get("sentry_sdk")):
            try:
                sentry.capture_exception(error)
            except Exception as refusal:
                self.log.event("warning", f"Sentry could not be told of an error: {refusal!r}")
        if run.timed_out:
            return Result(run.timed_out)
        if error is not None:
            return Result(_failure(error).trimmed(), _retry(run, error))
        if self.verbose:
            self.log.event("info", f"{run.name} from {run.job.queue} done")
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
                self.log.event(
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


def own_scope() -> contextlib.AbstractContextManager[object]:
    """Or what one job told Sentry, such as its user, would go with another job's error."""
    isolate = getattr(sys.modules.get("sentry_sdk"), "isolation_scope", None)
    return isolate() if isolate else _NO_SCOPE


def read(raw: bytes) -> Call:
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
