"""How far each slot's job has got, in memory that the worker shares with its child."""

from __future__ import annotations

import math
import mmap

from resque_pool.store.outcome import Result
from resque_pool.worker.python.shared_state import dump, load

# A slot's progress is one of these, or else the number of the turn that settles its last job.
# Once Redis has seen that turn, any job that it has in the slot has not been started.
RUNNING, FINISHED = -1, 1 << 62

_RESULT_SIZE = 16 * 1024  # untouched pages cost nothing


class Slots:
    def __init__(self, count: int) -> None:
        self.count = count
        self.progress = memoryview(mmap.mmap(-1, 8 * count)).cast("q")
        self.deadlines = memoryview(mmap.mmap(-1, 8 * count)).cast("d")  # 0 for none
        self.timeouts = memoryview(mmap.mmap(-1, 8 * count)).cast("d")
        self.sizes = memoryview(mmap.mmap(-1, 8 * count)).cast("q")  # 0 for a plain success
        self._results = mmap.mmap(-1, _RESULT_SIZE * count)

    def clear(self) -> None:
        for slot in range(self.count):
            self.progress[slot] = self.deadlines[slot] = 0

    def note(self, slot: int, result: Result) -> None:
        """The worker needs it only if the child dies, so a long one is cut short."""
        data = dump(result)
        if len(data) > _RESULT_SIZE and (failure := result.failure):
            data = dump(
                result._replace(failure=failure._replace(error=failure.error[:2000], backtrace=()))
            )
        self.sizes[slot] = 0
        self._results[slot * _RESULT_SIZE : slot * _RESULT_SIZE + len(data)] = data
        self.sizes[slot] = len(data)

    def result(self, slot: int) -> Result:
        return load(self._results[slot * _RESULT_SIZE : slot * _RESULT_SIZE + self.sizes[slot]])

    def running(self) -> list[int]:
        return [slot for slot, word in enumerate(self.progress.tolist()) if word == RUNNING]

    def overdue(self, now: float) -> list[int]:
        return [slot for slot, due in enumerate(self.deadlines.tolist()) if 0 < due <= now]

    def next_deadline(self, now: float) -> float:
        return min((due for due in self.deadlines.tolist() if due > now), default=math.inf)
