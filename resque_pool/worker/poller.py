"""Waiting on several descriptors at once."""

from __future__ import annotations

import select
from collections.abc import Callable, Sequence


class Poller:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._readers: dict[int, Callable[[], object]] = {}

    @property
    def descriptors(self) -> list[int]:
        return list(self._readers)

    def watch(self, descriptor: int, read: Callable[[], object]) -> None:
        """Have `wait` call `read` when there is something to read."""
        self._readers[descriptor] = read
        self._poll.register(descriptor, select.POLLIN)

    def unwatch(self, descriptor: int) -> None:
        if self._readers.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def wait(self, seconds: float, descriptors: Sequence[int] = ()) -> None:
        """Sleep until there is something to read, on these descriptors or a watched one."""
        poll = self._poll
        for descriptor in descriptors:
            poll.register(descriptor, select.POLLIN)
        ready = poll.poll(min(max(seconds, 0), 3600) * 1000)
        for descriptor in descriptors:
            poll.unregister(descriptor)
        for descriptor, _ in ready:
            if read := self._readers.get(descriptor):
                read()
