"""
One thread that takes the turns of every slot whose reused child is running short jobs.

Threads that each make a few system calls for each job spend a third of their time passing the
interpreter's lock around. So such a slot lends itself to the batcher, which knows only the
plain case: a success, and then the next job. At anything else the slot takes over again. It
can always do that by repeating the last turn, since a repeat changes nothing.
"""

from __future__ import annotations

import os
import select
import threading
import time
from collections import deque
from typing import Protocol

from resque_pool.config.endpoint import Endpoint
from resque_pool.errors import RedisError
from resque_pool.store.connection import Connection

_LOAN = 0.25  # seconds, after which a slot sees to its timeouts and heartbeats
_CHECK = 0.02
_TIMEOUT = 0.5  # for Redis. It is short because a slot hears no signal while it waits.
_REST = 5  # after trouble with Redis


class Batched(Protocol):
    def next_turn(self) -> bytes | None:
        """Its child has said something. Return the packed turn that follows, if all is plain."""

    def take(self, reply: object) -> bool:
        """Give the child the job in the turn's reply, if there is one."""


class _Loan:
    def __init__(self, slot: Batched, child: int, others: list[int], until: float) -> None:
        self.slot = slot
        self.child = child
        self.descriptors = [child, *others]
        self.until = min(until, time.monotonic() + _LOAN)
        self.asked_at = 0.0  # while a turn of its own is unanswered
        self.recalled = False
        self.returned = threading.Event()


class Batcher:
    def __init__(self, endpoint: Endpoint) -> None:
        self._redis = Connection(endpoint, _TIMEOUT)
        self._redis_descriptors: list[int] = []
        self._new: deque[_Loan] = deque()
        self._loans: dict[int, _Loan] = {}  # by each of their descriptors
        self._asked: deque[_Loan] = deque()
        self._rest_until = 0.0
        self._poll = select.poll()
        self._wake, self._waker = os.pipe()
        self._poll.register(self._wake, select.POLLIN)
        threading.Thread(target=self._run, daemon=True).start()

    def lend(self, slot: Batched, child: int, others: list[int], until: float) -> None:
        """Return at `until`, or when `others` have news, or when a job or turn isn't plain."""
        if time.monotonic() >= self._rest_until:
            self._new.append(loan := _Loan(slot, child, others, until))
            os.write(self._waker, b".")
            loan.returned.wait()

    def _run(self) -> None:
        check_at = 0.0
        while True:
            try:
                self._step()
                if (now := time.monotonic()) >= check_at:
                    check_at = now + _CHECK
                    self._check(now)
            except Exception:  # whatever it is, each slot will meet it for itself, and say so
                self._give_up()

    def _step(self) -> None:
        turns = []
        for descriptor, _ in self._poll.poll(
            _CHECK * 1000 if self._loans or self._asked else None
        ):
            if loan := self._loans.get(descriptor):
                plain = descriptor == loan.child and not loan.asked_at
                if plain and (turn := loan.slot.next_turn()):
                    turns.append(turn)
                    loan.asked_at = time.monotonic()
                    self._asked.append(loan)
                else:
                    self._recall(loan)
            elif descriptor == self._wake:
                os.read(self._wake, 4096)
                self._admit()
            elif descriptor in self._redis_descriptors:
                self._read_replies(descriptor)
        if turns:
            self._redis.send(b"".join(turns))

    def _read_replies(self, descriptor: int) -> None:
        if descriptor != self._redis_descriptors[0]:
            raise RedisError("a Sentinel tells of a failover")
        for reply in self._redis.replies():
            loan = self._asked[0]
            plain = not loan.recalled and loan.slot.take(reply)
            self._asked.popleft().asked_at = 0
            if not plain:
                self._recall(loan)

    def _admit(self) -> None:
        while self._new:
            loan = self._new.popleft()
            for descriptor in loan.descriptors:
                self._loans[descriptor] = loan
                self._poll.register(descriptor, select.POLLIN)
        if not self._redis_descriptors:
            self._redis.raw()
            self._redis_descriptors = self._redis.descriptors()
            for descriptor in self._redis_descriptors:
                self._poll.register(descriptor, select.POLLIN)

    def _recall(self, loan: _Loan) -> None:
        """Give it back now or, if it has asked for a turn, once that is answered."""
        if not loan.recalled:
            loan.recalled = True
            for descriptor in loan.descriptors:
                if self._loans.get(descriptor) is loan:  # a closed one's number may be another's
                    del self._loans[descriptor]
                    self._poll.unregister(descriptor)
        if not loan.asked_at:
            loan.returned.set()

    def _check(self, now: float) -> None:
        if self._asked and now > self._asked[0].asked_at + _TIMEOUT:
            raise RedisError("timed out")
        for loan in {loan for loan in self._loans.values() if now >= loan.until}:
            self._recall(loan)

    def _give_up(self) -> None:
        if self._loans or self._asked:  # otherwise Redis has only closed an idle connection
            self._rest_until = time.monotonic() + _REST
        while self._redis_descriptors:
            self._poll.unregister(self._redis_descriptors.pop())
        self._redis.close()
        for loan in {*self._loans.values(), *self._asked}:
            loan.asked_at = 0
            self._recall(loan)
        self._asked.clear()
