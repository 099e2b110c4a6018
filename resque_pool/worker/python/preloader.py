"""The preloader: it holds the imported app, and forks a worker whenever the manager asks."""

from __future__ import annotations

import os
import signal

from setproctitle import setproctitle

from resque_pool.protocol.channel import Channel
from resque_pool.protocol.messages import WorkerConfig
from resque_pool.system import log as logs
from resque_pool.system import processes
from resque_pool.system.log import Log
from resque_pool.worker.python import app, warm_up


def serve(config: WorkerConfig, channel: Channel, log: Log) -> Channel | None:
    """Return in each new worker with its own channel, and in the preloader with None."""
    setproctitle(f"resque-pool-preloader: {','.join(config.app) or 'no app'}")
    # The other signals stay blocked. A preloader's life ends with its channel.
    signal.signal(signal.SIGHUP, lambda *_: logs.reopen(config.log_files, log))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    processes.machine()  # cached, for every worker
    app.prepare_to_fork()
    channel.send(ready=True)
    asked = channel.messages
    while asked or channel.receive():
        # The first worker doesn't wait for the warm-up. It does its own, after its first job.
        count = min(len(asked), 1) if warm_up.wanted() else len(asked)
        requests = {channel.descriptors.popleft(): asked.popleft()["tag"] for _ in range(count)}
        if requests:
            # A go-between forks the workers and exits at once, so the manager adopts them.
            try:
                if not (go_between := os.fork()):
                    channel.socket.close()
                    for descriptor in channel.descriptors:
                        os.close(descriptor)
                    return _fork_workers(requests)
                os.waitpid(go_between, 0)
            except OSError as error:
                _refuse(requests, error)
            for descriptor in requests:
                os.close(descriptor)
            warm_up.run(log)
    return None


def _fork_workers(requests: dict[int, int]) -> Channel:
    try:
        for descriptor, tag in list(requests.items()):
            processes.set_tag(tag)
            pid = os.fork()
            del requests[descriptor]
            if not pid:
                for other in requests:
                    os.close(other)
                channel = Channel(descriptor)
                channel.send(pid=os.getpid())
                return channel
            os.close(descriptor)
    except OSError as error:
        _refuse(requests, error)
    os._exit(0)


def _refuse(requests: dict[int, int], error: OSError) -> None:
    while requests:
        channel = Channel(requests.popitem()[0])
        channel.send(error=f"its preloader could not fork it: {processes.explain(error)}")
        channel.close()
