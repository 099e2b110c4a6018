"""Reaping the children that Twisted didn't start: preloaded workers, and orphans."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator

from twisted.internet import process

from resque_pool.system import processes

_MEMORY = 5  # seconds to remember an exit, in case the news of its birth is still on its way


class Reaper:
    def __init__(self, on_stopped: Callable[[int], None]) -> None:
        self._watched: dict[int, Callable[[int], None]] = {}
        self._unclaimed: dict[int, tuple[int, float]] = {}
        self._holds = 0
        self._on_stopped = on_stopped

    def watch(self, pid: int, on_exit: Callable[[int], None]) -> None:
        status, when = self._unclaimed.pop(pid, (0, -_MEMORY))
        if time.monotonic() - when < _MEMORY:
            on_exit(status)
        else:
            self._watched[pid] = on_exit

    @contextlib.contextmanager
    def sparing_others(self) -> Iterator[None]:
        """While a thread runs a subprocess, whose status is its own to collect."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            self.sweep()

    def sweep(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while processes.LINUX and (
                stopped := os.waitid(os.P_ALL, 0, os.WSTOPPED | os.WNOHANG)
            ):
                self._on_stopped(stopped.si_pid)
        if self._holds:
            for pid in list(self._watched):
                self._reap(pid)
            return
        now = time.monotonic()
        self._unclaimed = {
            p: seen for p, seen in self._unclaimed.items() if now - seen[1] < _MEMORY
        }
        with contextlib.suppress(ChildProcessError):
            while processes.LINUX and (
                dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            ):
                if twisteds := process.reapProcessHandlers.get(dead.si_pid):
                    twisteds.reapProcess()
                else:
                    self._reap(dead.si_pid)

    def _reap(self, pid: int) -> None:
        try:
            ended, status = os.waitpid(pid, os.WNOHANG)
        except ChildProcessError:
            return  # not yet adopted
        if ended and pid in self._watched:
            self._watched.pop(pid)(status)
        elif ended:
            self._unclaimed[pid] = (status, time.monotonic())
