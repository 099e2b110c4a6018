"""
php-resque queues a job before it creates its status, and a worker may take the job in between.

So each move of a job that has an id is repeated a little later, by lua/late_status.lua.
"""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Iterator, Mapping

from resque_pool.store.outcome import PLAIN, Outcome
from resque_pool.store.record import Job

_DELAY = 0.5  # seconds within which a client has created its job's status
_BATCH = 500


class LateStatuses:
    def __init__(self) -> None:
        self.due = math.inf
        self._succeeded: deque[tuple[float, bytes, bytes]] = deque()
        self._taken_at = 0.0

    def note(self, outcomes: Mapping[int, Outcome], taken: Mapping[int, Job]) -> float:
        """Return when the next repeats are due."""
        for outcome in outcomes.values():
            if outcome.job_id and outcome.plan is PLAIN:
                self._succeeded.append((time.monotonic(), outcome.job_id, outcome.result))
                self.due = min(self.due, self._succeeded[-1][0] + _DELAY)
        for job in taken.values():
            if job.id:
                self._taken_at = time.monotonic()
                self.due = min(self.due, self._taken_at + _DELAY)
        return self.due

    def batches(
        self, running: Mapping[int, Job], *, everything: bool = False
    ) -> Iterator[list[bytes]]:
        """The script's arguments, for all that are due."""
        succeeded, now = self._succeeded, time.monotonic()
        if now < self.due and not everything:
            return
        moves = [(job.id, b"running", b"") for job in running.values() if job.id]
        while succeeded and (everything or succeeded[0][0] + _DELAY <= now):
            _, id, result = succeeded.popleft()
            moves.append((id, b"done", result))
        self.due = now + _DELAY if succeeded or now < self._taken_at + _DELAY else math.inf
        for start in range(0, len(moves), _BATCH):
            yield [part for move in moves[start : start + _BATCH] for part in move]
