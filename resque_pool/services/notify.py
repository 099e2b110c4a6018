"""Telling the outside what the manager is doing: its log, its title, and systemd."""

from __future__ import annotations

import contextlib
import os
import socket
import time

from setproctitle import setproctitle
from twisted.logger import ILogObserver, LogEvent, LogLevel, eventAsText
from zope.interface import implementer

from resque_pool.system.log import Log, printable


@implementer(ILogObserver)
class Observer:
    def __init__(self, log: Log) -> None:
        self._log = log

    def __call__(self, event: LogEvent) -> None:
        level = event.get("log_level", LogLevel.info)
        if level >= LogLevel.warn or event.get("log_namespace", "").startswith("resque_pool"):
            text = eventAsText(event, includeTimestamp=False, includeSystem=False)
            name = "warning" if level is LogLevel.warn else level.name
            self._log.event(name, text, event.get("group"))


def show_title(appname: str | None, state: str) -> None:
    setproctitle(printable(f"resque-pool-manager{f'[{appname}]' if appname else ''}: {state}"))


class Systemd:
    """The sd_notify protocol."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self.state = ""

    def tell(self, state: str) -> None:
        if not self._address or state == self.state:
            return
        self.state = state
        message = f"{state}=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}\n"
        with (
            contextlib.suppress(OSError),
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out,
        ):
            out.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
