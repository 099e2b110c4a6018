"""What the manager tells a built-in worker at its birth, and the channel that it uses."""

from __future__ import annotations

import contextlib
import json
import socket
from collections import deque
from typing import Any, NamedTuple

from resque_pool.config.endpoint import Endpoint, Place

Message = dict[str, Any]


class Brief(NamedTuple):
    """It travels by the channel rather than in argv, where `ps` would show the password."""

    role: str  # "worker", "preloader", or "check" to load the app and exit
    app: list[str]
    endpoint: Endpoint
    namespace: str
    appname: str = ""
    log_format: str = "text"
    log_files: dict[str, str] | None = None
    group: str | None = None
    queues: list[str] | None = None
    tag: int = 0
    lifeline: str = ""
    line: str = ""
    jobs_per_fork: int | None = 1
    job_timeout: float | None = None
    max_memory: int | None = None
    requeue: bool = False
    unknown_job_grace: float | None = None
    graceful_term: bool = False
    own_session: bool = True
    locks: int = 0  # how many descriptors, from 3 up, it holds for the pool

    @property
    def place(self) -> Place:
        return Place(self.endpoint, self.namespace)

    @classmethod
    def from_message(cls, message: Message) -> Brief:
        return cls(**{**message, "endpoint": Endpoint.from_json(message["endpoint"])})


class Channel:
    """Lines of JSON, to and from the manager. It closes when the manager is gone."""

    def __init__(self, fd: int) -> None:
        self.socket = socket.socket(fileno=fd)
        self.socket.set_inheritable(False)
        self.messages: deque[Message] = deque()
        self.descriptors: deque[int] = deque()
        self.closed = False
        self._partial = b""

    def send(self, *descriptors: int, **message: Any) -> None:
        """A peer that is gone is found out by other means."""
        line = json.dumps(message).encode() + b"\n"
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

    def brief(self) -> Brief | None:
        while not self.messages and not self.closed:
            self.receive(block=True)
        return Brief.from_message(self.messages.popleft()) if self.messages else None
