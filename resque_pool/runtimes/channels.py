"""The manager's end of the channel to a worker or a preloader."""

from __future__ import annotations

import os
import socket
from collections import deque
from collections.abc import Callable
from typing import Any

from twisted.internet.abstract import FileDescriptor

from resque_pool.protocol.channel import Channel, encode
from resque_pool.protocol.messages import Message


class ChannelReader(FileDescriptor):
    """
    Twisted's own UNIX transport won't do. It can't be drained at the moment that its peer is
    reaped, which is when we need the peer's last message.
    """

    def __init__(
        self,
        reactor: Any,
        on_message: Callable[[Message], None],
        on_close: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(reactor)
        ours, self.far_end = socket.socketpair()
        self._channel = Channel(ours.detach())
        self._channel.socket.setblocking(False)
        self._on_message = on_message
        self._on_close = on_close
        self._outbox: deque[tuple[bytes, list[int]]] = deque()
        self.startReading()

    def fileno(self) -> int:
        return self._channel.socket.fileno()

    def send(self, *descriptors: int, **message: Any) -> None:
        """What the peer has no room for yet is kept, so that no order is lost."""
        if self.fileno() >= 0:
            self._outbox.append((encode(message), list(map(os.dup, descriptors))))
            self.doWrite()

    def doWrite(self) -> None:
        while self._outbox:
            data, descriptors = self._outbox[0]
            try:
                sent = socket.send_fds(self._channel.socket, [data], descriptors)
            except BlockingIOError:
                self.startWriting()
                return
            except OSError:
                sent = len(data)  # a peer that is gone is found out by reading
            self._drop_first()
            if sent < len(data):
                self._outbox.appendleft((data[sent:], []))
        self.stopWriting()

    def _drop_first(self) -> None:
        for descriptor in self._outbox.popleft()[1]:
            os.close(descriptor)

    def doRead(self) -> None:
        if self.fileno() < 0:
            return
        self._channel.receive()
        while self._channel.messages:
            self._on_message(self._channel.messages.popleft())
        if self._channel.closed:
            self.close()
            self._on_close()

    def close(self) -> None:
        if self.fileno() >= 0:
            self.stopReading()
            self.stopWriting()
            while self._outbox:
                self._drop_first()
            self._channel.socket.close()
            self.far_end.close()

    def connectionLost(self, reason: object) -> None:
        """The reactor says this of a hang-up with nothing left to read."""
        self.doRead()
