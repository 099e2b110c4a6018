"""Connections from a runner's processes. They dial in, since PHP can't be sent a descriptor."""

from __future__ import annotations

import json
import os
import signal
import socket
import struct

from resque_pool.protocol.messages import Message
from resque_pool.system import processes

# A process that reads nothing for this long is stuck, and is killed.
_SEND_LIMIT = struct.pack("ll", 10, 0)


class Listener:
    """An abstract socket, which leaves no file behind."""

    def __init__(self) -> None:
        self.address = f"resque-pool-{os.urandom(8).hex()}"
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self.socket.bind(f"\0{self.address}")
        self.socket.listen()

    def accept(self) -> Peer | None:
        """Any user can connect to it, so only our own is let in."""
        try:
            connection, _ = self.socket.accept()
        except BlockingIOError:
            return None
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, uid, _ = struct.unpack("iII", credentials)
        if uid != os.geteuid():
            connection.close()
            return None
        return Peer(connection, pid)


class Peer:
    def __init__(self, connection: socket.socket, pid: int) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _SEND_LIMIT)
        self.socket = connection
        self.fd = connection.fileno()
        self.pid = pid
        self.closed = False
        self.unread = False  # whether it went without reading all that we sent
        self._partial = bytearray()

    def send(self, data: bytes, *, wake: bool = False) -> None:
        """A peer that is gone is found out by reading."""
        try:
            sent = self.socket.send(data, socket.MSG_DONTWAIT if wake else 0)
            if wake:
                processes.send(self.pid, signal.SIGWINCH)
            if sent < len(data):
                self.socket.sendall(memoryview(data)[sent:])
        except BlockingIOError:
            processes.send(self.pid, signal.SIGKILL)
        except OSError as error:
            self.unread |= isinstance(error, ConnectionError)

    def receive(self) -> list[Message] | None:
        """The messages that one read completes, or None if there was nothing to read."""
        try:
            data = self.socket.recv(16384, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return None
        except OSError as error:
            data = b""
            self.unread |= isinstance(error, ConnectionResetError)
        if data == b'{"done":true}\n' and not self._partial:  # nearly always, so worth sparing
            return [{"done": True}]
        self.closed = not data
        self._partial += data
        if b"\n" not in data:
            return [] if data else None
        *lines, self._partial = self._partial.split(b"\n")
        return [json.loads(line) for line in lines]


def pack(payload: bytes | None = None, /, **message: object) -> bytes:
    """A payload follows its message as it is, since it need not be JSON, or even text."""
    if payload is not None:
        message["bytes"] = len(payload)
    return json.dumps(message).encode() + b"\n" + (payload or b"")
