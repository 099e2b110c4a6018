"""Blocking work, kept off the reactor and never waited for at exit."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThreadPool
from twisted.python.threadpool import ThreadPool

T = TypeVar("T")


class Threads(ThreadPool):
    """Unlike the reactor's own pool, one stuck on a silent Redis delays no shutdown."""

    def __init__(self, reactor: Any, most: int) -> None:
        super().__init__(0, most)
        self._reactor = reactor
        self.start()

    def threadFactory(self, *args: Any, **kwargs: Any) -> threading.Thread:  # type: ignore[override]
        return threading.Thread(*args, **kwargs, daemon=True)

    def run(self, function: Callable[..., T], *args: Any, **kwargs: Any) -> Deferred[T]:
        return deferToThreadPool(self._reactor, self, function, *args, **kwargs)
