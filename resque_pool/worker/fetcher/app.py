"""An app in another language, and what can be asked of it."""

from __future__ import annotations

import contextlib
import json
import math
import signal
from collections.abc import AsyncIterator, Collection

from resque_pool.protocol.messages import Message, WorkerConfig
from resque_pool.store.record import Job
from resque_pool.system import processes
from resque_pool.worker.child import Child
from resque_pool.worker.event_loop import EventLoop, Helper
from resque_pool.worker.fetcher.app_redis import AppRedis
from resque_pool.worker.fetcher.output import Output
from resque_pool.worker.fetcher.preloader import Preloader
from resque_pool.worker.fetcher.worker import RunnerWorker
from resque_pool.worker.slot import HOOK_LIMIT, Forked


class App:
    def __init__(self, loop: EventLoop, config: WorkerConfig, output: Output) -> None:
        self.redis = AppRedis(config)
        self.output = output
        self._loop = loop
        self._config = config
        self._helper = Helper(loop)
        self._first = Preloader(loop, output)
        self._unused = [self._first]

    async def load(self) -> None:
        await self._first.load(self._config, self.redis)
        facts = self._first.facts
        self.target, self.conflict = self.redis.resolve(facts["redis"])
        self.per_queue = facts.get("per_queue", False)
        self.reuse = facts.get("reuse")
        self.facts = {"target": self.target, "active_jobs": facts.get("active_jobs", {})}

    @property
    def gone(self) -> bool:
        """Whether no more workers can be forked."""
        return self._config.preload and self._first.gone

    def reopen_logs(self) -> None:
        """The app's own, so that the next worker isn't forked with rotated ones."""
        for preloader in self._unused:
            preloader.ask(reopen=True)

    def unload(self) -> None:
        """No more workers are wanted."""
        while self._unused:
            self._unused.pop().close()

    def close(self) -> None:
        self.unload()
        self.redis.close()

    async def fork(self, worker: RunnerWorker, queues: list[str], *, spare: bool = False) -> None:
        if self._config.preload:
            await self._first.fork(worker, queues, spare)
            return
        # Each worker then has a load of the app to itself.
        preloader = self._unused.pop() if self._unused else Preloader(self._loop, self.output)
        with contextlib.closing(preloader):
            if not preloader.facts:
                await preloader.load(self._config, self.redis)
            await preloader.fork(worker, queues, spare)
            await self._loop.until(lambda: preloader.gone or not preloader.busy, HOOK_LIMIT)

    async def start(self, worker: RunnerWorker, limit: float = math.inf, **config: object) -> None:
        await worker.start(limit, **config)
        loaded, started = self._first.facts["redis"], worker.facts["redis"]
        if started != loaded:
            await self._helper.call(self.redis.check_unchanged, loaded, started)

    @contextlib.asynccontextmanager
    async def spare_worker(
        self, loop: EventLoop, queues: list[str]
    ) -> AsyncIterator[RunnerWorker]:
        """One that takes no jobs, and only answers questions."""
        worker = RunnerWorker(loop, processes.new_tag())
        try:
            await self.fork(worker, queues, spare=True)
            await self.start(worker, HOOK_LIMIT, queues=queues, own_session=False, measure=False)
            yield worker
        finally:
            worker.close()  # an exit would close connections that other workers share

    async def unknown(self, names: Collection[str], queues: list[str]) -> list[str]:
        """Those of these classes that the app can't load."""
        async with self.spare_worker(self._loop, queues) as worker:
            questions = enumerate(sorted(names))
            return [name for n, name in questions if not await self._knows(worker, n, name)]

    async def _knows(self, worker: RunnerWorker, number: int, name: str) -> bool:
        job = Job("", json.dumps({"class": name, "args": []}).encode())
        question = _Question(job)
        question.child = Child(self._loop, question, processes.child_tag(worker.tag, number), 1)
        worker.request(question.child, "know", job, worker="")
        await self._loop.until(lambda: question.child.over or worker.gone, HOOK_LIMIT)
        question.child.signal(signal.SIGKILL)
        return question.known


class _Question:
    """Whether the app knows a job's class, which a child is forked to find out."""

    child: Child

    def __init__(self, job: Job) -> None:
        self.known = False
        self._job = job

    def on_message(self, message: Message) -> None:
        self.known = message.get("known", self.known)

    def on_news(self, news: object, trouble: str = "") -> None:
        if isinstance(news, Forked):
            self.child.tell(self.child.hand(self._job, None, 0))
