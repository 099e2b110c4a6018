"""The loop that gets the next job: settle, take, wait, and ride out Redis's troubles."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from resque_pool.errors import RedisError
from resque_pool.protocol.channel import Channel
from resque_pool.store.outcome import Outcome, give_back
from resque_pool.store.record import Job
from resque_pool.store.session import Session, WorkerSession
from resque_pool.system.log import Log

T = TypeVar("T")
S = TypeVar("S", bound=Session)

POLL_INTERVAL = 0.05  # on a server that refuses CLIENT TRACKING
MAX_BACKOFF = 1.0


class Consumer(Protocol):
    """What a fetcher serves: a slot, or a Python worker's reused child."""

    def wants_job(self) -> bool:
        """Does it want a job now?"""

    def leaving(self) -> bool: ...

    def out_of_time(self) -> bool:
        """Should it leave even with a result that Redis hasn't heard?"""

    def wait(self, seconds: float, descriptors: Sequence[int] = ()) -> None:
        """Sleep until the time is up, a descriptor is readable, or its own state changes."""

    def show_idle(self) -> None: ...


class Fetcher(Generic[S]):
    """What lies between turns."""

    def __init__(self, session: S, log: Log, channel: Channel) -> None:
        self.session = session
        self._channel = channel
        self._log = log
        self._complaints: set[str] = set()
        self.backoff = 0.0

    def retry(self, consumer: Consumer, action: Callable[[], T]) -> T | None:
        while True:
            try:
                return action()
            except RedisError as error:
                if consumer.out_of_time():
                    return None
                self.back_off(consumer, error)

    def complain(self, error: RedisError) -> None:
        """Say each thing once in an outage."""
        if str(error) not in self._complaints:
            self._complaints.add(str(error))
            self._log.event("warning", f"{error}; trying again until it answers")

    def idle(self, consumer: Consumer, wants_job: bool, until: Callable[[], object]) -> None:
        """Return when there is a reason to take a turn, or `until` is true."""
        session, redis = self.session, self.session.redis
        if until() or (wants_job and session.look()):
            return
        self.recovered()
        while consumer.wants_job() == wants_job and not until():
            # First, because news may have come in with a reply, leaving nothing to wait for.
            redis.receive_news()
            until_turn = session.turn_due - time.monotonic() if wants_job else math.inf
            if not redis.connected or (wants_job and redis.changed) or until_turn <= 0:
                return
            consumer.show_idle()
            until_beat = session.beat_due - time.monotonic()
            if until_beat <= 0:
                if session.beat(idle=wants_job):
                    return
            elif wants_job and not redis.tracking:
                consumer.wait(min(until_beat, until_turn, POLL_INTERVAL), redis.descriptors())
                if session.look():
                    return
            else:
                consumer.wait(min(until_beat, until_turn), redis.descriptors())

    def back_off(self, consumer: Consumer, error: RedisError) -> None:
        # One dropped connection is not worth a line in the log, or a wait.
        if self.backoff:
            self.complain(error)
            self._channel.send(trouble=str(error))
        consumer.wait(self.backoff)
        self.backoff = min(self.backoff * 2 or 0.02, MAX_BACKOFF)

    def recovered(self) -> None:
        if self._complaints:
            self._log.event("info", "Redis answers again")
            self._channel.send(trouble="")
        self._complaints.clear()
        self.backoff = 0


def next_job(
    fetcher: Fetcher[WorkerSession], consumer: Consumer, outcome: Outcome | None
) -> Job | None:
    """Record a slot's outcome, and wait for a job. None means that it is time to leave."""
    session = fetcher.session
    while True:
        try:
            wants_job = consumer.wants_job()
            if not wants_job and not outcome and not session.in_doubt and consumer.leaving():
                return None
            job = session.turn(outcome or (), wants_job)
            outcome = None
            if job is None:
                fetcher.idle(consumer, wants_job, consumer.leaving)
            elif consumer.wants_job():
                if fetcher.backoff:
                    fetcher.recovered()
                return job
            else:
                outcome = give_back(job)
        except RedisError as error:
            if consumer.out_of_time():
                return None
            consumer.show_idle()
            fetcher.back_off(consumer, error)
