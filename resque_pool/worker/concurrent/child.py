"""
The job child. Its main thread runs the event loop, and another takes its turns.

Waking that thread would cost more than a tiny job does. So while the queues keep every slot
full, it lends out its lock, and whichever thread has run out of short jobs takes the next turn.
It takes the lock back as soon as that stops.
"""

from __future__ import annotations

import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from resque_pool.errors import RedisError
from resque_pool.protocol.channel import Channel
from resque_pool.protocol.messages import WorkerConfig
from resque_pool.store.concurrent_session import MAX_OTHERS, MAX_SLOTS, ConcurrentSession
from resque_pool.store.outcome import SUCCESS, Outcome, Result, give_back, settle
from resque_pool.store.record import Job
from resque_pool.system.log import Log
from resque_pool.worker.concurrent.performer import ConcurrentPerformer
from resque_pool.worker.concurrent.slots import FINISHED, Slots
from resque_pool.worker.fetcher import Fetcher
from resque_pool.worker.python import app, buffers
from resque_pool.worker.python.child import BUSY, BaseChild, flush_output
from resque_pool.worker.python.parent import CLEAN_UP_LIMIT
from resque_pool.worker.python.shared_state import (
    ASKED,
    BEAT_DUE,
    EXITING,
    HOLD,
    LAST_TURN,
    LEAVE,
    UNKNOWN_TURNS,
    SharedState,
)

_TICK = 0.002  # seconds between looks at how a loan of the lock is going


class _Request(NamedTuple):
    """The arguments of a turn, which are kept until Redis has answered."""

    succeeded: list[int]
    others: dict[int, Outcome]
    free: list[int]


