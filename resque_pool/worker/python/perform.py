"""Running one job, and judging how it went."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Awaitable
from typing import Any

from resque_pool.errors import PayloadError
from resque_pool.store import payload
from resque_pool.store.outcome import SUCCESS, Failure, Result, Retry, tally, unknown
from resque_pool.store.record import Job
from resque_pool.system.log import Log
from resque_pool.worker.python import activejob, app, hooks, output
from resque_pool.worker.python.jobs import REGISTRY, JobFunction
from resque_pool.worker.python.shared_state import TIMEOUT, SharedState


class Performer:
    """Made in the worker, and used in its children."""

    def __init__(self, shared: SharedState, log: Log, unknown_job_grace: float | None) -> None:
        self._shared = shared
        self._log = log
        self._grace = unknown_job_grace
        self._verbose = output.verbose()
        self._loop: Any = None
        self.prepared = not hooks.AFTER_FORK

    def perform(self, job: Job) -> Result:
        try:
            name, args, kwargs = _read(job.payload)
        except PayloadError as error:
            return self._failed("", job, Failure("PayloadError", str(error)), None)
        function = REGISTRY.get(name.lstrip("\\"))
        if function is None:
            failure, retry, *_ = unknown(job, name, self._grace)
            assert failure
            return self._failed(name, job, failure, retry)
        if function.timeout:
            self._shared.times[TIMEOUT] = function.timeout
        if self._verbose:
            self._log.event("info", f"{name} from {job.queue} started")

        try:
            if not self.prepared:
                hooks.run(hooks.AFTER_FORK)
                self.prepared = True
            if hooks.AROUND_JOB:
                with contextlib.ExitStack() as stack:
                    for hook in hooks.AROUND_JOB:
                        stack.enter_context(hook(hooks.RunningJob(name, job.queue, args)))
                    self._call(function, args, kwargs)
            else:
                self._call(function, args, kwargs)
        except BaseException as error:
            return self._failed(name, job, _failure(error), _retry(function, job, error))
        if self._verbose:
            self._log.event("info", f"{name} from {job.queue} done")
        return Result(None, _retry(function, job, None)) if function.retries else SUCCESS

    def _call(
        self, function: JobFunction[..., Any], args: list[Any], kwargs: dict[str, Any]
    ) -> None:
        result = function.function(*args, **kwargs)
        if result is not None and isinstance(result, Awaitable):
            import asyncio

            # One loop for the child's life, because clients that jobs keep are bound to it.
            self._loop = self._loop or asyncio.new_event_loop()
            self._loop.run_until_complete(result)

    def _failed(self, name: str, job: Job, failure: Failure, retry: Retry | None) -> Result:
        failure = failure.trimmed()
        self._log.event("warning", failure.headline(name, job.queue))
        return Result(failure, retry)


def _read(raw: bytes) -> tuple[str, list[Any], dict[str, Any]]:
    fields = payload.decode(raw)
    name, args = fields.get("class"), fields.get("args")
    kwargs: dict[str, Any] = {}
    if type(args) is not list:
        if args is not None:
            raise PayloadError("the payload's args should be a list")
        args = []
    if name == payload.ACTIVE_JOB:
        name, args, kwargs = activejob.unwrap(args)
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
