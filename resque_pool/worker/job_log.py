"""The log's lines about a job."""

from __future__ import annotations

from resque_pool.store import payload
from resque_pool.store.outcome import CANCELLED, Result, is_failure
from resque_pool.store.record import Job


def line(job: Job, what: str) -> str:
    fields = payload.read(job.payload)
    name, id = next(iter(payload.classes(fields)), "a job"), payload.id_of(fields)[:200]
    return f"[{id and f'{id}, '}attempt {job.attempt}] {name[:200]} from {job.queue} {what}"


def ending(job: Job, result: Result, *, backtrace: bool) -> tuple[str, str]:
    """The level and the text, for a result that has a failure."""
    failure = result.failure
    assert failure
    if failure is CANCELLED:
        return "info", line(job, "was cancelled")
    retry = result.retry and f"will be retried in {result.retry.delay:.1f} s"
    what = f"{retry or 'failed'}: {failure.exception}: {failure.error[:500]}"
    if not is_failure(job, result):
        return "info", line(job, what)
    lines = [line(job, what), *(failure.backtrace * backtrace)]
    return "warning", "\n".join(lines)
