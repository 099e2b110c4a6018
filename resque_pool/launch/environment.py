"""What a worker is started with: an interpreter, and variables."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from resque_pool.config.group import GroupConfig
from resque_pool.protocol.messages import WorkerConfig

# With these a PHP or Ruby worker would fork, detach, or work queues that aren't its own.
_WITHHELD = ("COUNT", "BACKGROUND", "PIDFILE", "NOTIFY_SOCKET", "QUEUE", "QUEUES")


class Python:
    """If our virtualenv is inside the release, the next release has its own in that place."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._first_release = os.path.realpath(directory)
        folder, name = os.path.split(sys.executable)
        self._executable = os.path.join(os.path.realpath(folder), name)
        self._library = os.path.realpath(Path(__file__).parents[2])

    def argv(self, module: str, release: str | None = None) -> list[str]:
        release = release or self._directory
        executable, library = (self._within(release, p) for p in (self._executable, self._library))
        # The working directory leaves the path until we are imported: an app's own json.py
        # or queue.py must not stand in for the real one.
        code = (
            f"import sys; sys.path[:] = [*filter(None, sys.path), {library!r}]; "
            f"from {module} import main; main()"
        )
        return [executable, "-c", code]

    def _within(self, release: str, path: str) -> str:
        moved = os.path.normpath(os.path.join(release, os.path.relpath(path, self._first_release)))
        inside = os.path.commonpath([path, self._first_release]) == self._first_release
        return moved if inside and os.path.exists(moved) else path


def app_config(config: GroupConfig, role: str) -> WorkerConfig:
    """As much of the first message as it takes to load the app."""
    settings = config.settings
    return WorkerConfig(
        role,
        list(settings.app or ()),
        settings.target,
        language=config.language or "",
        interpreter=settings.interpreter or (),
        preload=settings.preload,
        fixed=config.fixed,
        queues=list(config.queues),
    )


def worker_environ(config: GroupConfig, inherited: Mapping[str, str]) -> dict[str, str]:
    settings, origins = config.settings, config.origins
    environ = {k: v for k, v in inherited.items() if k not in _WITHHELD}
    if config.queues:
        environ["QUEUE"] = environ["QUEUES"] = ",".join(config.queues)
    if origins.get("redis", "default") not in ("default", "REDIS_BACKEND"):
        environ.update(settings.redis.php_variables(), RESQUE_POOL_REDIS=settings.redis.url())
    if origins.get("namespace", "default") != "default":
        environ["PREFIX"] = environ["RESQUE_POOL_NAMESPACE"] = settings.namespace
    if config.language == "ruby":  # agents read it as they load, and so does the runner
        environ.pop("FORK_PER_JOB", None)
        environ.update({} if settings.jobs_per_fork == 1 else {"FORK_PER_JOB": "false"})
    environ.update(settings.env or {})
    if config.language:
        environ["RESQUE_POOL_WARM_UP"] = str(settings.warm_up).lower()
    return environ
