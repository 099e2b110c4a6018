"""An app in another language: the preloader that holds it, and what can be asked of it."""

from __future__ import annotations

import contextlib
import math
import os
import resource
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from resque_pool._version import VERSION as RELEASE
from resque_pool.errors import PoolError
from resque_pool.protocol.messages import VERSION, Message, WorkerConfig
from resque_pool.store.record import Job
from resque_pool.system import processes
from resque_pool.system.log import printable
from resque_pool.worker.poller import Poller
from resque_pool.worker.remote.app_redis import AppRedis
from resque_pool.worker.remote.output import Output
from resque_pool.worker.remote.peer import Listener, Peer, pack
from resque_pool.worker.remote.runner import HOOK_LIMIT, RunnerWorker

_RUNNERS = Path(__file__).resolve().parents[2] / "runners"
_MAIN = {"php": "php/main.php", "ruby": "ruby/main.rb"}
_FORK_WAIT = 10
_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)  # before the fetcher raises its own


class Preloader:
    def __init__(self, config: WorkerConfig, redis: AppRedis, output: Output) -> None:
        """Return once the app has loaded."""
        self._output = output
        self._lock = threading.Lock()
        listener = Listener()
        with listener.socket:
            self._process = subprocess.Popen(
                [*config.interpreter, _RUNNERS / _MAIN[config.language]],
                stdin=subprocess.DEVNULL,
                stdout=output.stdout,
                stderr=output.stderr,
                env={**os.environ, **redis.variables, "RESQUE_POOL_CHANNEL": listener.address},
            )
            self.peer = self._connection(listener, math.inf)
        with contextlib.suppress(OSError):
            resource.prlimit(self.peer.pid, resource.RLIMIT_NOFILE, _FILES)
        fatal = [signal.SIGINT, signal.SIGUSR1, *[signal.SIGTERM] * (not config.graceful_term)]
        self.said = self.ask(
            version=VERSION,
            app=config.app[0],
            redis=redis.offer,
            title=f"resque-{RELEASE}: ",
            own_title=printable(f"resque-pool-preloader: {config.app[0]}"),
            fatal_signals=fatal,
        )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def fork(self, poller: Poller, tag: int, **request: object) -> RunnerWorker:
        listener = Listener()
        try:
            self.ask(fork=listener.address, **request)
            peer = self._connection(listener, time.monotonic() + _FORK_WAIT)
        except PoolError:
            listener.socket.close()
            raise
        return RunnerWorker(listener, peer, poller, tag)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with self._lock:
            self.peer.socket.close()

    def _connection(self, listener: Listener, deadline: float) -> Peer:
        poller = Poller()
        while not (peer := listener.accept()):
            if not self.running or time.monotonic() > deadline:
                raise self._error({})
            poller.wait(0.05, [listener.socket.fileno()])
        return peer

    def ask(self, **request: object) -> Message:
        said: Message = {}
        with self._lock:
            poller = Poller()
            self.peer.send(pack(**request))
            running = self._process.returncode is None
            while running and not (said or self.peer.closed):
                running = self.running  # one more read after its end, for its last message
                poller.wait(1, [self.peer.fd])
                for message in self.peer.receive() or ():
                    said.update(message)
        if not said.keys() & {"ready", "done"}:
            raise self._error(said)
        return said

    def _error(self, said: Message) -> PoolError:
        if "error" in said:
            return PoolError("\n".join(line[:1000] for line in said["error"].splitlines()[:100]))
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        if (code := self._process.returncode) is None:
            return PoolError("its preloader does not answer")
        how = processes.describe_exit(code << 8 if code >= 0 else -code)
        return PoolError(f"its preloader {how}\n{self._output.last()}".strip())


class App:
    def __init__(self, config: WorkerConfig, output: Output) -> None:
        self._config = config
        self._output = output
        self.redis = AppRedis(config)
        self._unused: list[Preloader] = []
        try:
            self._preloader = Preloader(config, self.redis, output)
            self._unused.append(self._preloader)
            said = self._preloader.said
            self.target, self.conflict = self.redis.resolve(said["redis"])
            self.per_queue = said.get("per_queue", False)
            self.facts = {"target": self.target, "active_jobs": said.get("active_jobs", {})}
        except BaseException:
            self.close()
            raise

    @property
    def descriptors(self) -> list[int]:
        """What hangs up when no more workers can be forked."""
        return [self._preloader.peer.fd] if self._config.preload else []

    def reopen_logs(self) -> None:
        """The app's own, so that the next worker isn't forked with rotated ones."""
        for preloader in list(self._unused):
            with contextlib.suppress(PoolError):
                preloader.ask(reopen=True)

    def unload(self) -> None:
        """No more workers are wanted."""
        while self._unused:
            self._unused.pop().close()

    def close(self) -> None:
        self.unload()
        self.redis.close()

    def fork_worker(
        self, poller: Poller, tag: int, queues: list[str], spare: bool = False
    ) -> RunnerWorker:
        if self._config.preload:
            return self._preloader.fork(poller, tag, queues=queues, spare=spare)
        # Each worker then has a load of the app to itself.
        try:
            preloader = self._unused.pop()
        except IndexError:
            preloader = Preloader(self._config, self.redis, self._output)
        with contextlib.closing(preloader):
            return preloader.fork(poller, tag, queues=queues, spare=spare)

    def start(self, worker: RunnerWorker, limit: float = math.inf, **config: object) -> None:
        worker.start(limit, **config)
        self.redis.check_unchanged(self._preloader.said["redis"], worker.said["redis"])

    @contextlib.contextmanager
    def spare_worker(self, queues: list[str]) -> Iterator[RunnerWorker]:
        """One that has no slot, and only answers questions."""
        worker = self.fork_worker(Poller(), processes.new_tag(), queues, spare=True)
        try:
            self.start(
                worker, HOOK_LIMIT, queues=queues, own_session=False, measure=False, reuse=False
            )
            yield worker
        finally:
            # An exit would have the app close connections that other workers share.
            processes.send(worker.pid, signal.SIGKILL)
            worker.close()

    def unknown(self, samples: dict[str, Job], queues: list[str]) -> list[str]:
        """Those of these classes that the app can't load."""
        with self.spare_worker(queues) as worker:
            return [
                name
                for name, job in samples.items()
                if not worker.ask("know", job, "", time.monotonic() + HOOK_LIMIT).get("known")
            ]
