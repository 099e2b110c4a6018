"""
Cancelling the PostgreSQL statement of a job that is interrupted.

The server would otherwise finish it, and commit it, though its client is gone. An async driver
cancels its own statement when its task is cancelled, so only blocking connections are looked for.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import itertools
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator
from typing import Any

_DRIVERS = {"psycopg": "Connection", "psycopg2.extensions": "connection"}
_ACTIVE = 1  # libpq's status while a statement runs
_WAIT = 0.3  # seconds for the server to take the request, before the job is left to clean up

_lock = threading.RLock()


@contextlib.contextmanager
def cancelling(threads: Collection[int] | None = None) -> Iterator[None]:
    """Cancel the statements that these threads, or any, wait for as the block begins."""
    with _lock:
        requests, busy = [], []
        with contextlib.suppress(Exception):  # in a signal handler, it would reach any job
            busy = _busy() if threads is None or threads else []
        in_c = threads if threads and not all(hasattr(each, "pgconn") for each in busy) else ()
        polled = _polled_by(in_c)
        for connection in busy:
            with contextlib.suppress(Exception):  # its job may have closed it meanwhile
                if threads is None or _is_waited_for(connection, threads, polled):
                    requests.append(_request(connection))
        yield
        deadline = time.monotonic() + _WAIT
        with contextlib.suppress(RuntimeError):  # at the limit on processes
            for request in requests:
                request.start()
            for request in requests:
                request.join(deadline - time.monotonic())


def held_back(error: type[BaseException]) -> type[BaseException]:
    """
    For raising in another thread, which waits for `cancelling` to end. If it went on, it could
    lend its connection to another job, or close it, after which PgBouncer drops the request.
    """

    def wait_and_make(_: object) -> BaseException:
        if _lock.acquire(timeout=1):
            _lock.release()
        return error()

    return type(error.__name__, (error,), {"__new__": wait_and_make})


class Psycopg2Watch:
    """No signal handler runs while psycopg2 waits, so a thread has to hear of the interrupt."""

    def __init__(self, interruptible: Callable[[], object]) -> None:
        self._interruptible = interruptible
        self._started = False
        if "psycopg2" in sys.modules:
            self.find_spec("psycopg2")
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        """Python calls this for each import, so a job that imports the driver is watched too."""
        if name == "psycopg2" and not self._started:
            self._started = True
            with contextlib.suppress(ValueError, RuntimeError):  # on a thread, or at the limit
                reader, writer = os.pipe()
                os.set_blocking(writer, False)
                signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
                threading.Thread(target=self._watch, args=[reader], daemon=True).start()

    def _watch(self, reader: int) -> None:
        while signals := os.read(reader, 100):
            with _lock:
                if {signal.SIGURG, signal.SIGIO} & set(signals) and self._interruptible():
                    with cancelling():
                        pass


def _busy() -> list[Any]:
    kinds = {getattr(sys.modules.get(module), name, None) for module, name in _DRIVERS.items()}
    found: list[Any] = []
    for kind in filter(None, kinds):
        objects = gc.get_objects()  # `isinstance` would evaluate every lazy object among them
        found += itertools.compress(objects, map(kind.__subclasscheck__, map(type, objects)))
        del objects
    return [each for each in found if not each.closed and each.info.transaction_status == _ACTIVE]


def _is_waited_for(connection: Any, threads: Collection[int], polled: set[int]) -> bool:
    """Holding a connection is not enough: it may be shared, or have gone back to its pool."""
    if not hasattr(connection, "pgconn"):
        return connection.fileno() in polled
    tops = filter(None, map(sys._current_frames().get, threads))
    frames = (frame for top in tops for frame, _ in traceback.walk_stack(top))
    return any(f.f_code.co_name == "wait" and f.f_locals.get("self") is connection for f in frames)


def _polled_by(threads: Collection[int]) -> set[int]:
    """psycopg2 waits in C, in a call to poll(), whose arguments Linux shows."""
    found, deadline = set(), time.monotonic() + _WAIT
    for task in [each.native_id for each in threading.enumerate() if each.ident in threads]:
        with (
            contextlib.suppress(OSError, ValueError, OverflowError),
            open(f"/proc/self/task/{task}/syscall", "rb", 0) as call,
            open("/proc/self/mem", "rb") as memory,
        ):
            # A thread that a signal has woken shows nothing until it waits again.
            while len(words := os.pread(call.fileno(), 200, 0).split()) == 1:
                if time.monotonic() > deadline:
                    break
                time.sleep(0.001)
            address, count = (int(word, 16) for word in words[1:3])
            if count == 1:
                found.add(int.from_bytes(os.pread(memory.fileno(), 4, address), sys.byteorder))
    return found


def _request(connection: Any) -> threading.Thread:
    """The drivers' own `cancel` would stop every thread until the server answered."""
    if not hasattr(connection, "pgconn"):
        path = sys.modules["psycopg2._psycopg"].__file__
    elif (kind := sys.modules["psycopg.pq"].__impl__) == "python":
        path = sys.modules["psycopg.pq._pq_ctypes"].pq._name
    else:
        path = sys.modules[f"psycopg_{kind}.pq"].__file__
    get_key = ctypes.PyDLL(path).PQgetCancel
    get_key.restype = ctypes.c_void_p
    key = get_key(ctypes.c_void_p(getattr(connection, "pgconn", connection).pgconn_ptr))
    arguments = (ctypes.c_void_p(key), ctypes.create_string_buffer(256), 256)
    return threading.Thread(target=ctypes.CDLL(path).PQcancel, args=arguments, daemon=True)
