"""
The fetcher's process: one for each app, with a thread for each of its workers.

To the manager it is a preloader like Python's. It outlives the manager and its own preloader
for as long as any of its workers lives.
"""

from __future__ import annotations

import contextlib
import os
import resource
import select
import signal
import threading
import time
from collections.abc import Callable, Sequence

from setproctitle import setproctitle

from resque_pool.errors import PoolError, RedisError
from resque_pool.protocol.channel import Channel
from resque_pool.protocol.messages import SIGNALS, Message, WorkerConfig
from resque_pool.store import outcome, payload, registry, waiting
from resque_pool.store.outcome import Failure, Result
from resque_pool.store.record import Job
from resque_pool.store.store import Store
from resque_pool.system import log as logs
from resque_pool.system import processes
from resque_pool.system.log import Log, printable
from resque_pool.worker.remote import slot
from resque_pool.worker.remote.app import App
from resque_pool.worker.remote.batcher import Batcher
from resque_pool.worker.remote.output import Output
from resque_pool.worker.remote.runner import HOOK_LIMIT, reported

_SLOT_WAIT = 3  # seconds


def main(config: WorkerConfig, channel: Channel, log: Log) -> None:
    setproctitle(printable(f"resque-pool-fetcher: {config.app[0]}"))
    log.role = "fetcher"
    # One that is sent to every process must end no job. A blocked mask would be inherited.
    for signum in SIGNALS:
        signal.signal(signum, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    output = Output(log)
    try:
        with contextlib.closing(App(config, output)) as app:
            if config.role == "check":
                known, unknown = _check_backlog(app, config.backlog, always=True)
                answers = {"known": known, "unknown": unknown, "lacks": _lacks(app, config)}
                channel.send(**app.facts, conflict=app.conflict, **answers)
            else:
                _vet(app, config.backlog)
                _Server(app, config, channel, log).run()
    except (PoolError, OSError) as error:
        output.last()
        channel.send(error=str(error))
    channel.socket.close()
    os.closerange(3, 3 + config.locks)
    if config.role != "check":
        output.finish()


def _check_backlog(
    app: App, queues: Sequence[Sequence[str]], *, always: bool = False
) -> tuple[dict[str, int], dict[str, int]]:
    """How many jobs of each class are waiting: those that the app knows, and the others."""
    store = Store(app.target)
    try:
        samples, counts = waiting.classes(store, queues)
    except RedisError:
        return {}, {}  # whoever asked tries Redis for itself
    finally:
        store.redis.close()
    ask = queues and (samples or always)
    unknown = (
        {name: counts.pop(name) for name in app.unknown(samples, [*queues[0]])} if ask else {}
    )
    return counts, unknown


def _lacks(app: App, config: WorkerConfig) -> list[str]:
    samples = {name: Job("", payload.encode(name, [])) for name in config.classes}
    return list(app.unknown(samples, [*config.backlog[0]])) if samples else []


def _vet(app: App, queues: Sequence[Sequence[str]]) -> None:
    if app.conflict:
        raise PoolError(app.conflict)
    known, unknown = _check_backlog(app, queues)
    if unknown and not known:
        raise PoolError(f"it knows none of the waiting classes: {waiting.describe(unknown)}")


class _Server:
    def __init__(self, app: App, config: WorkerConfig, channel: Channel, log: Log) -> None:
        self._app = app
        self._config = config
        self._channel = channel
        self._log = log
        self._batcher = Batcher(app.target.endpoint)
        self._threads: list[threading.Thread] = []

    def run(self) -> None:
        channel, poll = self._channel, select.poll()
        signal.signal(signal.SIGHUP, self._reopen_logs)
        processes.machine()  # cached, for every slot
        channel.send(ready=True, **self._app.facts)
        poll.register(channel.socket, select.POLLIN)
        for descriptor in self._app.descriptors:
            poll.register(descriptor, select.POLLHUP)
        while not channel.closed:
            ready = dict(poll.poll())
            if ready.keys() & self._app.descriptors:
                break
            channel.receive()
            while channel.messages:
                request, own = channel.messages.popleft(), Channel(channel.descriptors.popleft())
                if "recover" in request:
                    self._start(self._recover, request["recover"], own)
                else:
                    self._start(
                        slot.serve, self._app, self._batcher, own, name=str(request["tag"])
                    )
        channel.socket.close()
        self._app.unload()
        for thread in self._threads:
            thread.join()

    def _reopen_logs(self, *_: object) -> None:
        logs.reopen(self._config.log_files, self._log)
        threading.Thread(target=self._app.reopen_logs, daemon=True).start()

    def _start(self, task: Callable[..., None], *args: object, name: str = "") -> None:
        if len(self._threads) % 100 == 99:
            self._threads = [thread for thread in self._threads if thread.is_alive()]
        self._threads.append(threading.Thread(target=task, args=args, name=name))
        self._threads[-1].start()

    def _recover(self, dead: Message, channel: Channel) -> None:
        """Settle a dead worker's job through the app's hooks. If we can't, the manager does."""
        store, id = Store(self._app.target), dead["id"]
        owner, cause = registry.Owner.decode(dead["owner"]), Failure(*dead["cause"])

        for thread in [each for each in self._threads if each.name == str(owner.tag)]:
            thread.join(_SLOT_WAIT)  # it may know more, such as that the job never started

        def judge(job: Job) -> Result:
            if outcome.will_requeue(job, cause, owner.requeue):
                return Result(cause)
            with self._app.spare_worker(registry.queues_of(id)) as worker:
                if not registry.claim_hooks(store, owner.tag):
                    return Result(cause)
                deadline = time.monotonic() + HOOK_LIMIT
                said = worker.ask("fail", job, id, deadline, failure=cause[:2])
            return reported(cause, said, self._log)

        with channel.socket, contextlib.closing(store.redis), contextlib.suppress(PoolError):
            heartbeat = dead["heartbeat"].encode("latin-1")
            channel.send(went=registry.unregister(store, id, owner, judge, heartbeat))
