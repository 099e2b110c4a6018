"""For an app's own tests: jobs are kept in a list, and no Redis is needed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any, NamedTuple

from resque_pool import client
from resque_pool.api.hooks import RunningJob
from resque_pool.api.jobs import REGISTRY, JobFunction
from resque_pool.errors import PayloadError
from resque_pool.worker.python import perform
from resque_pool.worker.python.loop import Loop, await_job


class CapturedJob(NamedTuple):
    """With its arguments as a worker would get them."""

    name: str
    queue: str
    args: list[Any]
    kwargs: dict[str, Any]
    due: datetime | None  # if it is delayed


class CapturedJobs(list[CapturedJob]):
    def run(self) -> None:
        """Run and remove each job, and those that it enqueues. A job's error is raised here."""
        with contextlib.closing(Loop()) as loop:
            while self:
                function, job = self._next()
                loop.run_job(function.function, *job)

    async def arun(self) -> None:
        """As `run`, for a test that is itself async. Async jobs run on its event loop."""
        import asyncio

        with contextlib.closing(Loop()) as loop:
            while self:
                function, job = self._next()
                if function.is_async:
                    await await_job(function.function, job)
                else:
                    await asyncio.to_thread(loop.run_job, function.function, *job)

    def _next(self) -> tuple[JobFunction[..., Any], RunningJob]:
        job = self.pop(0)
        if not (function := REGISTRY.get(job.name.lstrip("\\"))):
            raise PayloadError(f"no job is registered under the name {job.name!r}")
        return function, RunningJob(*job[:4])


@contextlib.contextmanager
def capture_jobs() -> Iterator[CapturedJobs]:
    """Whatever any thread enqueues within the block goes to the list that this gives."""
    jobs = CapturedJobs()

    def keep(queue: str, payloads: list[bytes], due: float | None) -> None:
        for name, args, kwargs in map(perform.read, payloads):
            if function := REGISTRY.get(name.lstrip("\\")):
                args, kwargs = function.parameters.read(args, kwargs)
            when = None if due is None else datetime.fromtimestamp(due, timezone.utc)
            jobs.append(CapturedJob(name, queue, args, kwargs, when))

    before, client.sink = client.sink, keep
    try:
        yield jobs
    finally:
        client.sink = before
