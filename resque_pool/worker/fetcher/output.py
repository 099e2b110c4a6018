"""
What a runner's processes print, passed on to the pool's log.

It goes through the fetcher, which outlives them, because PHP can't reopen its own stdout.
"""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
import threading

from resque_pool.system import log
from resque_pool.system.log import Log

_KEPT = 4000  # bytes, to explain an exit with
_LONGEST_LINE = 1024 * 1024
_LAST_WAIT = 1  # seconds for the last worker's exit


class Output:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._lock = threading.Lock()
        self._tail = b""
        (out, self.stdout), (err, self.stderr) = os.pipe(), os.pipe()
        self._pipes = {out: 1, err: 2}
        self._partial = {1: b"", 2: b""}
        for pipe in self._pipes:
            os.set_blocking(pipe, False)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def last(self) -> str:
        self._pass_on()
        return self._tail.decode(errors="replace")

    def finish(self) -> None:
        """A daemon that a job has left would die of a closed pipe, so `cat` takes over."""
        os.close(self.stdout)
        os.close(self.stderr)
        self._thread.join(_LAST_WAIT)
        self._lock.acquire()  # for good, so that the thread reads no more
        for pipe, destination in self._pipes.items():
            os.set_blocking(pipe, True)
            subprocess.Popen(["cat"], stdin=pipe, stdout=destination, cwd="/")

    def _run(self) -> None:
        while self._pipes:
            select.select([*self._pipes], [], [])
            self._pass_on()

    def _pass_on(self) -> None:
        with self._lock:
            for pipe, destination in list(self._pipes.items()):
                with contextlib.suppress(BlockingIOError):
                    if not (data := os.read(pipe, 65536)):
                        del self._pipes[pipe]
                    self._write(destination, data)

    def _write(self, destination: int, data: bytes) -> None:
        self._tail = (self._tail + data)[-_KEPT:]
        if self._log.format != "json":
            return log.write(destination, data)
        text = self._partial[destination] + data
        whole = text.rfind(b"\n") + 1 if data and len(text) < _LONGEST_LINE else len(text)
        self._partial[destination] = text[whole:]
        return self._log.printed(destination, text[:whole])
