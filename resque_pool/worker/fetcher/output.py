"""
What a runner's processes print, passed on to the pool's log.

It goes through the fetcher, which outlives them, because PHP can't reopen its own stdout.
"""

from __future__ import annotations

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
        self._partial = dict.fromkeys(self._pipes, b"")
        self._poll = select.poll()
        for pipe in self._pipes:
            os.set_blocking(pipe, False)
            self._poll.register(pipe, select.POLLIN)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def last(self) -> str:
        for pipe in list(self._pipes):
            self._pass_on(pipe)
        return self._tail.decode(errors="replace")

    def finish(self) -> None:
        """A daemon that a job has left would die of a closed pipe, so `cat` takes over."""
        os.close(self.stdout)
        os.close(self.stderr)
        self._thread.join(_LAST_WAIT)
        self._lock.acquire()  # for good, so that the thread reads no more
        for pipe, destination in list(self._pipes.items()):
            os.set_blocking(pipe, True)
            subprocess.Popen(["cat"], stdin=pipe, stdout=destination, cwd="/")

    def _run(self) -> None:
        while self._pipes:
            for pipe, _ in self._poll.poll():
                if not self._pass_on(pipe):
                    self._poll.unregister(pipe)
                    del self._pipes[pipe]

    def _pass_on(self, pipe: int) -> bool:
        """Return whether the pipe is still open."""
        with self._lock:
            try:
                data = os.read(pipe, 65536)
            except BlockingIOError:
                return True
            self._tail = (self._tail + data)[-_KEPT:]
            if self._log.format != "json":
                log.write(self._pipes[pipe], data)
                return bool(data)
            text = self._partial[pipe] + data
            whole = text.rfind(b"\n") + 1 if data and len(text) < _LONGEST_LINE else len(text)
            self._partial[pipe] = text[whole:]
            self._log.printed(self._pipes[pipe], text[:whole])
            return bool(data)
