"""What becomes of a job, worked out here and carried out by lua/lib/settle.lua in one step."""

from __future__ import annotations

import binascii
import contextlib
import json
import math
import re
import time
from typing import Any, NamedTuple

from resque_pool.digest import digest
from resque_pool.errors import PayloadError
from resque_pool.store import keys, payload
from resque_pool.store.record import Job, iso_time

MAX_REQUEUES = 3
MAX_ERROR = 8000  # characters
MAX_BACKTRACE = 100  # lines
MAX_LINE = 500
_UNKNOWN_JOB_POLL = 5  # seconds between looks for a worker that knows the job

DIRTY_EXIT = "Resque::DirtyExit"
PRUNED = "Resque::PruneDeadWorkerDirtyExit"
JOB_TIMEOUT = "JobTimeout"
MEMORY_LIMIT = "MemoryLimit"


class Failure(NamedTuple):
    exception: str
    error: str
    backtrace: tuple[str, ...] = ()
    interrupted: bool = False  # cut off through no fault of its own: `on_interrupt` applies

    def headline(self, name: str, queue: str) -> str:
        """For the log."""
        return f"{name[:200] or 'a job'} from {queue} failed: {self.exception}: {self.error[:500]}"

    def report(self, name: str, queue: str) -> str:
        return "\n".join([self.headline(name, queue), *self.backtrace])

    def trimmed(self) -> Failure:
        """Small enough, and valid enough as UTF-8, for any dashboard."""
        lines = self.backtrace
        if len(lines) > MAX_BACKTRACE:
            lines = (*lines[: MAX_BACKTRACE // 2], "...", *lines[-MAX_BACKTRACE // 2 :])
        return self._replace(
            exception=_clip(self.exception, MAX_LINE),
            error=_clip(self.error, MAX_ERROR),
            backtrace=tuple(_clip(line, MAX_LINE) for line in lines),
        )


class Retry(NamedTuple):
    """How a job's attempts are counted, and how many more it may have after this failure."""

    tally: str  # the same for identical jobs
    limit: int = 0
    delay: float = 0
    growth: float = 1


class Result(NamedTuple):
    failure: Failure | None = None
    retry: Retry | None = None
    entry: bytes | None = None  # for the failed list, from the app; empty if it keeps its own
    value: str = ""  # what the job returned, as JSON, for php-resque's status


SUCCESS = Result()
_NOT_GIVEN_BACK = Failure(DIRTY_EXIT, "the job never started, and could not go back to its queue")

PLAIN = b"{}"  # the plan for a success that only has to be counted


class Outcome(NamedTuple):
    """The arguments of settle.lua."""

    plan: bytes  # as JSON
    job_id: bytes = b""
    result: bytes = b""
    entry: bytes = b""  # for the failed list
    again: bytes = b""  # what to queue, if it is requeued or retried


SUCCEEDED = Outcome(PLAIN)


def timed_out(limit: float) -> Failure:
    return Failure(JOB_TIMEOUT, f"the job ran past its timeout of {limit:g} s")


def unknown(job: Job, name: str, grace: float | None) -> Result:
    """With a grace, it goes back to its queue now and then, for a worker that knows it."""
    failure = Failure("UnknownJob", f"no job is registered under the name {name!r}").trimmed()
    looks = math.ceil((grace or 0) / _UNKNOWN_JOB_POLL)
    return Result(failure, Retry(f"unknown:{tally(job)}", looks, grace / looks) if grace else None)


def will_requeue(job: Job, cause: Failure) -> bool:
    """Under `on_interrupt: requeue`."""
    return cause.interrupted and job.interruptions < MAX_REQUEUES


def settle(job: Job, result: Result, worker_id: str, requeue: bool) -> Outcome:
    if result is SUCCESS and not job.id:
        return SUCCEEDED
    failure, retry, entry, value = result
    if not failure and not retry:
        return Outcome(PLAIN, job.id, keys.encode(value))
    plan: dict[str, Any] = {"failed": job.queue} if failure else {}
    again = b""
    if failure and not retry:
        # It may have been a retry that was killed. Its count must not pass to a later job.
        with contextlib.suppress(PayloadError, RecursionError):
            retry = Retry(tally(job))
    if retry:
        plan["retry"] = retry._asdict()
        again = payload.with_queue(job.payload, job.queue) if failure and retry.limit else b""
    if failure and failure.interrupted and requeue and job.exact:
        plan["requeue"] = _requeue(job, 1)
        again = job.payload
    if failure and entry is None:
        entry = failure_entry(job, failure.trimmed(), worker_id)
    plan_json = keys.encode(json.dumps(plan, ensure_ascii=False))
    return Outcome(plan_json, job.id, b"", entry or b"", again)


def give_back(job: Job, worker_id: str) -> Outcome:
    """For a job that was taken but never started. It fails only if its queue won't have it."""
    plan = json.dumps({"requeue": _requeue(job, 0), "failed": job.queue}, ensure_ascii=False)
    entry = failure_entry(job, _NOT_GIVEN_BACK, worker_id)
    return Outcome(keys.encode(plan), job.id, b"", entry, job.payload)


def tally(job: Job) -> str:
    """The same for a job however its payload is spelled."""
    fields = payload.decode(job.payload)
    text = json.dumps([job.queue, fields.get("class"), fields.get("args")]).encode()
    return digest(text)


def _requeue(job: Job, cost: int) -> dict[str, Any]:
    return {
        "queue": job.queue,
        "before": job.interruptions,
        "cost": cost,
        "limit": MAX_REQUEUES,
    }


def failure_entry(job: Job, failure: Failure, worker_id: str) -> bytes:
    rest: dict[str, Any] = {
        "exception": failure.exception,
        "error": failure.error,
        "backtrace": failure.backtrace,
        "worker": _clip(worker_id, MAX_ERROR),
        "queue": _clip(job.queue, MAX_ERROR),
    }
    embedded = job.payload
    if not _any_client_can_read(job.payload):
        text = job.payload.decode(errors="backslashreplace")
        embedded = json.dumps(text).encode()
        if text.encode() != job.payload:
            rest["payload_base64"] = binascii.b2a_base64(job.payload, newline=False).decode()
    return b'{"failed_at":"%b","payload":%b,%b' % (
        iso_time(time.time()).encode(),
        embedded,
        json.dumps(rest, ensure_ascii=False, separators=(",", ":"))[1:].encode(),
    )


def _any_client_can_read(raw: bytes) -> bool:
    try:
        fields = payload.decode(raw)
        payload.check(fields, depth=0)
        if str(fields.get("class")).startswith("ActiveJob::"):
            fields["args"][0].get("job_class")  # as Ruby's web UI does, with no check
        if re.search(rb"\\u[dD][89a-fA-F]", raw):
            json.dumps(fields, ensure_ascii=False).encode()  # fails on half a surrogate pair
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
    return True


def _clip(text: str, limit: int) -> str:
    more = f"... ({len(text) - limit:,} more characters)" if len(text) > limit + 50 else ""
    return (text[:limit] + more if more else text).encode(errors="backslashreplace").decode()
