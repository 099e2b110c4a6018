"""Finding the Redis that a pool uses, for the commands and for an app's own code."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from resque_pool.config import places, values
from resque_pool.config.endpoint import RedisTarget
from resque_pool.config.group import GroupConfig, LoadedApp
from resque_pool.config.source import DEFAULT_FILES, ENVIRONMENT_VARIABLES, Source
from resque_pool.protocol.control import ask_if_there
from resque_pool.protocol.messages import Message
from resque_pool.store.dialect import Dialect

if TYPE_CHECKING:
    from resque_pool.config.poolfile import PoolConfig

LoadApp = Callable[[GroupConfig, Source], Message]

# Variables that bear on which Redis is meant.
_DECIDING = (
    *ENVIRONMENT_VARIABLES,
    *("RESQUE_POOL_CONFIG", "RESQUE_POOL_REDIS", "RESQUE_POOL_NAMESPACE"),
    *("REDIS_BACKEND", "REDIS_BACKEND_DB", "REDIS_URL", "PREFIX"),
)


class Server(NamedTuple):
    """A group that serves the queue."""

    name: str
    is_command: bool
    target: RedisTarget | None


class Destination(NamedTuple):
    target: RedisTarget
    dialect: Dialect
    servers: Sequence[Server]
    hidden: Sequence[str]  # names of arguments to mask, besides the usual secrets


def servers(config: PoolConfig, queue: str | None) -> list[Server]:
    serving = (group for group in config.groups if queue and group.serves(queue))
    return [Server(group.name, not group.language, group.target) for group in serving]


def locate(
    source: Source, queue: str | None, name: str = "", load_app: LoadApp | None = None
) -> Destination:
    """The running pool's Redis, unless a flag or a variable says otherwise; or else the file's."""
    flags = source.flags
    asks = not (flags.get("redis") or flags.get("namespace") or source.config or source.renderer)
    named = flags.get("socket") or source.inherited.get("RESQUE_POOL_SOCKET")
    sockets = [named] if named else places.control_sockets(Path(source.directory))
    for path in sockets if asks else ():
        if isinstance(answer := _ask(str(path), source, queue, name), Destination):
            return answer
        source = answer
    from resque_pool.config import poolfile

    config = poolfile.load_destination(source)
    if asks and config.settings.socket:  # which may be the only way to another user's pool
        if isinstance(answer := _ask(config.settings.socket, source, queue, name), Destination):
            return answer
        if answer != source:
            source, config = answer, poolfile.load_destination(answer)
    target, group = config.settings.target, config.group_for(queue)
    if load_app and group and group.has_runner:
        if len(group.fixed) < 2 or (name and group.language == "ruby"):
            group = replace(group, loaded=LoadedApp.from_message(load_app(group, source)))
    dialect, hidden = Dialect.of(group, queue or "", name), config.settings.hide_arguments or ()
    return Destination((group and group.target) or target, dialect, servers(config, queue), hidden)


def _ask(path: str, source: Source, queue: str | None, name: str) -> Destination | Source:
    """If our variables say something else than its own, it only says which section to read."""
    variables = {key: value for key, value in source.environ.items() if key in _DECIDING and value}
    if not (said := ask_if_there(path, "locate", variables=variables, queue=queue, name=name)):
        return source
    if "target" not in said:
        named = variables.keys() & ENVIRONMENT_VARIABLES
        return source if named else replace(source, chosen_environment=said["environment"])
    groups = [Server(a, b, to and RedisTarget.from_json(to)) for a, b, to in said["servers"]]
    own = source.flags.get("hide_arguments") or source.environ.get("RESQUE_POOL_HIDE_ARGUMENTS")
    target, hidden = RedisTarget.from_json(said["target"]), said.get("hidden") or ()
    return Destination(
        target, Dialect(*said["dialect"]), groups, (*hidden, *values.names(own or []))
    )


def nearest_pool() -> str:
    """The working directory, or the nearest above it that has a running pool or a pool file."""
    here = Path(places.typed_directory())
    for folder in () if os.environ.get("RESQUE_POOL_CONFIG") else (here, *here.parents):
        files = (folder / name for name in DEFAULT_FILES)
        # config/ itself holds a file that belongs to the folder above.
        if places.control_sockets(folder) or (
            folder.name != "config" and any(map(os.path.exists, files))
        ):
            return places.directory_of_running_pool(folder)
    return places.directory_of_running_pool()
