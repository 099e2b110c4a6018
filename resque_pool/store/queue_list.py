"""The queues that a worker serves, kept up to date with those that Redis has."""

from __future__ import annotations

import bisect
import itertools
import time

from resque_pool.config.selection import Selection
from resque_pool.store import keys

_MOST = 512  # that a rotation's turn names, so that Redis is not held up even if all are held
_NEAR, _FAR = 8, 64  # how many queues a turn names past the one that last gave a job
# A busy worker looks at once at each new name, until that has cost it this many seconds. While
# names keep coming, it then spends only this share of its time on them.
_BURST, _SHARE = 0.02, 0.1
# Seconds between a rotation's rounds of every queue: these, and these for each queue.
_PER_ROUND, _PER_QUEUE = 0.002, 10e-6


class QueueList:
    """In order of priority."""

    share = ""  # how many jobs a turn may take from one key, if it is limited

    def __init__(self, selection: Selection, names: keys.Keys) -> None:
        self._selection = selection
        self._names = names
        self.follows_redis = selection.follows_redis
        self.known: int | str = ""  # how many names Redis had, if it follows them
        self.version = 0  # changes with what a turn is told
        self.stale = True  # whether Redis's names may have changed
        self._read_at = 0.0
        self._rest_until = 0.0
        self._reach = 0  # how many of them a turn names, if not all
        self._set(selection.expand())

    def _set(self, queues: list[str]) -> None:
        self.keys = list(map(self._names.queue, queues))
        self._positions = {name: position for position, name in enumerate(queues)}
        self.long = len(queues) > _FAR or bool(self.share)  # whether it has to hear of each turn
        self.version += 1

    def for_turn(self, wanted: int) -> tuple[list[bytes], int | str, int]:
        """The keys to try, the count of names to check, and whether more keys follow."""
        names, more = self._next_keys(wanted)
        return names, "" if self.resting else self.known, int(more)

    def _next_keys(self, wanted: int) -> tuple[list[bytes], bool]:
        return self.keys[: self._reach or None], 0 < self._reach < len(self.keys)

    def turned(self, given: list[str], *, full: bool, more: bool) -> None:
        """The next job is probably near the last, so turns needn't name the queues far behind."""
        position = self._positions.get(given[-1], 0) if given else 0
        if more or (full and not position + 1 < self._reach <= position + _FAR):
            self._reach = 0 if more else position + _NEAR
            self.version += 1

    @property
    def resting(self) -> bool:
        return self.follows_redis and time.monotonic() < self._rest_until

    def is_stale(self, tracking: bool) -> bool:
        # A script compares only their number, so without tracking the names are read anew.
        unsure = not tracking and time.monotonic() > self._read_at + 1
        return self.follows_redis and (self.stale or unsure)

    def update(self, names: list[bytes], began: float) -> None:
        """`began` is when the names were asked for."""
        self._set(self._selection.expand(map(keys.decode, names)))
        self.known, self._read_at = len(names), time.monotonic()
        owed = (self._read_at - began) / _SHARE
        due = max(self._rest_until, began - _BURST / _SHARE) + owed
        self._rest_until = min(due, self._read_at + owed)


class Rotation(QueueList):
    """
    In turn: each turn goes on from the queue that last gave a job.

    Most of a long list may be empty. So between its rounds of every queue, it goes round only
    those that had jobs, for long enough that the empty ones cost a small share of its time.
    """

    share = "1"
    _last = ""

    def _set(self, queues: list[str]) -> None:
        super()._set(queues)
        self._queues, self._at = queues, self._positions.get(self._last, -1)
        self._busy: list[int] = []  # positions, in order
        self._is_busy: set[int] = set()  # the same
        self._named: list[int] = []  # to the last turn
        self._left = len(queues)  # of a round of every queue
        self._round_due = 0.0
        self._dry = 0  # how many in a row have given nothing in such a round

    def _next_keys(self, wanted: int) -> tuple[list[bytes], bool]:
        count = len(self.keys)
        if self._left <= 0 and (not self._busy or time.monotonic() > self._round_due):
            self._left = count
        everything = self._whole = self._left > 0 or len(self._busy) == count
        ring = range(count) if everything else self._busy
        reach = min(self._dry + _FAR, _MOST, count - self._dry) if everything else 0
        size = max(wanted, reach) if everything else wanted + _NEAR // 2
        start = bisect.bisect(ring, self._at)
        self._named = [*ring[start : start + size]]
        self._named += itertools.islice(itertools.cycle(ring), size - len(self._named))
        return [
            *map(self.keys.__getitem__, self._named)
        ], not everything or self._dry + size < count

    def turned(self, given: list[str], *, full: bool, more: bool) -> None:
        gave = {self._positions[queue] for queue in given}
        named, tried = self._named, 0
        for queue in given:  # in the order in which they were named
            tried = named.index(self._positions[queue], tried) + 1
        passed = named[:tried] if full else named
        for position in self._is_busy.intersection(passed) ^ gave:
            self._is_busy ^= {position}
            (bisect.insort if position in gave else list.remove)(self._busy, position)
        if passed:
            self._at, self._last = passed[-1], self._queues[passed[-1]]
        self._dry = self._dry + len(passed) if more and not given and self._whole else 0
        if self._left > 0:
            self._left -= len(passed)
            self._round_due = time.monotonic() + _PER_ROUND + _PER_QUEUE * len(self.keys)
        self.version += 1
