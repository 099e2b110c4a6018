"""Memory that a worker shares with its job child. It outlives the child, however that dies."""

from __future__ import annotations

import marshal
import mmap

from resque_pool.store.outcome import SUCCESS, Failure, Result, Retry

# Each is one word, so that no KILL can leave it half written.
PROGRESS = 0  # twice the turn that gave the last job started, plus one once it has finished
RESULT_SIZE = 1
LEAVE = 2  # set by the worker: take no more jobs
OVER_MEMORY = 3  # set by the child: it has passed max_memory
LAST_TURN = 4  # the child's last turn with Redis, if it left in good order; or:
NO_TURNS, UNKNOWN_TURNS = 0, -1
STARTED, TIMEOUT, BEAT_DUE, EXITING = 5, 6, 7, 8  # in seconds
OVERDUE = 9  # set by the worker: the PROGRESS of a job whose time is up
HOLD = 10  # set by the worker: take no jobs for now
PULSE = 11  # when the child's event loop was last seen to run
ASKED = 12  # the last turn that a child with many slots has asked for

_HEADER = 104
_SIZE = 512 * 1024  # more than any trimmed failure; untouched pages cost nothing


class SharedState:
    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _SIZE)
        self.words = memoryview(self._memory)[:_HEADER].cast("q")
        self.times = memoryview(self._memory)[:_HEADER].cast("d")

    @property
    def running(self) -> bool:
        return not self.words[PROGRESS] & 1

    @property
    def turn(self) -> int:
        return self.words[PROGRESS] >> 1

    def start(self, turn: int, now: float, timeout: float | None) -> None:
        self.times[STARTED] = now
        self.times[TIMEOUT] = timeout or 0.0
        self.words[RESULT_SIZE] = 0
        self.words[PROGRESS] = turn << 1

    def finish(self, result: Result) -> None:
        self.note(result)
        self.words[PROGRESS] |= 1

    def note(self, result: Result) -> None:
        data = b"" if result is SUCCESS else dump(result)
        if data:
            self._memory[_HEADER : _HEADER + len(data)] = data
        self.words[RESULT_SIZE] = len(data)

    def result(self) -> Result:
        return load(self._memory[_HEADER : _HEADER + self.words[RESULT_SIZE]])


def dump(result: Result) -> bytes:
    return marshal.dumps([part and tuple(part) for part in result[:2]])


def load(data: bytes) -> Result:
    if not data:
        return SUCCESS
    failure, retry = marshal.loads(data)
    return Result(failure and Failure(*failure), retry and Retry(*retry))