class ConcurrentChild(BaseChild[ConcurrentSession]):
    def __init__(
        self,
        config: WorkerConfig,
        shared: SharedState,
        fetcher: Fetcher[ConcurrentSession],
        link: int,
        slots: Slots,
        log: Log,
        worker_pid: int,
    ) -> None:
        super().__init__(config, shared, fetcher, link)
        self._worker_pid = worker_pid  # this is made after the fork
        self._session = fetcher.session
        self._slots = slots
        self._performer = ConcurrentPerformer(config, shared, slots, log, self)
        self._free = list(range(slots.count))  # the lowest first, so that few are ever touched
        self._done: deque[tuple[int, Job, Result | None]] = deque()  # None: it goes back
        self._request: _Request | None = None
        self._lock = threading.Lock()  # for the session, and all of the above but `_done`
        self.lent = False
        self._woken = False
        self._wake, self._waker = os.pipe()
        self._buffering = False
        self._worked = False

    def work(self, channel: Channel) -> None:
        self._channel = channel
        try:
            self._performer.begin()
        except BaseException as error:
            channel.send(error=app.summarize(error))
            raise SystemExit from None
        # Only now: a file that a job opens may be in its use, and would hold up every turn.
        self._buffering = buffers.find()
        self._shared.words[ASKED] = self._session.turns + 1
        self._shared.words[LAST_TURN] = UNKNOWN_TURNS
        self._session.reconnect()
        self._lock.acquire()
        threading.Thread(target=self._fetch_until_over, name="fetcher", daemon=True).start()
        self._performer.run()

    def _finish(self) -> None:
        self._performer.finish()

    # For the performer, on any thread.

    def finished(self, slot: int, job: Job, result: Result) -> None:
        slots = self._slots
        if result is not SUCCESS:
            slots.note(slot, result)
        slots.progress[slot] = FINISHED
        slots.deadlines[slot] = 0
        self._done.append((slot, job, result))

    def take_turn(self) -> None:
        """For a thread with nothing else to do. If another has the lock, that will see to it."""
        if self._done and self._lock.acquire(blocking=False):
            try:
                self._turn(inline=True)
                if not self._session.full:
                    self.wake()
            except RedisError:
                self.wake()  # the request is kept, and the fetcher repeats it
            finally:
                self._lock.release()
        elif not self.lent:
            self.wake()

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            os.write(self._waker, b".")

    def retire(self) -> None:
        """Take no more jobs."""
        self._shared.words[LEAVE] = 1

    # For the fetcher.

    def wants_job(self) -> bool:
        room = bool(self._free or self._done)
        return room and self._may_take() and not self._performer.stalled

    def leaving(self) -> bool:
        return self._left == 0 or bool(self._shared.words[LEAVE])

    def wait(self, seconds: float, descriptors: Sequence[int] = ()) -> None:
        self._sleep(seconds, descriptors)

    def show_idle(self) -> None:
        if len(self._free) == self._slots.count:
            super().show_idle()

    def _paused(self) -> bool:
        return bool(self._shared.words[HOLD]) or super()._paused()

    def _may_take(self) -> bool:
        words = self._shared.words
        return self._left != 0 and not words[LEAVE] and not words[HOLD]

    def _sleep(self, seconds: float, descriptors: Sequence[int] = ()) -> bool:
        """Return whether anything woke it."""
        self._shared.times[BEAT_DUE] = self._session.beat_due
        poll = select.poll()
        for descriptor in (self._link, self._wake, *descriptors):
            poll.register(descriptor, select.POLLIN)
        ready = poll.poll(max(seconds, 0) * 1000)
        for descriptor, _ in ready:
            if descriptor in (self._link, self._wake):
                os.read(descriptor, 4096)
        self._woken = False
        if self.out_of_time():
            self._left = 0
        return bool(ready)

    def _fetch_until_over(self) -> None:
        try:
            self._fetch()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            flush_output()
            os._exit(1)
        if len(self._free) == self._slots.count and not self._session.in_doubt:
            self._shared.words[LAST_TURN] = self._session.turns
        self._shared.times[EXITING] = time.monotonic()
        self._performer.stop()

    def _fetch(self) -> None:
        session, fetcher = self._session, self._fetcher
        while not self._over():
            try:
                self._turn(inline=False)
                if fetcher.backoff and session.full:
                    fetcher.recovered()
                if session.full and not self._free:
                    self._lend()
                if session.beat_due <= time.monotonic() and not self._request:
                    session.beat()
                if not (self._request or (session.full and self._free)):
                    fetcher.idle(self, self.wants_job(), lambda: self._done or self._over())
            except RedisError as error:
                if self.out_of_time():
                    return
                self.show_idle()
                fetcher.back_off(self, error)

    def _over(self) -> bool:
        """Jobs that have timed out and won't end are left for the worker to kill."""
        request = self._request
        if not self.leaving() or self._done or self._session.in_doubt:
            return False
        if request and (request.succeeded or request.others):
            return False
        stuck = self._slots.overdue(time.monotonic() - CLEAN_UP_LIMIT)
        return len(self._free) + len(stuck) == self._slots.count

    def _lend(self) -> None:
        session = self._session
        if not self._performer.short:
            return
        self.lent = True
        self._lock.release()
        while True:
            turns = session.turns
            woken = self._sleep(_TICK)
            self._performer.hurry()
            if woken or session.turns == turns or session.beat_due <= time.monotonic():
                break
        self.lent = False
        self._lock.acquire()
        self._performer.hurry()

    def _turn(self, *, inline: bool) -> None:
        request = self._request = self._request or self._ask()
        jobs = self._session.turn(*request)
        self._request = None
        settled = [*request.succeeded, *request.others]
        self._free = [*settled, *self._free][len(jobs) :]
        taken = list(zip(request.free, jobs, strict=False))
        if not taken:
            return None
        if not self._may_take():
            self._done += ((slot, job, None) for slot, job in reversed(taken))
            return self.wake()
        if self._left > 0:
            self._left -= len(jobs)
        self._show_job(jobs[-1].queue)
        if self._told is not BUSY:
            self._tell(BUSY)
        if not self._worked:
            self._worked = True
            self._channel.send(worked=True)
        for job in jobs:
            if not job.payload.endswith(b"]}"):
                self._session.mark_running(job)
        return self._performer.start(taken, inline=inline)

    def _ask(self) -> _Request:
        session, done, progress = self._session, self._done, self._slots.progress
        succeeded: list[int] = []
        others: dict[int, Outcome] = {}
        turn = self._shared.words[ASKED] = session.turns + 1
        while done and len(succeeded) < MAX_SLOTS and len(others) < MAX_OTHERS:
            slot, job, result = done.popleft()
            if result is None:
                others[slot] = give_back(job)
                continue
            progress[slot] = turn
            if result is SUCCESS and job.payload.endswith(b"]}"):  # and so has no PHP status
                succeeded.append(slot)
            else:
                others[slot] = settle(job, result, session.ids[slot], self._config.requeue)
        if succeeded or others:
            self._after_jobs()
        room = MAX_SLOTS if self._left < 0 else min(self._left, MAX_SLOTS)
        free = [*succeeded, *others, *self._free[:room]][:room]
        if not self._may_take() or self._performer.stalled:
            free = []
        return _Request(succeeded, others, free)

    def _after_jobs(self) -> None:
        if self._buffering:
            buffers.flush()
        if self._config.max_memory:
            self._check_memory()
