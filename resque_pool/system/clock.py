"""Waiting on the manager's clock, which is its reactor. Tests pass Twisted's `task.Clock`."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from twisted.internet.defer import Deferred, DeferredSemaphore
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater

Clock = IReactorTime
T = TypeVar("T")


class Semaphore(DeferredSemaphore):
    """Twisted's runs each waiter inside the last one's release, so many overflow the stack."""

    def __init__(self, clock: Clock, tokens: int = 1) -> None:
        super().__init__(tokens)
        self._clock = clock

    def release(self) -> None:
        self._clock.callLater(0, super().release)


async def sleep(clock: Clock, seconds: float) -> None:
    await deferLater(clock, seconds)


def within(
    clock: Clock, seconds: float, work: Coroutine[Any, Any, T | None]
) -> Deferred[T | None]:
    """Start some work. If it takes any longer, it is cancelled and its result is None."""
    return Deferred.fromCoroutine(work).addTimeout(seconds, clock, lambda *_: None)


async def poll(clock: Clock, condition: Callable[[], object], seconds: float) -> bool:
    """Wait for what no event announces. Return whether it came about in time."""
    deadline = clock.seconds() + seconds
    while not (met := bool(condition())) and clock.seconds() < deadline:
        await sleep(clock, 0.01)
    return met
