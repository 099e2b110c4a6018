"""Preloaders, from the manager's side: one for each app, shared by the groups that run it."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Hashable, Sequence

from twisted.internet.defer import Deferred, DeferredSemaphore
from twisted.internet.protocol import ProcessProtocol
from twisted.logger import Logger
from twisted.python.failure import Failure

from resque_pool.config.endpoint import RedisTarget
from resque_pool.config.group import LoadedApp
from resque_pool.policy.events import Event, Loaded, PreloaderCrashed, backoff
from resque_pool.policy.state import PoolState, Release
from resque_pool.protocol.messages import Message
from resque_pool.recovery.audit import Dead
from resque_pool.runtimes.channels import ChannelReader
from resque_pool.runtimes.launcher import Launcher
from resque_pool.store import registry
from resque_pool.system import processes

_IN_FLIGHT = 100  # requests, each of which holds a descriptor until the preloader has read it
_SHORT_LIFE = 10  # seconds


class Preloader(ProcessProtocol):
    """For an app in another language, the process is its fetcher."""

    _log = Logger()

    def __init__(self, launcher: Launcher, release: Release, backlog: Sequence[Sequence[str]]):
        self.pid = 0
        self.ready = False
        self.error: str | None = None  # why it is gone
        self.requests = DeferredSemaphore(_IN_FLIGHT)
        self.on_load: Callable[[LoadedApp], None] = lambda _: None
        self.on_exit: Callable[[], object] = lambda: None
        self._reactor = launcher.reactor
        self._tag = processes.new_tag()
        self._waiting: list[Deferred[None]] = []
        self.channel = ChannelReader(self._reactor, self._on_message, self._on_close)
        self.channel.send(
            **launcher.worker_config(release, "preloader", backlog=backlog)._asdict()
        )
        try:
            with self.channel.far_end as far_end:
                launcher.spawn_worker(self, release, self._tag, far_end.fileno())
        except OSError as error:
            self._finish(f"its preloader could not be started: {error}")

    async def loaded(self) -> None:
        """Wait until it is ready or gone."""
        if not self.ready and not self.error:
            self._waiting.append(Deferred())
            await self._waiting[-1]

    async def recover(self, dead: Dead) -> str:
        """Have the app's failure hooks settle a job. Say where it went, or "" if they can't."""
        await self.loaded()
        if self.error:
            return ""
        said: Message = {}
        closed: Deferred[None] = Deferred()
        channel = ChannelReader(self._reactor, said.update, lambda: closed.callback(None))
        request = {"id": dead.worker_id, "owner": dead.owner.encode(), "cause": dead.cause}
        request["heartbeat"] = dead.heartbeat.decode("latin-1")
        try:
            with channel.far_end as far_end:
                self.channel.send(far_end.fileno(), recover=request)
            await closed
        finally:
            channel.close()
        return str(said.get("went", ""))

    def close(self) -> None:
        if not self.error:
            self._finish("its preloader was no longer needed")

    def connectionMade(self) -> None:
        assert self.transport is not None
        self.pid = self.transport.pid

    def processExited(self, reason: Failure) -> None:
        self.channel.doRead()
        self.pid = 0
        if not self.error:
            how = processes.describe_exit(reason.value.status)  # type: ignore[union-attr]
            self._finish(f"its preloader {how}")

    def _on_message(self, message: Message) -> None:
        if "error" in message:
            self._finish(f"could not load the app:\n{message['error']}")
            return
        if "target" in message:
            self.on_load(LoadedApp.from_message(message))
        self.ready = True
        self._wake()

    def _on_close(self) -> None:
        """A fetcher hangs up if its preloader dies, but stays for the workers that it has."""
        if self.ready and not self.error:
            self._log.warn("the preloader {pid} has died", pid=self.pid)
            self._finish("its preloader has died")
            self.on_exit()

    def _finish(self, error: str) -> None:
        if not self.ready:  # so it has no workers, and may be deep in the app's code
            for pid in processes.ProcessTable().tree(self._tag, filter(None, [self.pid])):
                processes.send(pid, signal.SIGKILL)
        self.error = error
        self.channel.close()
        self._wake()

    def _wake(self) -> None:
        while self._waiting:
            self._waiting.pop(0).callback(None)


class Preloaders:
    def __init__(self, launcher: Launcher, state: PoolState, apply: Callable[[Event], None]):
        self.replacing_a_pool = False
        self._launcher = launcher
        self._state = state
        self._apply = apply
        self._all: dict[Hashable, Preloader] = {}
        self._crashes: dict[Hashable, int] = {}  # how many in a row have died young
        self._resting: set[Hashable] = set()  # not to be replaced yet

    def start(self) -> None:
        """Load every app whose workers may be wanted, or whose Redis isn't known yet."""
        for group in self._state.groups.values():
            if group.release.config.uses_preloader and not group.removed:
                self.get(group.release)

    def get(self, release: Release) -> Preloader:
        key = _key(release)
        if key not in self._all or (self._all[key].error and key not in self._resting):
            sharing = [each for each in self._state.releases if _key(each) == key] or [release]
            # While other workers are at work, a wrong app must not take their backlog and fail it.
            vetted = self.replacing_a_pool or any(
                group.fallback.config.settings.app != release.config.settings.app
                for group in self._state.groups.values()
                if group.fallback and _key(group.release) == key
            )
            backlog = [each.config.queues for each in sharing if vetted]
            preloader = self._all[key] = Preloader(self._launcher, release, backlog)
            preloader.on_load = lambda app: self._apply(Loaded(sharing, app))
            # One that can't load the app is tried again by its workers, with their backoff.
            born = time.monotonic()
            preloader.on_exit = lambda: self._died(sharing, time.monotonic() - born)
        return self._all[key]

    @property
    def pids(self) -> list[int]:
        return [preloader.pid for preloader in self._all.values()]

    def _died(self, releases: Sequence[Release], life: float) -> None:
        key = _key(releases[0])
        crashes = self._crashes[key] = self._crashes.get(key, 0) + 1 if life < _SHORT_LIFE else 0
        delay = backoff(crashes - 1)

        def replace() -> None:
            self._resting.discard(key)
            if key in self._all and not self._state.shutdown:
                self.get(releases[0])

        if delay:
            self._resting.add(key)
            self._apply(PreloaderCrashed(releases, delay + _SHORT_LIFE))
            self._launcher.reactor.callLater(delay, replace)
        else:
            replace()

    def with_hooks_for(self, dead: Dead, target: RedisTarget) -> Preloader | None:
        """One whose app serves the queues of a dead worker, which may be another pool's."""
        queues = registry.queues_of(dead.worker_id)
        for release in reversed(self._state.releases):  # a fallback has been seen to run
            config = release.config
            ours = [name for name in config.queues if not name.startswith("!")]
            if config.has_runner and config.target == target and ours == queues:
                return self._all.get(_key(release))
        return None

    def reopen_logs(self) -> None:
        for preloader in self._all.values():
            if not preloader.error:
                processes.send(preloader.pid, signal.SIGHUP)

    def close_unused(self) -> None:
        """In a stop, those that have loaded stay, since a job may yet need their hooks."""
        state = self._state
        wanted = set(map(_key, state.releases)) if self._all else set()
        for key, preloader in list(self._all.items()):
            if key not in wanted or (state.shutdown and not preloader.ready):
                self._all.pop(key).close()
                self._crashes.pop(key, None)


def _key(release: Release) -> Hashable:
    return release.generation, release.config.app_key
