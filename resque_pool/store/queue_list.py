"""The queues that a worker serves, kept up to date with those that Redis has."""

from __future__ import annotations

import time

from resque_pool.config.selection import Selection
from resque_pool.store import keys

_NEAR, _FAR = 8, 64  # how many queues a turn names past the one that last gave a job
# A busy worker looks at once at each new name, until that has cost it this many seconds. While
# names keep coming, it then spends only this share of its time on them.
_BURST, _SHARE = 0.02, 0.1


class QueueList:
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
        self.long = len(queues) > _FAR
        self.version += 1

    def for_turn(self) -> tuple[list[bytes], int | str, int]:
        """The keys to try, the count of names to check, and whether more keys follow."""
        known = "" if self.resting else self.known
        reach = self._reach or len(self.keys)
        return self.keys[:reach], known, int(reach < len(self.keys))

    def gave_job(self, queue: str) -> None:
        """The next job is probably near, so turns needn't name the queues far behind."""
        position = self._positions.get(queue, 0)
        if not position + 1 < self._reach <= position + _FAR:
            self._reach = position + _NEAR
            self.version += 1

    def reach_all(self) -> None:
        self._reach = 0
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
