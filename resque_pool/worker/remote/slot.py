"""The slot of a worker in another language. Each runs on a thread of the fetcher."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Callable

from resque_pool.errors import PoolError, RedisError
from resque_pool.protocol.channel import Channel
from resque_pool.protocol.messages import Message, WorkerConfig
from resque_pool.store import outcome, payload, php
from resque_pool.store.outcome import DIRTY_EXIT, SUCCESS, Failure, Outcome, Result
from resque_pool.store.record import Job
from resque_pool.store.session import has_job
from resque_pool.system import log as logs
from resque_pool.system import processes
from resque_pool.system.log import Log
from resque_pool.worker.control import ControlState
from resque_pool.worker.remote.app import App
from resque_pool.worker.remote.batcher import Batcher
from resque_pool.worker.remote.runner import HOOK_LIMIT, Child, RunnerWorker, reported
from resque_pool.worker.slot import Slot, dirty_exit

_RECORDING = 2  # seconds of an immediate stop that hooks must leave for recording the job
_SHORT = 0.005  # seconds, for a job to be worth batching
_LATE_STATUS = 0.25  # seconds. php-resque queues a job before it creates its status.
_PLAIN = {"done", "result", "peak"}
_ENDED = {"exited", "pid"}  # what a worker says of its child
_FORK_WAIT = 0.5  # seconds in which a worker with no slow hook has forked


def serve(app: App, batcher: Batcher, channel: Channel) -> None:
    """See one worker through, from its fork to its exit."""
    with channel.socket:
        if not (config := channel.config()):
            return None
        control = ControlState(channel, config.graceful_term)
        try:
            worker = app.fork_worker(control, config.tag, config.queues or [])
        except (PoolError, OSError) as error:
            return channel.send(error=str(error))
        channel.send(pid=worker.pid)
        log = Log("worker", config.appname, config.log_format, config.group, worker.pid)
        slot = RemoteSlot(
            config._replace(target=app.target, per_queue=app.per_queue),
            channel,
            control,
            log,
            worker,
            batcher,
        )
        try:
            app.start(
                worker,
                queues=config.queues,
                own_session=config.own_session,
                measure=bool(config.max_memory),
                reuse=config.jobs_per_fork is None,
            )
            slot.run()
        except PoolError as error:
            channel.send(error=str(error))
        except BaseException:
            processes.send(worker.pid, signal.SIGKILL)  # so that the manager recovers its job
            raise
        finally:
            worker.close()


def _success(said: Message) -> Result:
    return Result(value=said["result"]) if said.get("result") else SUCCESS


class RemoteSlot(Slot):
    def __init__(
        self,
        config: WorkerConfig,
        channel: Channel,
        control: ControlState,
        log: Log,
        worker: RunnerWorker,
        batcher: Batcher,
    ) -> None:
        super().__init__(config, channel, control, log, worker.pid)
        self._worker = worker
        worker.on_signal, worker.on_gone = self._on_signal, self._on_gone
        self._left = 0  # jobs that the child may still be given
        self._forked = ""
        self._batcher = batcher
        self._max_memory = config.max_memory or math.inf
        self._job = Job("", b"")
        self._began = 0.0
        self._was_short = False
        self._unsettled: Outcome | None = None  # of a job whose turn the batcher has asked for
        self._idle = True
        self._suspended = False  # by SIGSTOP, so that a job would only wait for it

    def wants_job(self) -> bool:
        return not self._suspended and super().wants_job()

    def run(self) -> None:
        self._control.grace = sum(self._worker.said.get("grace") or ())
        if self._worker.said.get("graceful_term"):
            self._control.graceful_signals = (signal.SIGQUIT, signal.SIGTERM)
        super().run()
        self._end_child(math.inf)

    def _on_signal(self, signum: int) -> None:
        self._suspended = False
        if signum == signal.SIGHUP:
            logs.reopen(self._config.log_files, self._log)
        else:
            self._control.obey(signum)

    def _on_gone(self) -> None:
        """Record any result that is in hand, in one try. The rest is for the manager."""
        self._control.stopping, self._control.give_up_at = True, 0

    def _announce(self, ids: list[str]) -> None:
        if not processes.exists(self._worker.pid):  # it may have been recovered already
            self._on_gone()
            raise RedisError("its worker has died")
        super()._announce(ids)

    def _leave(self) -> None:
        self._end_child(math.inf)
        if not self._worker.gone:
            super()._leave()

    def _show(self, state: str) -> None:
        self._worker.show(state)
        if not self._idle and self._worker.child:
            self._worker.child.tell(title="Idle")
        self._idle = True

    def _perform(self, job: Job) -> Outcome | None:
        child = self._worker.child
        if child and child.listening and self._left:
            self._hand(child, job)
            if self._idle:
                self._worker.show(self._forked)
            elif self._was_short and (unsettled := self._lend(child)):
                return unsettled
        else:
            self._job, self._began = job, time.monotonic()
            child = self._fork(job, self._deadline)
            if "fork_error" in child.said:
                return self._could_not_fork(job, child.said["fork_error"])
            if child.listening and self.wants_job() and not self._control.cut:
                self._session.mark_running(job, child.pid)
                child.tell(last=not self._left)
            elif child.pid or self._suspended:
                self._left = 0
                return outcome.give_back(job)
            elif self._worker.gone and (again := self._never_started()):
                return again
        self._idle = False
        cut = self._await_result(self._job, child, self._deadline)
        if child.unread and not child.said.keys() - _ENDED and (again := self._never_started()):
            return again
        result = self._judge(self._job, child, self._deadline, cut)
        self._was_short = time.monotonic() < self._began + _SHORT
        if child.said.get("peak", 0) > self._max_memory:
            self._retire()
        elif "shutdown" in child.said:
            self._control.stopping = True
        self._session.child_pid = child.pid if self._left and child.listening else 0
        return result and self._settle(result)

    def _never_started(self) -> Outcome | None:
        """It goes back, but that counts as a requeue, in case its fork is what kills."""
        cause = Failure(DIRTY_EXIT, "its process died before it could start", interrupted=True)
        if not outcome.will_requeue(self._job, cause, True):
            return None
        self._left = self._session.child_pid = 0
        return outcome.settle(self._job, Result(cause), self._session.id, True)

    @property
    def _deadline(self) -> float:
        return self._began + (self._config.job_timeout or math.inf)

    def _settle(self, result: Result) -> Outcome:
        return outcome.settle(self._job, result, self._session.id, self._config.requeue)

    def _hand(self, child: Child, job: Job) -> None:
        self._job, self._began, self._unsettled = job, time.monotonic(), None
        self._left -= 1
        self._session.mark_running(job, child.pid)
        child.hand(job, last=not self._left)

    def _lend(self, child: Child) -> Outcome | None:
        """Return the last job's outcome if the batcher has left no job running."""
        assert child.peer
        others = [*self._control.descriptors, *self._session.redis.descriptors()]
        others.remove(child.peer.fd)
        self._batcher.lend(self, child.peer.fd, others, self._deadline)
        if self._session.beat_due <= time.monotonic():
            self._beat()
        self._control.wait(0)
        self._was_short = bool(self._unsettled)
        return self._unsettled

    def next_turn(self) -> bytes | None:
        child = self._worker.child
        assert child
        self._worker.read_child(child)
        said = child.said
        plain = (
            "done" in said and said.keys() <= _PLAIN and said.get("peak", 0) <= self._max_memory
        )
        if not (plain and self._left and child.peer):
            return None
        self._unsettled = self._settle(_success(said))
        return self._session.pack_turn(self._unsettled)

    def take(self, reply: object) -> bool:
        if not has_job(reply):
            return False
        assert self._unsettled and self._worker.child
        job = self._session.answered(self._unsettled, reply)
        assert job
        self._hand(self._worker.child, job)
        return True

    def _fork(self, job: Job, deadline: float) -> Child:
        self._end_child(deadline)
        self._left = (self._config.jobs_per_fork or 0) - 1
        child = self._worker.fork("perform", job, self._next_child_tag(), self._session.id)

        def forked() -> object:
            return child.pid or child.ended

        while not self._until(forked, min(deadline, time.monotonic() + _FORK_WAIT)):
            if self._control.cut or self._worker.gone or time.monotonic() >= deadline:
                self._worker.until(forked, time.monotonic() + _FORK_WAIT)
                break
            if processes.stopped(self._worker.pid):
                self._suspended = True
                break
        self._forked = f"Forked {child.pid} at {int(time.time())}"
        self._join_background()
        return child

    def _await_result(self, job: Job, child: Child, deadline: float) -> Failure | None:
        """Return the cause, if the job was made to raise."""
        said = child.said
        if not self._until(lambda: said or child.ended, min(deadline, self._began + _LATE_STATUS)):
            if php.job_keys(job.payload).pid:
                self._in_background(lambda: self._session.mark_running_if_waiting(job))
        if not self._until(lambda: said or child.ended, deadline) and self._control.grace:
            return self._let_it_clean_up(child, deadline)
        return None

    def _judge(
        self, job: Job, child: Child, deadline: float, cut: Failure | None
    ) -> Result | None:
        """None leaves the job for the manager to recover."""
        said = child.said
        if "failing" in said:
            return self._failed(job, child, cut)
        if "unreadable" in said:
            self._end_child(deadline)
            return self._logged(job, Result(Failure("PayloadError", "the payload is not a job")))
        # A child's last job includes its exit, where shutdown functions may still fail it.
        if "done" not in said or not self._left:
            self._until(lambda: child.ended, deadline)
            # With nothing said, a reused child may have left before it had read this job.
            began = said.keys() & {"done", "exiting"} or self._config.jobs_per_fork == 1
            if not (began and child.pid and child.ended and not child.status):
                return self._died(job, child)
        return _success(said)

    def _let_it_clean_up(self, child: Child, deadline: float) -> Failure | None:
        """If the job is being cut off, have it raise first. Return the cause if it then ends."""
        control = self._control
        if not (cut := control.cut):
            return None
        for seconds, signum in zip(self._worker.said["grace"], (signal.SIGURG, 0), strict=True):
            until = min(deadline, time.monotonic() + seconds)
            while time.monotonic() < until and not self._worker.gone:
                control.cut = None  # it has been obeyed
                if self._until(lambda: child.said or child.ended, until):
                    return cut if not signum else None
            if signum and child.pid:
                processes.send(child.pid, signum)
        control.cut = cut
        return None

    def _failed(self, job: Job, child: Child, cut: Failure | None) -> Result:
        """The job raised, and its child waits for leave to run the app's hooks."""
        exception, error, backtrace = child.said["failing"]
        failure = Failure(str(exception), str(error), tuple(map(str, backtrace))).trimmed()
        grace = self._config.unknown_job_grace
        result = None
        if cut and outcome.will_requeue(job, cut, self._config.requeue):
            result = Result(cut)
        elif grace and child.said.get("unknown"):
            result = outcome.unknown(job, payload.name(job.payload), grace)
        elif not self._claim_hooks():
            result = Result(failure)
        child.tell(hooks=not result)
        deadline = self._hook_deadline()
        if not self._until(lambda: "done" in child.said or child.ended, deadline):
            self._worker.kill_child()
        elif not self._left:
            self._end_child(deadline)
        return self._logged(job, result or reported(failure, child.said, self._log))

    def _died(self, job: Job, child: Child) -> Result | None:
        """The child has ended, or has to be ended, with no result. A new one runs the hooks."""
        worker, limit = self._worker, self._config.job_timeout
        if worker.gone:
            worker.kill_child()
            return None
        if self._control.cut or not child.ended:
            cause = self._control.cut or outcome.timed_out(limit or 0)
        else:
            cause = dirty_exit(child.pid, child.status)
            if fatal := child.said.get("error"):
                cause = cause._replace(error=f"{cause.error}: {fatal}").trimmed()
        worker.kill_child()
        self._left = 0
        self._log.event("warning", cause.headline(payload.name(job.payload), job.queue))
        if outcome.will_requeue(job, cause, self._config.requeue) or not self._claim_hooks():
            return Result(cause)
        said = worker.ask("fail", job, self._session.id, self._hook_deadline(), failure=cause[:2])
        return reported(cause, said, self._log)

    def _claim_hooks(self) -> bool:
        """
        Note in Redis that they have run, so that whoever recovers the job won't run them again.

        That waits out an outage, in which the app's own backend could record nothing either.
        """
        self._join_background()
        return bool(self._fetcher.retry(self, self._session.claim_hooks)) and not self._worker.gone

    def _hook_deadline(self) -> float:
        return min(time.monotonic() + HOOK_LIMIT, self._control.give_up_at - _RECORDING)

    def _logged(self, job: Job, result: Result) -> Result:
        assert result.failure
        self._log.event("warning", result.failure.headline(payload.name(job.payload), job.queue))
        return result

    def _end_child(self, deadline: float) -> None:
        """Let it run its shutdown code, unless that is cut off."""
        if (child := self._worker.child) and not child.ended:
            self._until(lambda: child.pid or child.ended, deadline)
            child.tell(exit=True)
            if not self._until(lambda: child.ended, deadline):
                self._worker.kill_child()
            self._join_background()
        self._left = self._session.child_pid = 0

    def _until(self, condition: Callable[[], object], deadline: float) -> bool:
        """False if the time is up, the job is to be cut off, or the worker is gone."""
        control, session = self._control, self._session
        while not condition():
            now = time.monotonic()
            if now >= deadline or control.cut or self._worker.gone:
                return False
            if now >= session.beat_due:
                self._beat()
            control.wait(min(deadline, session.beat_due) - now)
        return True
