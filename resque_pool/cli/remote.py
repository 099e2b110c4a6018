"""Reaching a running pool through its control socket."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import socket
from collections.abc import Iterator
from typing import Any

from resque_pool.cli import flags
from resque_pool.config import places
from resque_pool.config.endpoint import Endpoint, Place
from resque_pool.config.source import ENVIRONMENT_VARIABLES
from resque_pool.errors import ConfigError, PoolError

_TIMEOUT = 10
# Variables that bear on which Redis is meant.
_DECIDING = (
    *ENVIRONMENT_VARIABLES,
    *("RESQUE_POOL_CONFIG", "RESQUE_POOL_REDIS", "RESQUE_POOL_NAMESPACE"),
    *("REDIS_BACKEND", "REDIS_BACKEND_DB", "REDIS_URL", "PREFIX"),
)


class PoolGone(PoolError):
    pass


class Remote:
    def __init__(self, path: str) -> None:
        self.path = path
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(_TIMEOUT)
        try:
            self.socket.connect(path)
        except OSError:
            self.socket.close()
            raise
        self._answers = self.socket.makefile("rb")

    @classmethod
    def find(cls, args: argparse.Namespace) -> Remote:
        named = args.setting_socket or os.environ.get("RESQUE_POOL_SOCKET")
        for path in [named] if named else _candidates(args):
            with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
                try:
                    return cls(path)
                except PermissionError:
                    raise PoolError(f"only the pool's own user may use {path}") from None
        where = f"at {named}" if named else f"in {places.typed_directory()}"
        raise PoolGone(f"no pool is running {where}")

    def ask(self, do: str, **details: Any) -> Any:
        self.send(do, **details)
        return self.receive()

    def send(self, do: str, **details: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` will say so
            self.socket.sendall(json.dumps({"do": do, **details}).encode() + b"\n")

    def receive(self) -> Any:
        try:
            line = self._answers.readline()
        except TimeoutError:
            raise PoolError(f"the pool did not answer within {_TIMEOUT} s") from None
        except ConnectionError:
            line = b""
        if not line:
            raise PoolGone("the pool has stopped")
        answer = json.loads(line)
        if "error" in answer:
            raise PoolError(answer["error"])
        return answer["result"]


def locate_redis(args: argparse.Namespace) -> Place:
    """The running pool's, unless a flag or variable here says otherwise."""
    source = flags.source(args, places.directory_of_running_pool())
    named = source.flags["redis"] or source.flags["namespace"] or args.config or args.render
    variables = {
        name: value for name, value in source.environ.items() if name in _DECIDING and value
    }
    if not named:
        with contextlib.suppress(PoolError):
            endpoint, namespace = Remote.find(args).ask("locate", variables=variables)
            return Place(Endpoint.from_json(endpoint), namespace)
    from resque_pool.config import poolfile

    return poolfile.load_settings(source).place


def _candidates(args: argparse.Namespace) -> Iterator[str]:
    """The pool file comes last: it is slow to read, and may be what needs mending."""
    if not args.config:
        yield from map(str, places.control_sockets())
    from resque_pool.config import poolfile

    with contextlib.suppress(ConfigError):
        if path := poolfile.load_settings(flags.source(args, places.typed_directory())).socket:
            yield path
    yield from map(str, places.control_sockets())
