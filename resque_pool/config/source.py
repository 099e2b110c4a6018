"""Where a pool's configuration comes from: its directory, flags and variables."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from resque_pool.errors import ConfigError

DEFAULT_FILES = ("resque-pool.yml", "config/resque-pool.yml")
ENVIRONMENT_VARIABLES = ("RACK_ENV", "RAILS_ENV", "RESQUE_ENV")  # in Ruby's order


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

    @property
    def environ(self) -> dict[str, str]:
        """The variables that templates and workers see."""
        chosen = self.chosen_environment
        return {
            **self.inherited,
            **(dict.fromkeys(ENVIRONMENT_VARIABLES, chosen) if chosen else {}),
            "PWD": self.directory,
        }

    @property
    def environment(self) -> str | None:
        return next(filter(None, map(self.environ.get, ENVIRONMENT_VARIABLES)), None)

    def path(self, typed: str) -> str:
        return os.path.normpath(os.path.join(self.directory, os.path.expanduser(typed)))

    def find(self) -> str | None:
        if named := self.config or self.inherited.get("RESQUE_POOL_CONFIG"):
            return self.path(named)
        return next(filter(os.path.exists, map(self.path, DEFAULT_FILES)), None)

    def require(self) -> str:
        if found := self.find():
            return found
        raise ConfigError(
            f"no pool file: there is no {' or '.join(DEFAULT_FILES)} in {self.directory}. "
            "Name one with --config."
        )
