"""What a job prints or logs, fitted into the pool's log."""

from __future__ import annotations

import io
import logging
import os
import sys
from typing import Any

from resque_pool.system import log
from resque_pool.system.log import Log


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


def capture_streams(log: Log) -> None:
    for fd, name in ((1, "stdout"), (2, "stderr")):
        raw = _Stream(fd, "w", closefd=False)
        raw.log = log
        buffered = io.BufferedWriter(raw)
        setattr(sys, name, io.TextIOWrapper(buffered, "utf-8", "backslashreplace", None, True))


def capture_logging(log: Log) -> None:
    """An app that has set up logging for itself keeps what it chose."""
    if not logging.root.handlers:
        logging.root.addHandler(_Handler(log))
        if logging.root.level == logging.WARNING:
            logging.root.setLevel(logging.DEBUG if os.environ.get("VVERBOSE") else logging.INFO)


def verbose() -> bool:
    return any(map(os.environ.get, ("LOGGING", "VERBOSE", "VVERBOSE")))
