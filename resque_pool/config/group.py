"""A group of workers, and what would keep one from running."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from resque_pool.config.settings import Settings
from resque_pool.config.values import Count

NO_JOBS = (
    "no Python job is registered, so these workers take nothing. Set `app` to the modules "
    "that define your jobs, or `command` to your PHP, Ruby or Node worker."
)


class Runtime(NamedTuple):
    """What the policy has to know about a kind of worker."""

    reports_ready: bool  # so it can load the app on standby, beside the worker that it replaces
    starts_paused: bool  # if asked to
    notices_within: float  # seconds in which an idle one acts on a signal
    prunes: bool  # as it starts, it may delete the records of dead workers


PROTOCOL = Runtime(reports_ready=True, starts_paused=True, notices_within=1, prunes=False)
# Idle Ruby and PHP commands look up every 5 s, and php-resque prunes.
COMMAND = Runtime(reports_ready=False, starts_paused=False, notices_within=6, prunes=True)


@dataclass(frozen=True)
class GroupConfig:
    name: str
    queues: tuple[str, ...]
    count: Count
    settings: Settings
    origins: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def runtime(self) -> Runtime:
        return COMMAND if self.settings.command else PROTOCOL

    @property
    def language(self) -> str | None:
        """None for a command."""
        return None if self.settings.command else "python"

    @property
    def uses_preloader(self) -> bool:
        return bool(self.language and self.settings.preload)


def has_no_app(group: GroupConfig, environ: Mapping[str, str]) -> bool:
    django = "DJANGO_SETTINGS_MODULE" in {**environ, **(group.settings.env or {})}
    return group.language == "python" and not group.settings.app and not django


def problems(group: GroupConfig, environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """What would keep a group from running, with the setting to blame."""
    settings = group.settings
    if not os.path.isdir(settings.directory):
        yield "directory", f"the directory {settings.directory} does not exist"
    if not group.queues and group.count.low != group.count.high:
        yield "count", "a range follows a backlog, so it needs queues"
    if settings.command is None:
        if not group.queues:
            yield "queues", "a group with no queues needs a `command`"
        if settings.preload and sys.platform != "linux":
            yield "preload", "preload needs Linux, where a process can adopt another's children"
        return
    program = settings.command[0]
    if not find_program(program, settings.directory, {**environ, **(settings.env or {})}):
        yield "command", f"the command {program!r} does not exist, or is not executable"
    patterns = [name for name in group.queues if name != "*" and re.search(r"^!|[*?[]", name)]
    if patterns and re.fullmatch(r"php[\d.]*", os.path.basename(program)):
        yield "queues", f"php-resque would take {patterns[0]!r} for a name: list the queues"


def find_program(name: str, directory: str, environ: Mapping[str, str]) -> str | None:
    """As a shell in that directory would find it."""
    if "/" in name:
        return shutil.which(os.path.join(directory, name))
    folders = (os.path.join(directory, each) for each in os.get_exec_path(environ))
    return shutil.which(name, path=os.pathsep.join(folders))
