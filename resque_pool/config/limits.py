"""The `limits` setting: how many of a queue's jobs may run at once, and how often they start."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from resque_pool.config import values

MAX_QUEUES = 1000
MAX_COUNT = 1_000_000

PERIODS = {"s": 1, "m": 60, "h": 3600}


class Rate(NamedTuple):
    starts: int
    period: int  # seconds

    def __str__(self) -> str:
        unit = next((unit for unit, seconds in PERIODS.items() if seconds == self.period), None)
        return f"{self.starts}/{unit or f'{self.period}s'}"


class Limit(NamedTuple):
    running: int | None = None
    rate: Rate | None = None

    def as_typed(self) -> dict[str, int | str]:
        typed = {"running": self.running, "rate": self.rate and str(self.rate)}
        return {name: value for name, value in typed.items() if value}


Limits = Mapping[str, Limit]


def parse(raw: Any) -> dict[str, Limit]:
    """A flag or a variable gives the mapping as text."""
    if isinstance(raw, str):
        import yaml

        try:
            raw = yaml.load(raw, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError):
            raw = None
    if not isinstance(raw, dict):
        raise ValueError("expected queues with their limits, as in {mail: {rate: 100/m}}")
    if len(raw) > MAX_QUEUES:
        raise ValueError(f"{len(raw):,} queues is past the limit of {MAX_QUEUES:,}")
    limits = {}
    for queue, given in raw.items():
        try:
            if values.queues(queue) != (queue,) or re.search(r"[*?[]", queue):
                raise ValueError("a limit is for one queue, by its plain name")
            limits[queue] = values.optional(_limit)(given) or Limit()
        except ValueError as error:
            raise ValueError(f"{queue}: {error}") from None
    return limits


def encode(limits: Limits | None) -> str:
    """As lua/declare.lua reads them. It is empty if there are none."""
    fields = {
        queue: {name: value for name, value in limit._asdict().items() if value}
        for queue, limit in sorted((limits or {}).items())
        if any(limit)
    }
    return json.dumps(fields, ensure_ascii=False) if fields else ""


def _limit(raw: Any) -> Limit:
    if not isinstance(raw, dict) or not raw:
        raise ValueError("expected `running`, `rate` or both, as in {running: 2}")
    if unknown := raw.keys() - Limit._fields:
        raise ValueError(f"{min(unknown)!r} is neither `running` nor `rate`")
    running, rate = (raw.get(name, "none") for name in Limit._fields)
    return Limit(values.optional(_count)(running), values.optional(_rate)(rate))


def _count(raw: Any) -> int:
    if not (number := values.whole(raw)):
        raise ValueError("a limit of 0 would run nothing: use `resque-pool pause --queue`")
    if number > MAX_COUNT:
        raise ValueError(f"{number:,} is past the limit of {MAX_COUNT:,}")
    return number


def _rate(raw: Any) -> Rate:
    units = r"(s)(?:ec(?:ond)?)?|(m)(?:in(?:ute)?)?|(h)(?:r|our)?"
    if not (match := re.fullmatch(rf"(\d+) */ *(?:{units})", values.text(raw).lower())):
        raise ValueError(f"expected a rate such as 10/s, 100/m or 5000/h, not {raw!r}")
    return Rate(_count(match[1]), PERIODS[match[2] or match[3] or match[4]])
