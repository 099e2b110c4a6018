"""Places for an app to open and close what must not cross a fork."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar


class RunningJob(NamedTuple):
    name: str
    queue: str
    args: list[Any]


Hook = TypeVar("Hook", bound=Callable[[], object])
Around = TypeVar("Around", bound=Callable[[RunningJob], Iterator[None]])

WORKER_START: list[Callable[[], object]] = []
BEFORE_FORKS: list[Callable[[], object]] = []  # ours: once app code has run in a parent
AFTER_FORK: list[Callable[[], object]] = []
CHILD_EXIT: list[Callable[[], object]] = []  # ours
AROUND_JOB: list[Callable[[RunningJob], contextlib.AbstractContextManager[None]]] = []


def on_worker_start(hook: Hook) -> Hook:
    """Run once in each worker, before it takes a job. An error fails the worker's start."""
    WORKER_START.append(hook)
    return hook


def after_fork(hook: Hook) -> Hook:
    """Run in each job child, before its first job. An error fails that job."""
    AFTER_FORK.append(hook)
    return hook


def around_job(hook: Around) -> Around:
    """Wrap each job in a generator that yields once, as `contextlib.contextmanager` does."""
    AROUND_JOB.append(contextlib.contextmanager(hook))
    return hook


def run(hooks: list[Callable[[], object]]) -> None:
    for hook in hooks:
        hook()
