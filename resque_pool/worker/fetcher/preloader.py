"""A runner's preloader: the process that holds the loaded app, and forks its workers."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import subprocess
from collections import deque
from collections.abc import Callable
from pathlib import Path

from resque_pool._version import VERSION as RELEASE
from resque_pool.errors import PoolError
from resque_pool.protocol.channel import Channel
from resque_pool.protocol.messages import VERSION, Message, WorkerConfig
from resque_pool.system import processes
from resque_pool.system.log import printable
from resque_pool.worker.event_loop import EventLoop
from resque_pool.worker.fetcher.app_redis import AppRedis
from resque_pool.worker.fetcher.listener import Listener
from resque_pool.worker.fetcher.output import Output
from resque_pool.worker.fetcher.worker import RunnerWorker

_RUNNERS = Path(__file__).resolve().parents[2] / "runners"
_MAIN = {"php": "php/main.php", "ruby": "ruby/main.rb"}
_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)  # before the fetcher raises its own
_CHECK = 0.1  # seconds between looks at its process, while an answer is awaited
_CONNECT_WAIT = 10  # for a worker that has been forked


class Preloader:
    def __init__(
        self, loop: EventLoop, config: WorkerConfig, redis: AppRedis, output: Output
    ) -> None:
        self.facts: Message = {}
        self.gone = False
        self._loop = loop
        self._config = config
        self._redis = redis
        self._output = output
        self._channel: Channel | None = None
        self._answers: deque[Message] = deque()  # to be filled in, in the order of the requests

    async def load(self) -> None:
        config, redis = self._config, self._redis
        with contextlib.closing(Listener(self._loop, self._accept)) as listener:
            self._process = subprocess.Popen(
                [*config.interpreter, _RUNNERS / _MAIN[config.language]],
                stdin=subprocess.DEVNULL,
                stdout=self._output.stdout,
                stderr=self._output.stderr,
                env={**os.environ, **redis.variables, "RESQUE_POOL_CHANNEL": listener.address},
            )
            await self._wait(lambda: self._channel)
        fatal = [signal.SIGINT, signal.SIGUSR1, *[signal.SIGTERM] * (not config.graceful_term)]
        answer = self.ask(
            version=VERSION,
            app=config.app[0],
            redis=redis.offer,
            title=f"resque-{RELEASE}: ",
            own_title=printable(f"resque-pool-preloader: {config.app[0]}"),
            fatal_signals=fatal,
        )
        await self._wait(lambda: answer)
        if "ready" not in answer:
            self.close()
            lines = answer.get("error", f"it has exited\n{self._output.last()}").splitlines()
            raise PoolError("\n".join(line[:1000] for line in lines[:100]))
        self.facts = answer

    async def fork(self, worker: RunnerWorker, **request: object) -> Message:
        """Return its answer, which is empty for as long as a hook for the new worker runs."""
        answer = self.ask(fork=worker.listener.address, **request)
        await self._wait(lambda: worker.pid or answer)
        if "error" in answer or not await self._loop.until(lambda: worker.pid, _CONNECT_WAIT):
            why = processes.explain(answer.get("error", "it ended at once"))
            raise PoolError(f"its preloader could not fork it: {why}")
        return answer

    def ask(self, **request: object) -> Message:
        self._answers.append({})
        if self._channel:
            self._channel.send(**request)
        return self._answers[-1]

    def close(self) -> None:
        self.gone = True
        if self._channel:
            self._loop.close(self._channel)
        if hasattr(self, "_process"):
            self._process.kill()
            self._process.wait()

    async def _wait(self, condition: Callable[[], object]) -> None:
        """The manager, which can replace the whole fetcher, keeps the deadline."""
        while not await self._loop.until(condition, _CHECK):
            if (code := self._process.poll()) is not None:
                self._read()
                if condition():
                    return
                how = processes.describe_exit(code << 8 if code >= 0 else -code)
                raise PoolError(f"its preloader {how}\n{self._output.last()}".strip())
            if self._channel and processes.stopped(self._channel_pid):
                processes.send(self._channel_pid, signal.SIGCONT)

    def _accept(self, pid: int, descriptor: int) -> None:
        with contextlib.suppress(OSError):  # it has died, which is found out by reading
            resource.prlimit(pid, resource.RLIMIT_NOFILE, _FILES)
        self._channel, self._channel_pid = Channel(descriptor), pid
        self._loop.attach(self._channel, self._read)

    def _read(self) -> None:
        if not (channel := self._channel) or self.gone:
            return
        while channel.receive():
            pass
        while channel.messages:
            message = channel.messages.popleft()
            if self._answers and message.keys() & {"ready", "done", "error"}:
                self._answers.popleft().update(message)
        if channel.closed:
            self.gone = True
            self._loop.close(channel)
