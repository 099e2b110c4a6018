"""The log: one line for each event, in one shape, from every process of the pool."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Mapping

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out whatever could break a line or drive a terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def write(fd: int, data: bytes | memoryview) -> None:
    """Write what can be written: a full disk or a closed pipe must not stop the work."""
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write(fd, data) :]


def redirect(files: Mapping[int, str]) -> bool:
    """Point descriptors at their log files. Return whether any was somewhere else."""
    moved = False
    for fd, path in files.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        opened = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        moved |= not os.path.sameopenfile(opened, fd)
        os.dup2(opened, fd)
        os.close(opened)
    return moved


class Log:
    def __init__(
        self, role: str, appname: str, format: str, group: str | None = None, pid: int = 0
    ) -> None:
        self._pid = pid  # of the process that it speaks for, if that is another
        self.role = role
        self.appname = appname
        self.format = format
        self.group = group

    def printed(self, fd: int, data: bytes) -> None:
        """Make events of what a job wrote to stdout or stderr."""
        for line in data.decode(errors="replace").splitlines():
            self.event("info" if fd == 1 else "warning", line)

    def event(self, level: str, message: str, group: str | None = None) -> None:
        now = time.time()
        stamp = (
            time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now)) + f".{int(now % 1 * 1000):03}Z"
        )
        group, pid = group or self.group, self._pid or os.getpid()
        if self.format == "json":
            fields = {"time": stamp, "level": level, "role": self.role, "pid": pid}
            line = json.dumps({**fields, "group": group, "message": message})
        else:
            # The PHP and Ruby pools use this prefix too, and log monitors match on it.
            prefix = f"resque-pool-{self.role}[{self.appname}][{pid}]:"
            about = f" [{group}]" if group else ""
            line = printable(f"{stamp} {prefix} {level.upper()}{about} {message}")
        write(1, line.encode() + b"\n")


def reopen(files: dict[str, str] | None, log: Log) -> bool:
    """Return whether any had been rotated."""
    try:
        return redirect({int(fd): path for fd, path in (files or {}).items()})
    except OSError as error:
        log.event("error", f"could not reopen the log: {error}")
        return False
