"""Preloaders, from the manager's side: one for each app, shared by the groups that run it."""

from __future__ import annotations

import signal
from collections.abc import Hashable, Iterable

from twisted.internet.defer import Deferred, DeferredSemaphore
from twisted.internet.protocol import ProcessProtocol
from twisted.logger import Logger
from twisted.python.failure import Failure

from resque_pool.policy.state import Release
from resque_pool.protocol.messages import Message
from resque_pool.runtimes.channels import ChannelReader
from resque_pool.runtimes.launcher import Launcher
from resque_pool.system import processes

_IN_FLIGHT = 100  # requests that surely fit in the channel, should the preloader be stuck


class Preloader(ProcessProtocol):
    _log = Logger()

    def __init__(self, launcher: Launcher, release: Release) -> None:
        self.pid = 0
        self.ready = False
        self.error: str | None = None  # why it is gone
        self.requests = DeferredSemaphore(_IN_FLIGHT)
        self.on_exit = lambda: None
        self._said = ""
        self._waiting: list[Deferred[None]] = []
        config = launcher.worker_config(release.config, "preloader")
        self.channel = ChannelReader(launcher.reactor, config, self._on_message)
        try:
            with self.channel.far_end as far_end:
                launcher.spawn_worker(self, release, processes.new_tag(), far_end.fileno())
        except OSError as error:
            self._finish(f"its preloader could not be started: {error}")

    async def loaded(self) -> None:
        """Wait until it is ready or gone."""
        if not self.ready and not self.error:
            self._waiting.append(Deferred())
            await self._waiting[-1]

    def close(self) -> None:
        if not self.error:
            if not self.ready:
                processes.send(self.pid, signal.SIGKILL)
            self._finish("its preloader was no longer needed")

    def connectionMade(self) -> None:
        assert self.transport is not None
        self.pid = self.transport.pid

    def processExited(self, reason: Failure) -> None:
        self.channel.doRead()
        if not self.error:
            how = processes.describe_exit(reason.value.status)  # type: ignore[union-attr]
            if self.ready:
                self._log.warn("the preloader {pid} {how}", pid=self.pid, how=how)
            self._finish(self._said or f"its preloader {how}")
            self.on_exit()

    def _on_message(self, message: Message) -> None:
        if "error" in message:
            self._said = f"could not load the app:\n{message['error']}"
        else:
            self.ready = True
            self._wake()

    def _finish(self, error: str) -> None:
        self.error = error
        self.channel.close()
        self._wake()

    def _wake(self) -> None:
        while self._waiting:
            self._waiting.pop(0).callback(None)


class Preloaders:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._all: dict[Hashable, Preloader] = {}

    def reopen_logs(self) -> None:
        for preloader in self._all.values():
            if not preloader.error:
                processes.send(preloader.pid, signal.SIGHUP)

    def get(self, release: Release) -> Preloader:
        key = _key(release)
        if key not in self._all or self._all[key].error:
            preloader = self._all[key] = Preloader(self._launcher, release)

            def replace() -> None:
                # One that can't load the app is tried again by its workers, with their backoff.
                if preloader.ready:
                    self.get(release)

            preloader.on_exit = replace
        return self._all[key]

    def keep_only(self, releases: Iterable[Release]) -> None:
        if self._all:
            for key in self._all.keys() - set(map(_key, releases)):
                self._all.pop(key).close()


def _key(release: Release) -> Hashable:
    """All that the app could see while it is imported."""
    settings = release.config.settings
    env = tuple(sorted((settings.env or {}).items()))
    where = (settings.directory, settings.target)
    return release.generation, release.config.uses_preloader, settings.app, env, where
