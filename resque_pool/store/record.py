"""A worker's record of its current job: the one place where a running job is kept."""

from __future__ import annotations

import functools
import json
import re
import time
from typing import NamedTuple

from resque_pool.store import keys

# Ours, Ruby's and PHP's. Each ends with the payload, which may be any bytes in ours.
_HEAD = re.compile(
    rb'\{"queue":"((?:[^"\\]|\\.)*)","run_at":"\d[^"]*",'
    rb'(?:"worker":"[^"]*",(?:"interruptions":(\d+),)?)?"payload":'
)


class Job(NamedTuple):
    queue: str
    payload: bytes
    interruptions: int = 0  # how often it has been requeued
    exact: bool = True  # node-resque's records round big integers and turn [] into {}


def parse(record: bytes) -> Job:
    start = record.find(b'"payload":') + len(b'"payload":')
    if head := _read_head(record[:start]):
        return Job(head[0], record[start:-1], head[1])
    try:
        fields = json.loads(record)
        payload = json.dumps(fields["payload"], separators=(",", ":")).encode()
        # Only Node's records name a worker.
        return Job(str(fields["queue"]), payload, exact="worker" not in fields)
    except (ValueError, TypeError, KeyError, RecursionError):
        return Job("", record, exact=False)


def from_parts(start: bytes, payload: bytes) -> Job:
    """One of our own records, up to its payload, and that payload."""
    queue, interruptions = _read_head(start) or ("", 0)
    return Job(queue, payload, interruptions)


@functools.lru_cache(4)  # a worker's records start the same way for a whole second
def _read_head(head: bytes) -> tuple[str, int] | None:
    match = _HEAD.fullmatch(head)
    if not match:
        return None
    return json.loads(f'"{keys.decode(match[1])}"', strict=False), int(match[2] or 0)


def iso_time(epoch: float) -> str:
    """The one spelling of a time that Ruby, PHP and JavaScript all read."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch))
