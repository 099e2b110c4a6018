"""
Doing a framework's lazy set-up once, so that each fork doesn't repeat it.

The set-up imports some of the app's code, which could do anything. So it is rehearsed in a fork,
and a step that fails there, or is about to have an effect, is left to the jobs.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from resque_pool.protocol.messages import SIGNALS
from resque_pool.system.log import Log
from resque_pool.worker.python import app

_DJANGO, _ALCHEMY = "resque_pool.api.django_app", "sqlalchemy.orm"
_GROWTH = 1.15  # of Python's heap, which is only a part of a worker's memory
_LIMIT = 5.0  # seconds for the rehearsals
# Audit events, by how their names begin.
_EFFECTS = ("os.", "socket.connect", "socket.send", "subprocess.", "_thread.", "sqlite3.connect")
_READS = ("os.listdir", "os.scandir", "os.walk", "os.putenv", "os.unsetenv")
_HARMLESS = "harmless"

_done = os.environ.get("RESQUE_POOL_WARM_UP") == "false"


def wanted() -> bool:
    return not _done and any(map(sys.modules.get, (_DJANGO, _ALCHEMY)))


def run(log: Log) -> None:
    """Only the first call does anything, in this process and those that it forks later."""
    global _done
    if not wanted():
        return
    _done, time_left = True, _LIMIT
    try:
        steps: dict[str, Callable[[], object]] = {}
        if orm := sys.modules.get(_ALCHEMY):
            steps["SQLAlchemy's mappers"] = orm.configure_mappers
        if _DJANGO in sys.modules:
            from resque_pool.api import django_warm_up

            steps |= django_warm_up.steps()
        most = sys.getallocatedblocks() * _GROWTH
        for name, step in steps.items():
            began = time.monotonic()
            verdict = _rehearse(step, most, time_left)
            time_left -= time.monotonic() - began
            if verdict == _HARMLESS:
                step()
            else:
                log.event("info", f"the warm-up leaves out {name}: {verdict}")
    except Exception as error:
        log.event("warning", f"the warm-up has failed, which costs only speed: {error!r}")
    app.prepare_to_fork()


def _rehearse(step: Callable[[], object], most_blocks: float, seconds: float) -> str:
    """Return `_HARMLESS`, or what is wrong with it."""
    reader, writer = os.pipe()
    with open(reader) as said, open(writer, "wb", 0) as report:

        def end(verdict: str) -> None:
            report.write(verdict[:500].encode("ascii", "replace"))
            os._exit(0)  # the app's code could catch an exception

        if not (pid := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
                before = _shared()
                _forbid_effects(end)
                step()
                if _shared() != before:
                    end("it leaves a file, a thread or a signal handler")
                grown = sys.getallocatedblocks() > most_blocks
                end("it takes too much memory" if grown else _HARMLESS)
            except BaseException as error:
                end(f"it raises {error!r}")
            finally:
                os._exit(0)
        report.close()
        os.waitpid(pid, 0)
        return said.read() or f"its rehearsal crashed, or took over {_LIMIT:g} s"


def _forbid_effects(give_up: Callable[[str], None]) -> None:
    def watch(event: str, args: tuple[Any, ...]) -> None:
        writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or (event.startswith(_EFFECTS) and event not in _READS):
            give_up(f"it would have an effect ({event})")

    # Drivers in C aren't audited, and before Python 3.12 nor are threads.
    threading.Thread.start = lambda _: give_up("it would start a thread")  # type: ignore[method-assign, assignment]
    if django := sys.modules.get("django.db.backends.base.base"):
        django.BaseDatabaseWrapper.connect = lambda _: give_up("it would use the database")
    sys.dont_write_bytecode = True
    sys.addaudithook(watch)


def _shared() -> object:
    """What every job would inherit."""
    folders = filter(os.path.isdir, ("/dev/fd", "/proc/self/task"))
    return list(map(os.listdir, folders)), list(map(signal.getsignal, (*SIGNALS, signal.SIGCHLD)))
