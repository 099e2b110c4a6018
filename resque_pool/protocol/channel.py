"""A socket that carries lines of JSON, and descriptors."""

from __future__ import annotations

import contextlib
import json
import socket
from collections import deque
from typing import Any

from resque_pool.errors import PoolError
from resque_pool.protocol.messages import Message, WorkerConfig

_Socket = socket.socket  # before an app can put gevent's in its place


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Channel:
    """Lines of JSON, to and from the manager. It closes when the manager is gone."""

    def __init__(self, fd: int) -> None:
        self.socket = _Socket(fileno=fd)
        self.socket.set_inheritable(False)
        self.messages: deque[Message] = deque()
        self.descriptors: deque[int] = deque()
        self.closed = False
        self._partial = b""

    def send(self, *descriptors: int, **message: Any) -> None:
        """A peer that is gone is found out by other means."""
        line = encode(message)
        with contextlib.suppress(OSError):
            sent = socket.send_fds(self.socket, [line], descriptors) if descriptors else 0
            self.socket.sendall(line[sent:])

    def receive(self, *, block: bool = False) -> None:
        """Read all that has arrived."""
        flags = 0 if block else socket.MSG_DONTWAIT
        while not self.closed:
            try:
                data, extras, _, _ = self.socket.recvmsg(65536, socket.CMSG_SPACE(64), flags)
            except BlockingIOError:
                return
            except OSError:
                data, extras = b"", []
            self.closed = not data
            for _, _, packed in extras:
                self.descriptors += memoryview(packed).cast("i")
            *lines, self._partial = (self._partial + data).split(b"\n")
            self.messages += map(json.loads, lines)
            flags = socket.MSG_DONTWAIT

    def config(self) -> WorkerConfig | None:
        while not self.messages and not self.closed:
            self.receive(block=True)
        try:
            return WorkerConfig.from_message(self.messages.popleft()) if self.messages else None
        except PoolError as error:
            self.send(error=str(error))
            return None
