"""What a job prints or logs, fitted into the pool's log."""

from __future__ import annotations

import contextlib
import io
import logging
import os
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

from resque_pool.system import log
from resque_pool.system.log import Log

_STDLIB = os.path.dirname(os.__file__) + os.sep

_ours: list[object] = []


class _Stream(io.FileIO):
    """A job must not fail because its `print` met a full disk."""

    log: Log

    def write(self, data: Any, /) -> int:
        if self.log.format == "json":
            self.log.printed(self.fileno(), bytes(data))
        else:
            log.write(self.name, data)
        return len(data)


class _Handler(logging.Handler):
    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._log.event(record.levelname.lower(), f"{record.name}: {self.format(record)}")
        except Exception:
            self.handleError(record)


def _worth_logging(record: logging.LogRecord, app: set[str]) -> bool:
    """Libraries stay at WARNING, since their other records may hold secrets, as in URLs."""
    package = record.name.partition(".")[0]
    if record.levelno >= logging.WARNING or package in app:
        return True
    logger: logging.Logger | None = logging.getLogger(record.name)
    while logger and logger is not logging.root:
        if logger.level:
            return True  # the app has chosen for it
        logger = logger.parent
    paths = (record.pathname, getattr(sys.modules.get(package), "__file__", None) or "")
    # The app's own packages may be installed among the libraries.
    own = any(f"-packages/{name}/" in record.pathname for name in app)
    return own or not any("-packages/" in path or path.startswith(_STDLIB) for path in paths)


def capture_streams(log: Log) -> None:
    for fd, name in ((1, "stdout"), (2, "stderr")):
        raw = _Stream(fd, "w", closefd=False)
        raw.log = log
        # With no BufferedWriter between them: a fork could inherit its lock from an app's thread.
        _ours.append(io.TextIOWrapper(raw, "utf-8", "backslashreplace", None, True))
        setattr(sys, name, _ours[-1])


def flush() -> None:
    """Whole lines have gone out already. This is for what is left of one."""
    with contextlib.suppress(Exception):  # a job may have closed them, and nobody could be told
        sys.stdout.flush()
        sys.stderr.flush()


def leave(status: int) -> NoReturn:
    """Exit without waiting for threads that the app has started."""
    flush()
    os._exit(status)


def streams() -> list[object]:
    originals = (sys.__stdout__, sys.__stderr__)
    return [*_ours, *originals, *(each.buffer for each in originals if each)]


def capture_logging(log: Log, app: Iterable[str]) -> None:
    """An app that has set up logging for itself keeps what it chose."""
    if not logging.root.handlers:
        logging.root.addHandler(handler := _Handler(log))
        if logging.root.level == logging.WARNING:
            packages = {name.partition(".")[0] for name in app}
            handler.addFilter(lambda record: _worth_logging(record, packages))
            logging.root.setLevel(logging.DEBUG if os.environ.get("VVERBOSE") else logging.INFO)
