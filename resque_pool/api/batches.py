"""Jobs that belong together, and a job that follows them all."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import json
import os
from typing import Any, NamedTuple

from resque_pool import client
from resque_pool.api import running
from resque_pool.api.handles import Handle, JobHandle
from resque_pool.api.jobs import JobFunction
from resque_pool.errors import PoolError, RedisError
from resque_pool.store.tracked import BatchStatus
from resque_pool.transactions import after_commit, on_their_thread

SUMMARY = "resque_pool.batch"  # the only key of the argument that `then` gets

_OUTER: contextvars.ContextVar[tuple[str, ...]] = contextvars.ContextVar("outer", default=())


class BatchSummary(NamedTuple):
    """What a batch's `then` is told."""

    id: str
    total: int
    failed: int
    cancelled: int


class Batch(Handle[BatchStatus, BatchStatus]):
    """Jobs that are enqueued inside `with` it belong to it."""

    _then: str | None = None  # for a batch that its first block has yet to open and close

    def __enter__(self) -> Batch:
        self._open()
        return self._enter()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._leave()
        self._close(kind)

    async def __aenter__(self) -> Batch:
        await on_their_thread(self._open)
        return self._enter()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._leave()
        await on_their_thread(lambda: self._close(kind))

    def _enter(self) -> Batch:
        _OUTER.set((*_OUTER.get(), client.BATCH.get()))
        client.BATCH.set(self.id)
        return self

    def _leave(self) -> None:
        client.BATCH.set(_OUTER.get()[-1])
        _OUTER.set(_OUTER.get()[:-1])

    def _open(self) -> None:
        if self._then is not None:
            self._change("open", self._then)

    def _close(self, error: type[BaseException] | None) -> None:
        own, self._then = self._then is not None, None
        if own and not error:
            self._change("close", "")
        elif own and error:
            with contextlib.suppress(RedisError):  # which may be the error itself
                self._change("abandon", f"its block raised {error.__name__}")

    def _change(self, change: str, detail: str) -> None:
        backend = client.backend(self._client)
        after_commit(functools.partial(backend.change_batch, self._queue, self.id, change, detail))


def batch(then: JobFunction[[Any], Any] | None = None) -> Batch:
    """`then` is enqueued once, with a BatchSummary, after the last member has ended."""
    if then is not None and not isinstance(then, JobFunction):
        raise TypeError(f"`then` should be a function with @job, not {then!r}")
    new = Batch(os.urandom(16).hex(), then.queue if then else None)
    new._then = _plan(then, new.id) if then else ""
    return new


def current_batch() -> Batch:
    """The running job's own batch, to add jobs to."""
    if not (job := running.current()) or not job.batch:
        raise PoolError("current_batch() is for a job that is a member of a batch")
    return Batch(job.batch)


def find_job(id: str, client: client.Client | None = None) -> JobHandle[Any] | Batch:
    """The handle of a tracked job or of a batch. It raises JobNotFound if there is none."""
    status = JobHandle[Any](str(id), None, client).status()
    return (Batch if isinstance(status, BatchStatus) else JobHandle)(status.id, None, client)


def _plan(then: JobFunction[[Any], Any], batch: str) -> str:
    """For lua/lib/batch.lua, which writes the counts after the batch's id."""
    then.parameters.write((None,), {})  # which raises if it can't take one argument
    payload, id = then.write([{SUMMARY: {"id": batch}}], "")
    cut = payload.index(batch.encode()) + len(batch) + 1
    parts = {"head": payload[:cut].decode(), "tail": payload[cut:].decode()}
    return json.dumps({**then.how(""), **parts, "id": id, "queue": client.check_queue(then.queue)})
