"""How a job has to be written for the workers that will run it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from resque_pool.config.group import GroupConfig
from resque_pool.store import active_job, payload, php


class Dialect(NamedTuple):
    is_php: bool = False
    active_job: bool = False
    keywords: bool = False

    @classmethod
    def of(cls, group: GroupConfig | None, queue: str, name: str) -> Dialect:
        if not group or not group.serves(queue):
            return cls()
        active_jobs = group.loaded.active_jobs if group.loaded else {}
        return cls(group.is_php, name in active_jobs, active_jobs.get(name, False))

    def call(self, queue: str, name: str, args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
        """The payload's class and arguments."""
        if self.active_job:
            return payload.ACTIVE_JOB, [active_job.wrap(name, queue, args, keywords=self.keywords)]
        return name, php.arguments(args) if self.is_php else args

    def encode(self, queue: str, name: str, args: Sequence[Any]) -> bytes:
        return (php.encode if self.is_php else payload.encode)(*self.call(queue, name, args))
