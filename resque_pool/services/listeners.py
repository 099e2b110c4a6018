"""Listening where another pool may still be: during a hot swap, or in a shared directory."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import stat
import time
from collections.abc import Callable
from typing import Any

from twisted.internet.error import CannotListenError
from twisted.protocols.policies import ProtocolWrapper, WrappingFactory

from resque_pool.errors import ConfigError

_MAX_PATH = 100  # bytes, a little under what any system allows


def answers(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(path) in (0, errno.EAGAIN)  # the latter with a full backlog


def check_socket(path: str, *, may_wait: bool) -> None:
    if len(os.fsencode(path)) > _MAX_PATH:
        raise ConfigError(f"the socket's path {path} is past the limit of {_MAX_PATH} bytes")
    if os.path.lexists(path) and not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise ConfigError(f"{path} exists and is not a socket")
    if answers(path) and not may_wait:
        raise ConfigError(f"another pool is listening on {path}")


def check_port(address: tuple[str, int]) -> None:
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        socket.create_server(address, family=family).close()
    except OSError as error:
        raise ConfigError(f"http: can't listen on {address[0]}:{address[1]}: {error}") from None


class _Connection(ProtocolWrapper):
    heard_at = 0.0

    def dataReceived(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        super().dataReceived(data)


class Capped(WrappingFactory):
    """The quietest connection makes way, so that idle ones keep nobody out."""

    noisy = False
    protocol = _Connection
    most = 32

    def registerProtocol(self, p: _Connection) -> None:
        if len(self.protocols) >= self.most:
            quietest = min(self.protocols, key=lambda each: each.heard_at)
            del self.protocols[quietest]
            quietest.transport.abortConnection()
        super().registerProtocol(p)

    def unregisterProtocol(self, p: _Connection) -> None:
        self.protocols.pop(p, None)


class Listener:
    """Takes its address as soon as that is free, and again if a cleaner deletes its socket."""

    def __init__(self, reactor: Any, address: Callable[[], str | tuple[str, int]], factory: Any):
        self._reactor = reactor
        self._address = address
        self._factory = Capped(factory)
        self._port: Any = None
        self.trouble = ""  # why it can't listen yet

    async def claim(self) -> None:
        address = self._address()
        if self._port and (not isinstance(address, str) or os.path.exists(address)):
            return
        try:
            if isinstance(address, str):
                self._port = self._listen_unix(address)
            else:
                self._port = self._reactor.listenTCP(address[1], self._factory, 50, address[0])
        except (CannotListenError, OSError, ConfigError) as error:
            self.trouble = str(error)

    def _listen_unix(self, path: str) -> Any:
        check_socket(path, may_wait=False)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        if self._port:
            # Not stopListening, which would unlink the socket that we are about to make.
            self._port.stopReading()
        umask = os.umask(0o177)  # Twisted sets the mode only after it binds
        try:
            return self._reactor.listenUNIX(path, self._factory, mode=0o600)
        finally:
            os.umask(umask)
