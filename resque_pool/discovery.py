"""Finding the Redis that a pool uses, for the commands and for an app's own code."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from resque_pool.config import places
from resque_pool.config.endpoint import RedisTarget
from resque_pool.config.source import DEFAULT_FILES, ENVIRONMENT_VARIABLES, Source
from resque_pool.errors import PoolError
from resque_pool.protocol.control import Remote
from resque_pool.store.dialect import Dialect

# Variables that bear on which Redis is meant.
_DECIDING = (
    *ENVIRONMENT_VARIABLES,
    *("RESQUE_POOL_CONFIG", "RESQUE_POOL_REDIS", "RESQUE_POOL_NAMESPACE"),
    *("REDIS_BACKEND", "REDIS_BACKEND_DB", "REDIS_URL", "PREFIX"),
)


class Destination(NamedTuple):
    target: RedisTarget
    dialect: Dialect = Dialect()


def ask_pool(
    remote: Remote, source: Source, queue: str | None, name: str = ""
) -> Destination | Source:
    """If our variables say something else than its own, it only says which section to read."""
    variables = {key: value for key, value in source.environ.items() if key in _DECIDING and value}
    said = remote.ask("locate", variables=variables, queue=queue, name=name)
    if "target" not in said:
        return (
            source
            if source.environment
            else replace(source, chosen_environment=said["environment"])
        )
    return Destination(RedisTarget.from_json(said["target"]), Dialect(*said["dialect"]))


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


def target_for(source: Source, queue: str | None) -> RedisTarget:
    """The running pool's, or else the pool file's."""
    named = os.environ.get("RESQUE_POOL_SOCKET")
    sockets = [named] if named else map(str, places.control_sockets(Path(source.directory)))
    for path in () if source.flags.get("redis") else sockets:
        with contextlib.suppress(OSError, PoolError), contextlib.closing(Remote(path)) as remote:
            if isinstance(answer := ask_pool(remote, source, queue), Destination):
                return answer.target
            source = answer
    from resque_pool.config import poolfile

    target, group = poolfile.load_destination(source, queue)
    return (queue and group and group.target) or target
