"""What a job can say and ask while it runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from resque_pool.config import values


class Running(Protocol):
    attempt: int

    @property
    def id(self) -> str | None: ...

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
    if job := current():
        job.note_progress(_plain(done), None if total is None else _plain(total))


def _plain(number: float) -> float:
    """It may be NumPy's, or a Decimal. One that is not finite raises."""
    return int(number) if int(number) == number else float(number)
