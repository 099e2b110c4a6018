"""One ProcessProtocol for each worker: its start, its death and the clearing up."""

from __future__ import annotations

import contextlib
import signal
import time
from typing import TYPE_CHECKING

from twisted.internet.defer import Deferred
from twisted.internet.protocol import ProcessProtocol
from twisted.internet.task import LoopingCall, deferLater
from twisted.logger import Logger
from twisted.python.failure import Failure as TwistedFailure

from resque_pool import processes
from resque_pool.errors import RedisError
from resque_pool.manager.roster import Force, Worker
from resque_pool.manager.wards import WENT, Ward
from resque_pool.processes import Census
from resque_pool.store.outcome import DIRTY_EXIT, JOB_TIMEOUT, Failure

if TYPE_CHECKING:
    from resque_pool.manager.pool import Pool


class Child(ProcessProtocol):
    _log = Logger()

    def __init__(self, pool: Pool, worker: Worker) -> None:
        self.pool = pool
        self.worker = worker
        self.config = config = worker.release.config
        settings = config.settings
        self.ward = Ward(
            tag=processes.new_tag(),
            place=settings.place,
            group=config.name,
            queues=config.queues,
            built_in=config.built_in,
            requeue=settings.on_interrupt == "requeue",
            lifeline=str(pool.lifeline.path),
            graceful=signal.SIGQUIT if config.built_in else settings.graceful_signal,
            immediate=signal.SIGINT if config.built_in else settings.immediate_signal,
            stop_timeout=settings.stop_timeout,
            strangers=pool.keeper(settings.place).lookout.strangers,
        )
        self.complaint = ""  # why it failed, when we know more than its exit status says

    @property
    def alive(self) -> bool:
        return bool(self.ward.pid) and self.worker.died_at is None

    def start(self) -> None:
        try:
            self._spawn()
        except (OSError, ValueError) as error:
            self.ended(f"could not be started: {error}")

    def _spawn(self) -> None:
        raise NotImplementedError

    def stop(self, force: Force, census: Census) -> None:
        ward = self.ward
        if not ward.pid:
            self.ended("was no longer needed")
        elif force is Force.KILL:
            ward.kill(census)
        else:
            ward.stop(ward.graceful if force is Force.GRACEFUL else ward.immediate, census)

    def kill(self, cause: Failure) -> None:
        if self.alive and not self.ward.cause:
            self.ward.cause = cause
            self.complaint = f"was killed: {cause.error}"
            self.worker.worked |= cause.exception == JOB_TIMEOUT
            self.ward.kill(Census())

    def set_paused(self, paused: bool, census: Census) -> None:
        raise NotImplementedError

    def say(self, level: str, message: str) -> None:
        name = f"worker {self.ward.pid}" if self.ward.pid else "a worker"
        emit = getattr(self._log, level)
        emit("{name} {text}", name=name, text=message, group=self.config.name)

    def connectionMade(self) -> None:
        assert self.transport is not None
        self.born(self.transport.pid)

    def born(self, pid: int) -> None:
        self.ward.pid = pid
        self.say("info", "started")
        self.pool.changed()

    def processExited(self, reason: TwistedFailure) -> None:
        # Not processEnded, which would wait for descriptors that a grandchild may hold.
        self.exited(reason.value.status)  # type: ignore[union-attr]

    def exited(self, status: int) -> None:
        self.ended(self.complaint or processes.describe_exit(status), clean=status == 0)

    def ended(self, how: str, *, clean: bool = False) -> None:
        if self.worker.died_at is None:
            Deferred.fromCoroutine(self._clear_up(how, clean))

    async def _clear_up(self, how: str, clean: bool) -> None:
        pool, ward, worker = self.pool, self.ward, self.worker
        while worker.force is Force.GRACEFUL and ward.pid and ward.still_draining():
            await deferLater(pool.reactor, 0.1)
        asked = worker.force is not Force.NONE
        delay = pool.roster.died(worker, how, time.monotonic())
        if asked or (clean and delay is None and worker.ready):
            self.say("info", "stopped" if clean or not worker.seated else how)
        else:
            self.say("warn", how + (f"; starting another in {delay:g} s" if delay else ""))
        pool.unburied.add(self)
        pool.changed()
        try:
            # What jobs left running on purpose is spared only by an orderly exit.
            if ward.pid and not (clean and (asked or ward.built_in)):
                await pool.threads.run(processes.end_family, ward.tag)
            if ward.pid and ward.queues and worker.seated:
                await self._recover(how)
        except Exception:
            self._log.failure("could not clear up after worker {pid}", pid=ward.pid)
        pool.unburied.remove(self)
        pool.forget(self)

    async def _recover(self, how: str) -> None:
        pool, ward, keeper = self.pool, self.ward, self.pool.keeper(self.ward.place)
        cause = ward.cause or Failure(DIRTY_EXIT, f"its worker {ward.pid} {how}", interrupted=True)

        def give_up_the_seat_if_redis_is_away() -> None:
            if keeper.trouble or keeper.stuck:
                pool.forget(self)

        impatience = LoopingCall(give_up_the_seat_if_redis_is_away)
        impatience.clock = pool.reactor
        impatience.start(0.1)
        places: list[str] = []
        try:
            if ward.ids:
                places = await keeper.insist(keeper.lookout.bury, ward, cause)
            elif not ward.built_in and not keeper.stuck:
                with contextlib.suppress(RedisError):
                    places = await keeper.ask(keeper.lookout.bury, ward, cause)
        finally:
            impatience.stop()
        for went in places:
            self.say("warn", f"had a job, which {WENT[went]}")


class CommandChild(Child):
    def _spawn(self) -> None:
        generation = self.worker.release.generation
        self.pool.launcher.spawn_command(self, self.config, generation, self.ward.tag)

    def set_paused(self, paused: bool, census: Census) -> None:
        if self.alive and self.config.queues:
            self.ward.send(signal.SIGUSR2 if paused else signal.SIGCONT, census)
