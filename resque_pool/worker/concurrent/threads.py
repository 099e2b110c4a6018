"""The threads that plain jobs run on. Each is started when it is first needed."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class JobThreads(Generic[T]):
    """Unlike an executor, it wakes no thread for an item that the caller is about to get to."""

    def __init__(self, perform: Callable[[T], None], on_idle: Callable[[], None]) -> None:
        self.waiting: deque[T] = deque()
        self._perform = perform
        self._on_idle = on_idle
        self._asleep: list[threading.Lock] = []
        self._stirring: set[threading.Lock] = set()  # woken, and not yet at `waiting`

    def wake(self) -> None:
        """See that every waiting item has a thread. Only one caller may be here at a time."""
        for _ in range(len(self.waiting) - len(self._stirring)):
            if self._asleep:
                self._stirring.add(bell := self._asleep.pop())
                bell.release()
                continue
            self._stirring.add(bell := threading.Lock())
            try:
                threading.Thread(target=self._serve, args=(bell,), daemon=True).start()
            except RuntimeError:  # the system allows no more, so the item waits for one of ours
                self._stirring.remove(bell)
                return

    def _serve(self, bell: threading.Lock) -> None:
        waiting = self.waiting
        bell.acquire()
        while True:
            self._stirring.discard(bell)
            while waiting:
                try:
                    item = waiting.popleft()
                except IndexError:
                    break
                self._perform(item)
                if not waiting:
                    self._on_idle()
            self._asleep.append(bell)
            bell.acquire()
