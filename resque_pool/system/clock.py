"""The manager's clock. Tests pass Twisted's `task.Clock` in its place."""

from __future__ import annotations

import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from twisted.internet.defer import Deferred, DeferredSemaphore
from twisted.internet.interfaces import IDelayedCall
from twisted.internet.task import deferLater

T = TypeVar("T")


class Clock:
    """The reactor's timers with a monotonic time, since `reactor.seconds` is the wall clock."""

    def __init__(self, reactor: Any) -> None:
        self.seconds = time.monotonic
        self.callLater: Callable[..., IDelayedCall] = reactor.callLater


class Semaphore(DeferredSemaphore):
    """Twisted's runs each waiter inside the last one's release, so many overflow the stack."""

    def __init__(self, clock: Any, tokens: int = 1) -> None:
        super().__init__(tokens)
        self._clock = clock

    def release(self) -> None:
        self._clock.callLater(0, super().release)


async def sleep(clock: Any, seconds: float) -> None:
    await deferLater(clock, seconds)


def within(clock: Any, seconds: float, work: Coroutine[Any, Any, T | None]) -> Deferred[T | None]:
    """Start some work. If it takes any longer, it is cancelled and its result is None."""
    return Deferred.fromCoroutine(work).addTimeout(seconds, clock, lambda *_: None)


async def poll(clock: Clock, condition: Callable[[], object], seconds: float) -> bool:
    """Wait for what no event announces. Return whether it came about in time."""
    deadline = clock.seconds() + seconds
    while not (met := bool(condition())) and clock.seconds() < deadline:
        await sleep(clock, 0.01)
    return met
