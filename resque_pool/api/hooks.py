"""Places for an app to open and close what must not cross a fork."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, NamedTuple, TypeVar


class RunningJob(NamedTuple):
    name: str
    queue: str
    args: list[Any]
    kwargs: dict[str, Any]
    id: str | None = None  # a plain Ruby payload has none
    attempt: int = 1


Hook = TypeVar("Hook", bound=Callable[[], object])
Around = TypeVar("Around", bound=Callable[[RunningJob], Iterator[None] | AsyncIterator[None]])
OnFailure = TypeVar("OnFailure", bound=Callable[[RunningJob, BaseException], object])
AsyncAround = Callable[[RunningJob], contextlib.AbstractAsyncContextManager[None]]

_ASYNC_GENERATOR = 0x200  # a code flag

WORKER_START: list[Callable[[], object]] = []
BEFORE_FORKS: list[Callable[[], object]] = []  # ours: once app code has run in a parent
AFTER_FORK: list[Callable[[], object]] = []
CHILD_EXIT: list[Callable[[], object]] = []
ON_FAILURE: list[Callable[[RunningJob, BaseException], object]] = []
AROUND_JOB: list[Callable[[RunningJob], contextlib.AbstractContextManager[None]]] = []
ASYNC_AROUND_JOB: list[AsyncAround] = []
AROUND_ASYNC_JOB: list[AsyncAround] = []  # ours: only for a job that is awaited
# Ours: for each call that an async job among many hands to the loop's own threads.
AROUND_THREAD_CALL: list[Callable[[], contextlib.ContextDecorator]] = []

concurrent = False  # whether this process runs many jobs at once


def on_worker_start(hook: Hook) -> Hook:
    """Run once in each worker, before it takes a job. An error fails the worker's start."""
    WORKER_START.append(hook)
    return hook


def after_fork(hook: Hook) -> Hook:
    """Run in each job child, before its first job. An error fails that job."""
    AFTER_FORK.append(hook)
    return hook


def on_child_exit(hook: Hook) -> Hook:
    """Run in each job child, after its last job. An error is logged."""
    CHILD_EXIT.insert(0, hook)
    return hook


def on_failure(hook: OnFailure) -> OnFailure:
    """Run once for each job's final failure, kills and timeouts included. An error is logged."""
    ON_FAILURE.append(hook)
    return hook


def around_job(hook: Around) -> Around:
    """Wrap each job in a generator that yields once, as `contextlib.contextmanager` does."""
    function: Any = hook
    if getattr(getattr(hook, "__code__", None), "co_flags", 0) & _ASYNC_GENERATOR:
        ASYNC_AROUND_JOB.append(contextlib.asynccontextmanager(function))
    else:
        AROUND_JOB.append(contextlib.contextmanager(function))
    return hook
