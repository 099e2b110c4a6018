"""The loop that gets the next job: settle, take, wait, and ride out Redis's troubles."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from resque_pool.errors import RedisError
from resque_pool.log import Log
from resque_pool.store.outcome import Outcome, give_back
from resque_pool.store.record import Job
from resque_pool.store.shift import Shift

T = TypeVar("T")

POLL_INTERVAL = 0.05  # on a server that refuses CLIENT TRACKING
MAX_BACKOFF = 1.0


class Diner(Protocol):
    """The process that a feed serves: a worker, or its reused child."""

    def hungry(self) -> bool:
        """Does it want a job now?"""

    def leaving(self) -> bool: ...

    def impatient(self) -> bool:
        """Should it leave even with a result that Redis hasn't heard?"""

    def wait(self, seconds: float, descriptors: Sequence[int] = ()) -> None:
        """Sleep until the time is up, a descriptor is readable, or its own state changes."""

    def show_idle(self) -> None: ...


class Feed:
    def __init__(self, shift: Shift, log: Log) -> None:
        self.shift = shift
        self._log = log
        self._complaints: set[str] = set()
        self._backoff = 0.0

    def next_job(self, diner: Diner, outcome: Outcome | None) -> Job | None:
        """Record an outcome, and wait for a job. None means that it is time to leave."""
        shift = self.shift
        while True:
            try:
                hungry = diner.hungry()
                if not hungry and not outcome and not shift.in_doubt and diner.leaving():
                    return None
                job = shift.turn(outcome or (), hungry)
                outcome = None
                if job is None:
                    self._idle(diner, hungry)
                elif diner.hungry():
                    if self._backoff:
                        self._recovered()
                    shift.mark_running(job)
                    return job
                else:
                    outcome = give_back(job)
            except RedisError as error:
                if diner.impatient():
                    return None
                diner.show_idle()
                self._back_off(diner, error)

    def insist(self, diner: Diner, action: Callable[[], T]) -> T | None:
        while True:
            try:
                return action()
            except RedisError as error:
                if diner.impatient():
                    return None
                self._back_off(diner, error)

    def complain(self, error: RedisError) -> None:
        """Say each thing once in an outage."""
        if str(error) not in self._complaints:
            self._complaints.add(str(error))
            self._log.event("warning", f"{error}; trying again until it answers")

    def _idle(self, diner: Diner, hungry: bool) -> None:
        """Return when there is a reason to take a turn."""
        shift, redis = self.shift, self.shift.redis
        if diner.leaving() or (hungry and shift.look()):
            return
        if self._backoff:
            self._recovered()
        while diner.hungry() == hungry and not diner.leaving():
            # First, because news may have come in with a reply, leaving nothing to wait for.
            redis.receive_news()
            if not redis.connected or (hungry and redis.changed):
                return
            diner.show_idle()
            until_beat = shift.beat_due - time.monotonic()
            if until_beat <= 0:
                if shift.beat(idle=hungry):
                    return
            elif hungry and not redis.tracking:
                diner.wait(min(until_beat, POLL_INTERVAL), redis.descriptors())
                if shift.look():
                    return
            else:
                diner.wait(until_beat, redis.descriptors())

    def _back_off(self, diner: Diner, error: RedisError) -> None:
        # One dropped connection is not worth a line in the log, or a wait.
        if self._backoff:
            self.complain(error)
        diner.wait(self._backoff)
        self._backoff = min(self._backoff * 2 or 0.02, MAX_BACKOFF)

    def _recovered(self) -> None:
        if self._complaints:
            self._log.event("info", "Redis answers again")
        self._complaints.clear()
        self._backoff = 0
