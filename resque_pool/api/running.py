"""What a job can say and ask while it runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol

from resque_pool.config import values


class Running(Protocol):
    attempt: int

    @property
    def batch(self) -> str: ...

    def note_progress(self, done: float, total: float | None) -> None: ...


current: Callable[[], Running | None] = lambda: None  # noqa: E731 - a worker replaces it


class JobTimeout(BaseException):
    """Raised in a job whose time is up, or that is cancelled. `except Exception` misses it."""


class Retry(Exception):
    """Raise it to have the job run again later. That is neither a success nor a failure."""

    def __init__(self, after: values.Duration = "10s") -> None:
        super().__init__(after)
        self.after = values.seconds(after)

    def __str__(self) -> str:
        return "the job asked for another attempt"


def attempt() -> int:
    """Which attempt at the running job this is, from 1. Retries and requeues both count."""
    return job.attempt if (job := current()) else 1


def progress(done: float, total: float | None = None) -> None:
    """Say how far a tracked job has come. It never waits for Redis."""
    numbers = (done, done if total is None else total)
    if not all(isinstance(each, int | float) and math.isfinite(each) for each in numbers):
        raise TypeError(f"progress takes numbers, not {done!r} and {total!r}")
    if job := current():
        job.note_progress(done, total)
