"""Reaching a running pool through its control socket."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterator

from resque_pool import discovery
from resque_pool.cli import flags
from resque_pool.config import places
from resque_pool.errors import ConfigError, PoolError
from resque_pool.protocol.control import PoolGone, Remote


def find(args: argparse.Namespace) -> Remote:
    named = args.setting_socket or os.environ.get("RESQUE_POOL_SOCKET")
    for path in [named] if named else _candidates(args):
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            try:
                return Remote(path)
            except PermissionError:
                raise PoolError(f"only the pool's own user may use {path}") from None
    where = f"at {named}" if named else f"in {places.typed_directory()}"
    raise PoolGone(f"no pool is running {where}")


def locate(args: argparse.Namespace, queue: str | None, name: str = "") -> discovery.Destination:
    from resque_pool.cli.app import load_app

    source = flags.source(args, places.directory_of_running_pool())
    return discovery.locate(source, queue, name, load_app)


def _candidates(args: argparse.Namespace) -> Iterator[str]:
    """The pool file comes last: it is slow to read, and may be what needs mending."""
    if not args.config:
        yield from map(str, places.control_sockets())
    from resque_pool.config import poolfile

    with contextlib.suppress(ConfigError):
        source = flags.source(args, places.typed_directory())
        if path := poolfile.load_destination(source).settings.socket:
            yield path
    yield from map(str, places.control_sockets())
