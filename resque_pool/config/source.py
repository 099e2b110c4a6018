"""Where a pool's configuration comes from: its directory, flags and variables."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

DEFAULT_FILES = ("resque-pool.yml", "config/resque-pool.yml")
ENVIRONMENT_VARIABLES = ("RACK_ENV", "RAILS_ENV", "RESQUE_ENV")  # in Ruby's order


def is_rails(directory: str) -> bool:
    return os.path.exists(os.path.join(directory, "config/application.rb"))


def with_rails_env(environ: dict[str, str], directory: str) -> dict[str, str]:
    """Rails doesn't read RESQUE_ENV, and would run production's workers in development."""
    chosen = environ.get("RESQUE_ENV")
    unset = not (environ.get("RAILS_ENV") or environ.get("RACK_ENV"))
    return environ | {"RAILS_ENV": chosen} if chosen and unset and is_rails(directory) else environ


@dataclass(frozen=True)
class Source:
    """All that is needed to read the configuration again, as HUP does."""

    directory: str
    config: str | None = None
    chosen_environment: str | None = None
    renderer: tuple[str, ...] = ()
    uid: int | None = None  # of the pool, if this is about to be one
    flags: Mapping[str, Any] = field(default_factory=dict, repr=False)
    inherited: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)

    # Where `directory` led at the start.
    first_release: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "first_release", os.path.realpath(self.directory))

    @property
    def environ(self) -> dict[str, str]:
        return self.environ_in(os.path.realpath(self.directory))

    def environ_in(self, release: str) -> dict[str, str]:
        """The variables that templates and workers see."""
        environ = {name: self._move(text, release) for name, text in self.inherited.items()}
        if self.chosen_environment:
            environ |= dict.fromkeys(ENVIRONMENT_VARIABLES, self.chosen_environment)
        if self.config:
            environ["RESQUE_POOL_CONFIG"] = self.path(self.config)
        return with_rails_env(environ, self.directory) | {"PWD": self.directory}

    @property
    def environment(self) -> str | None:
        environ = self.environ
        if is_rails(self.directory):  # the Ruby pool goes by Rails.env
            return environ.get("RAILS_ENV") or environ.get("RACK_ENV") or "development"
        return next(filter(None, map(environ.get, ENVIRONMENT_VARIABLES)), None)

    def our_file(self, path: str, release: str | None = None) -> str:
        """If our virtualenv is inside the release, the next release has its own in that place."""
        moved = self._move(path, release or os.path.realpath(self.directory))
        return moved if os.path.exists(moved) else path

    def _move(self, text: str, release: str) -> str:
        """`bundle exec` and virtualenvs name the first release by its real path."""
        return re.sub(re.escape(self.first_release) + r"(?![^/:\s])", lambda _: release, text)

    def path(self, typed: str) -> str:
        return os.path.normpath(os.path.join(self.directory, os.path.expanduser(typed)))

    def find(self) -> str | None:
        if named := self.environ.get("RESQUE_POOL_CONFIG"):
            return self.path(named)
        return next(filter(os.path.exists, map(self.path, DEFAULT_FILES)), None)
