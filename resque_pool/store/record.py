"""A worker's record of its current job: the one place where a running job is kept."""

from __future__ import annotations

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
    if head := _HEAD.match(record):
        name, interruptions = head.groups()
        queue = keys.decode(name)
        if "\\" in queue:
            queue = json.loads(f'"{queue}"')
        return Job(queue, record[head.end() : -1], int(interruptions or 0))
    try:
        fields = json.loads(record)
        payload = json.dumps(fields["payload"], separators=(",", ":")).encode()
        # Only Node's records name a worker.
        return Job(str(fields["queue"]), payload, exact="worker" not in fields)
    except (ValueError, TypeError, KeyError, RecursionError):
        return Job("", record, exact=False)


def iso_time(epoch: float) -> str:
    """The one spelling of a time that Ruby, PHP and JavaScript all read."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch))
