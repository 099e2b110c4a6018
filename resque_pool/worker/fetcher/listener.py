"""Connections from a runner's processes. They dial in, since PHP can't be sent a descriptor."""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Callable

from resque_pool.system import processes
from resque_pool.worker.event_loop import EventLoop


class Listener:
    """An abstract socket, which leaves no file behind."""

    def __init__(self, loop: EventLoop, on_connect: Callable[[int, int], None]) -> None:
        """`on_connect` is given the pid and the descriptor."""
        self.address = f"resque-pool-{os.urandom(8).hex()}"
        self.parent = 0  # a process whose children are let in, whichever user it has become
        self._loop = loop
        self._on_connect = on_connect
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._socket.bind(f"\0{self.address}")
        self._socket.listen()
        loop.watch(self._socket.fileno(), self.accept)

    def accept(self) -> None:
        """Any user can connect to it, so only our own is let in."""
        try:
            connection, _ = self._socket.accept()
        except BlockingIOError:
            return
        with connection:
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            pid, uid, _ = struct.unpack("iII", credentials)
            if uid == os.geteuid() or (self.parent and processes.parent_of(pid) == self.parent):
                self._on_connect(pid, connection.detach())

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()
