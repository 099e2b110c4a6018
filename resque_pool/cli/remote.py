"""Reaching a running pool through its control socket."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

from resque_pool.cli import flags
from resque_pool.config import places
from resque_pool.config.group import LoadedApp
from resque_pool.discovery import Destination, ask_pool, servers
from resque_pool.errors import ConfigError, PoolError
from resque_pool.protocol.control import PoolGone, Remote
from resque_pool.store.dialect import Dialect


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


def locate(args: argparse.Namespace, queue: str | None, name: str = "") -> Destination:
    """The running pool's Redis, unless a flag or variable here says otherwise."""
    source = flags.source(args, places.directory_of_running_pool())
    named = source.flags["redis"] or source.flags["namespace"] or args.config or args.render
    if not named:
        with contextlib.suppress(PoolError):
            if isinstance(answer := ask_pool(find(args), source, queue, name), Destination):
                return answer
            source = answer
    from resque_pool.config import poolfile

    config = poolfile.load_destination(source)
    target, group = config.settings.target, config.group_for(queue)
    if not group:
        return Destination(target, servers=servers(config, queue))
    if group.has_runner and (len(group.fixed) < 2 or (name and group.language == "ruby")):
        from resque_pool.cli.app import load_app

        group = replace(group, loaded=LoadedApp.from_message(load_app(group, source)))
    dialect = Dialect.of(group, queue or "", name)
    return Destination(group.target or target, dialect, servers(config, queue))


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
