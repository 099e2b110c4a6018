"""One ProcessProtocol for each worker: its start, its reports, its death and the clearing up."""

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
from resque_pool.config.poolfile import NO_JOBS
from resque_pool.errors import RedisError
from resque_pool.manager.channels import ChannelReader
from resque_pool.manager.roster import Force, Worker
from resque_pool.manager.wards import WENT, Ward
from resque_pool.processes import Census
from resque_pool.store.outcome import DIRTY_EXIT, JOB_TIMEOUT, Failure
from resque_pool.worker.brief import Message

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
            lifeline=pool.manner.lifeline,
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
        group = pool.roster.group_of(self.worker)

        def give_up_the_seat_if_redis_is_away() -> None:
            # Not a command's: a new PHP worker would delete the record, and the job with it.
            exposed = ward.ids and not ward.built_in
            moved = group.release.config.settings.place != ward.place
            if (keeper.trouble or keeper.stuck) and (moved or not exposed):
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


class BuiltInChild(Child):
    """Started by spawnProcess, or forked by a preloader and adopted."""

    jobs = 0  # how many the app has registered
    _channel: ChannelReader | None = None

    def _spawn(self) -> None:
        pool, settings, ward = self.pool, self.config.settings, self.ward
        brief = pool.launcher.brief(
            self.config,
            "worker",
            group=self.config.name,
            queues=list(self.config.queues),
            tag=ward.tag,
            lifeline=ward.lifeline,
            line=f"{pool.token}:{self.worker.release.generation}:{self.config.name}",
            jobs_per_fork=settings.jobs_per_fork,
            job_timeout=settings.job_timeout,
            max_memory=settings.max_memory,
            requeue=ward.requeue,
            unknown_job_grace=settings.unknown_job_grace,
            graceful_term=pool.manner.graceful_term,
        )
        self._arrived: Deferred[None] = Deferred()
        self._channel = ChannelReader(pool.reactor, brief, self._on_message, self._on_close)
        if settings.preload:
            Deferred.fromCoroutine(self._fork(self._channel))
            return
        with self._channel.far_end as far_end:
            generation = self.worker.release.generation
            pool.launcher.spawn_built_in(self, self.config, generation, ward.tag, far_end.fileno())

    async def _fork(self, channel: ChannelReader) -> None:
        try:
            preloader = self.pool.preloaders.get(self.worker.release)
        except OSError as error:
            return self.ended(f"could not be started: {error}")
        await preloader.loaded()
        async with preloader.turns:
            if preloader.error:
                self.ended(preloader.error)
            elif self.worker.died_at is None:
                with channel.far_end as far_end:
                    preloader.channel.send(far_end.fileno(), tag=self.ward.tag)
                await self._arrived
        return None

    def seat(self, paused: bool) -> None:
        self._send(seated=True, paused=paused)

    def set_paused(self, paused: bool, census: Census) -> None:
        self._send(paused=paused)  # unlike signals, messages keep their order

    def stop(self, force: Force, census: Census) -> None:
        shutdown = self.pool.roster.shutdown
        if force is Force.NOW and shutdown and shutdown.force is Force.GRACEFUL:
            self._send(stop_now=f"the stop_timeout of {self.ward.stop_timeout:g} s passed")
            self.ward.stop_signal = self.ward.immediate
        else:
            super().stop(force, census)

    def exited(self, status: int) -> None:
        if self._channel:
            self._channel.doRead()
        super().exited(status)

    def ended(self, how: str, *, clean: bool = False) -> None:
        if self._channel:
            self._channel.close()
            self._arrive()
        super().ended(how, clean=clean)

    def _send(self, **message: object) -> None:
        if self._channel:
            self._channel.send(**message)

    def _arrive(self) -> None:
        if not self._arrived.called:
            self._arrived.callback(None)

    def _on_close(self) -> None:
        if not self.ward.pid:
            self.ended("could not be forked by its preloader")

    def _on_message(self, message: Message) -> None:
        match message:
            case {"pid": pid}:
                self.born(pid)
                self._arrive()
                self.pool.reaper.watch(pid, self.exited)
            case {"id": worker_id}:
                if worker_id not in self.ward.ids:
                    self.ward.ids = {worker_id: self.ward.pid}
                    self.pool.changed()
            case {"ready": True, "jobs": jobs}:
                self._on_ready(jobs)
            case {"worked": True}:
                self.worker.worked = True
            case {"bloated": True}:
                self.complaint = "is replaced, since it passed max_memory"
            case {"error": error}:
                self.complaint = f"could not load the app:\n{error}"

    def _on_ready(self, jobs: int) -> None:
        self.jobs = jobs
        group = self.pool.roster.group_of(self.worker)
        if not jobs and group.fallback and self.config.settings.app:
            elders = (self.pool.children[id] for id in group.workers)
            if any(isinstance(each, BuiltInChild) and each.jobs for each in elders):
                self.complaint = "loaded the app, but it registers no job"
                self.ward.kill(Census())
                return
        if not jobs:
            self.pool.warn_once(NO_JOBS, self.worker.release)
        self.worker.ready_at = time.monotonic()
        self.pool.changed()
