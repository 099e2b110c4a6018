"""Running many jobs at once: async ones on the event loop, and plain ones on threads."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, Protocol

from resque_pool.protocol.messages import WorkerConfig
from resque_pool.store.outcome import Result
from resque_pool.store.record import Job
from resque_pool.system import processes
from resque_pool.system.log import Log
from resque_pool.worker.concurrent.run import CURRENT, SharedLoop, SlotRun, follow_jobs
from resque_pool.worker.concurrent.slots import RUNNING, Slots
from resque_pool.worker.concurrent.threads import JobThreads
from resque_pool.worker.python import hooks
from resque_pool.worker.python.hooks import RunningJob
from resque_pool.worker.python.jobs import JobTimeout
from resque_pool.worker.python.loop import await_job
from resque_pool.worker.python.perform import Judge, own_scope
from resque_pool.worker.python.shared_state import PULSE, SharedState

_SHORT = 0.0002  # seconds, for a plain job to be run in turn with others on one thread
_STALL = 0.05


class Child(Protocol):
    lent: bool

    def finished(self, slot: int, job: Job, result: Result) -> None: ...
    def take_turn(self) -> None: ...
    def wake(self) -> None: ...
    def retire(self) -> None: ...


class ConcurrentPerformer:
    def __init__(
        self, config: WorkerConfig, shared: SharedState, slots: Slots, log: Log, child: Child
    ) -> None:
        self._timeout = config.job_timeout
        self._shared = shared
        self._slots = slots
        self._child = child
        self._pid = os.getpid()
        self._judge = Judge(log, config, lambda: CURRENT.get(None))
        self._runner = SharedLoop()
        self._loop: asyncio.AbstractEventLoop = self._runner.open()
        self._threads = JobThreads(self._on_thread, self._thread_is_idle)
        self._waking = threading.Lock()
        self._runs: list[SlotRun | None] = [None] * slots.count
        self._tasks = 0  # async jobs that have been started and have not ended
        self._posted: deque[float] = deque()  # when each batch on its way to the loop was sent
        self._flush_due = False
        self._stopped = False
        self.short = True  # whether the last job to end was

    @property
    def stalled(self) -> bool:
        """Is something blocking the loop? More jobs would only wait here, and start in a burst."""
        try:
            return bool(self._posted) and time.monotonic() > self._posted[0] + _STALL
        except IndexError:
            return False

    def begin(self) -> None:
        hooks.concurrent = True
        self._judge.begin(self._runner)
        self._context = contextvars.copy_context()
        follow_jobs(self._loop)
        signal.signal(signal.SIGURG, self._on_timeout_signal)

    def run(self) -> None:
        """Return after `stop`."""
        self._pulse()
        while not self._stopped:
            # asyncio lets these out of any task, and one job must not end the others.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stop)

    def finish(self) -> None:
        self._judge.finish(self._runner)

    def start(self, taken: Sequence[tuple[int, Job]], *, inline: bool) -> None:
        """`inline` means that the caller is the loop or a job thread, with nothing else to do."""
        plain, asynchronous = self._threads.waiting, []
        on_loop, hurried = inline and threading.get_ident() == self._runner.thread, not inline
        for slot, job in taken:
            run = self._judge.find(job, SlotRun)
            if not isinstance(run, SlotRun):
                self._child.finished(slot, job, run)
                self._child.wake()
                continue
            run.slot, self._runs[slot] = slot, run
            if run.function.is_async:
                asynchronous.append(run)
            else:
                plain.append(run)
                hurried = hurried or on_loop or not run.function.was_short
        if hurried:
            self.hurry()
        if asynchronous and on_loop:
            self._context.run(self._make_tasks, asynchronous)
        elif asynchronous:
            self._posted.append(time.monotonic())
            self._loop.call_soon_threadsafe(self._receive, asynchronous, context=self._context)

    def hurry(self) -> None:
        """Let no plain job wait for another."""
        if self._threads.waiting:
            with self._waking:
                self._threads.wake()

    def _begin(self, run: SlotRun) -> None:
        slots, slot = self._slots, run.slot
        CURRENT.set(run)
        slots.sizes[slot] = 0
        slots.progress[slot] = RUNNING
        if limit := run.function.timeout or self._timeout:
            slots.timeouts[slot] = limit
            slots.deadlines[slot] = time.monotonic() + limit

    def _end(self, run: SlotRun, error: BaseException | None) -> None:
        if os.getpid() != self._pid:
            os._exit(0)  # a fork of the job's own, which returned instead of exiting
        self._runs[run.slot] = None
        if run.timed_out and (run.threads or processes.has_children()):
            return  # it has not ended while those run. The worker records it once they are killed.
        if run.timed_out and run.thread:
            self._child.retire()  # the exception may have broken something that jobs share
        self._child.finished(run.slot, run.job, self._judge.verdict(run, error))

    # On the loop.

    def _receive(self, runs: list[SlotRun]) -> None:
        stalled = self.stalled
        self._posted.popleft()
        self._make_tasks(runs)
        if stalled:
            self._child.wake()

    def _make_tasks(self, runs: list[SlotRun]) -> None:
        loop, perform = self._loop, self._on_loop
        self._tasks += len(runs)
        for run in runs:
            run.task = asyncio.Task(perform(run), loop=loop)
        self._flush_due = True
        loop.call_soon(self._started, runs)

    def _started(self, runs: list[SlotRun]) -> None:
        # A job that cancels every other task may have got to some before their first step.
        if unstarted := [run for run in runs if run.task and run.task.cancelled()]:
            self._tasks -= len(unstarted)
            self._make_tasks(unstarted)
        self._flush()

    async def _on_loop(self, run: SlotRun) -> None:
        self._begin(run)
        with own_scope() if "sentry_sdk" in sys.modules else _NOTHING:
            try:
                run.interruptible = True
                try:
                    args, kwargs = run.arguments()
                    if hooks.AROUND_JOB or hooks.ASYNC_AROUND_JOB:
                        job = RunningJob(run.name, run.job.queue, args, kwargs)
                        await await_job(run.function.function, job)
                    else:
                        await run.function.function(*args, **kwargs)
                finally:
                    run.interruptible = False
            except BaseException as error:
                await run.cancel_its_tasks()
                self._end(run, JobTimeout(run.timed_out.error) if run.timed_out else error)
            else:
                self._end(run, None)
        self._tasks -= 1
        if not self._child.lent:
            self._child.wake()
        elif not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        """A turn waits for Redis, so the loop takes one only if no job could be held up."""
        self._flush_due = False
        self.short = not self._tasks
        if self.short:
            self._child.take_turn()
        elif self._child.lent:
            self._child.wake()

    def _pulse(self) -> None:
        self._shared.times[PULSE] = time.monotonic()
        self._loop.call_later(1, self._pulse)

    def _stop(self) -> None:
        self._stopped = True
        self._loop.stop()

    def _on_timeout_signal(self, _: int, frame: Any) -> None:
        if os.getpid() != self._pid:
            return
        here, now = None, time.monotonic()
        overdue = [run for slot in self._slots.overdue(now) if (run := self._runs[slot])]
        if not any(run.is_running_here() for run in overdue):
            self._shared.times[PULSE] = now  # whatever may be blocking the loop has time left
        for run in overdue:
            if run.interruptible and not run.timed_out:
                slot = run.slot
                failure = run.time_out(self._slots.timeouts[slot], run.stack(frame))
                self._slots.note(slot, Result(failure))
                if run.is_running_here():
                    here = failure
                else:
                    run.interrupt(self._loop)
        if here:
            raise JobTimeout(here.error)

    # On a job's thread.

    def _on_thread(self, run: SlotRun) -> None:
        began = time.monotonic()
        self._context.copy().run(self._call, run)
        self.short = run.function.was_short = time.monotonic() < began + _SHORT
        if not (self.short and self._child.lent):
            self._child.wake()

    def _call(self, run: SlotRun) -> None:
        self._begin(run)
        with own_scope() if "sentry_sdk" in sys.modules else _NOTHING:
            try:
                run.call_on_this_thread(self._runner)
            except BaseException as error:
                self._end(run, error)
            else:
                self._end(run, None)

    def _thread_is_idle(self) -> None:
        if self.short and self._child.lent:
            self._child.take_turn()


_NOTHING = contextlib.nullcontext()
