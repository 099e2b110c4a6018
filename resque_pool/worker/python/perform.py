"""One attempt at a job: reading its payload, and what follows if it fails."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from typing import Any

from resque_pool.api import activejob, arguments
from resque_pool.api.jobs import JobFunction
from resque_pool.errors import PayloadError
from resque_pool.store import payload
from resque_pool.store.outcome import Failure, Retry, tally, timed_out
from resque_pool.store.record import Job
from resque_pool.worker.python import app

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

    def retry(self, error: BaseException | None) -> Retry | None:
        function = self.function
        if not function.retries:
            return None
        limit = function.retries if isinstance(error, function.retry_on) else 0
        jitter = 1 + os.urandom(1)[0] / 1024  # up to a quarter more, and never less
        return Retry(tally(self.job), limit, function.retry_delay * jitter, growth=2)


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


def failure_of(error: BaseException) -> Failure:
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
    return Failure(type(error).__name__, message, tuple(lines)).trimmed()
