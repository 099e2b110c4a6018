"""The built-in worker from the manager's side: its brief, its seat and its reports."""

from __future__ import annotations

import time

from twisted.internet.defer import Deferred

from resque_pool.config.group import NO_JOBS
from resque_pool.manager.channels import ChannelReader
from resque_pool.manager.children import Child
from resque_pool.manager.roster import Force
from resque_pool.processes import Census
from resque_pool.worker.brief import Message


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
            line=f"{pool.lifeline.path.stem}:{self.worker.release.generation}:{self.config.name}",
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
