"""Periodic jobs: the `schedule` setting."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from resque_pool.config import layers, values
from resque_pool.config.document import Mistake, Node

_KEYS = ("cron", "timezone", "class", "queue", "args", "description")
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_JSON_SCALAR = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?|true|false|null")


@dataclass(frozen=True)
class Periodic:
    name: str
    cron: str
    timezone: str
    job: str
    queue: str
    args: list[Any]

    def ticks(self, after: float) -> Iterator[datetime]:
        """cronsim follows Debian's cron through daylight-saving changes, but only in minutes."""
        expression = _ALIASES.get(self.cron.lower(), self.cron)
        zone = ZoneInfo(self.timezone)
        start = datetime.fromtimestamp(after - 60, zone)
        seconds = sorted(CronSim(expression, start).seconds)
        minutes = CronSim(" ".join(expression.split()[-5:]), start)
        times = (minute.timestamp() + second for minute in minutes for second in seconds)
        return (datetime.fromtimestamp(time, zone) for time in times if time > after)


def parse(name: str, node: Node, environ: Mapping[str, str]) -> Periodic:
    entries = node.entries(f"schedule {name}")
    for key, entry in entries.items():
        if key not in _KEYS:
            raise Mistake(entry.line, f"schedule {name}: {key!r} is not one of {', '.join(_KEYS)}")

    def text(key: str) -> str:
        if key not in entries:
            raise Mistake(node.line, f"schedule {name} needs a `{key}`")
        return layers.read(entries[key], f"schedule {name}: {key}", values.text, environ)

    fields = text("cron").split()
    if "timezone" in entries:
        zone = text("timezone")
    elif len(fields) in (2, 6, 7) and re.fullmatch(r"UTC|GMT|[A-Za-z]+/[A-Za-z].*", fields[-1]):
        zone = fields.pop()  # resque-scheduler's spelling
    else:
        zone = "UTC"
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        line = entries.get("timezone", entries["cron"]).line
        raise Mistake(line, f"schedule {name}: {zone!r} is not a time zone") from None

    args = _typed(entries["args"], environ) if "args" in entries else None
    args = args if isinstance(args, list) else [] if args is None else [args]
    periodic = Periodic(name, " ".join(fields), zone, text("class"), text("queue"), args)
    try:
        next(periodic.ticks(datetime.now().timestamp()))
    except (CronSimError, StopIteration) as error:
        cause = f"bad cron expression {periodic.cron!r}: {str(error) or 'it never fires'}"
        raise Mistake(entries["cron"].line, f"schedule {name}: {cause}") from None
    return periodic


def _typed(node: Node, environ: Mapping[str, str]) -> Any:
    """Arguments are the one place where a bare 7, true or null is not text."""
    if isinstance(node.value, list):
        return [_typed(item, environ) for item in node.value]
    if isinstance(node.value, dict):
        return {key: _typed(item, environ) for key, item in node.value.items()}
    if node.empty:
        return None
    text = node.data(environ)
    return json.loads(text) if not node.quoted and _JSON_SCALAR.fullmatch(text) else text
