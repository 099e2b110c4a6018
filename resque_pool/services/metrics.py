"""/metrics, /healthz and /readyz."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from twisted.internet.defer import Deferred
from twisted.web.resource import Resource
from twisted.web.server import NOT_DONE_YET, Request, Site

from resque_pool.policy import health
from resque_pool.protocol.control import Snapshot
from resque_pool.supervisor.pool import Pool
from resque_pool.system.log import printable

_STATES = ("starting", "standby", "idle", "working", "paused", "stopping")


class QuietSite(Site):
    noisy = False
    displayTracebacks = False

    def __init__(self, pool: Pool, snapshot: Callable[[], Awaitable[Snapshot]]) -> None:
        clock, state = pool.clock, pool.state
        root = Resource()
        root.putChild(b"healthz", Probe(lambda: not health.problems(state, clock.seconds())))
        root.putChild(b"readyz", Probe(lambda: health.is_ready(state, clock.seconds())))
        root.putChild(b"metrics", Metrics(snapshot))
        super().__init__(root, timeout=30)

    def getResourceFor(self, request: Any) -> Any:
        # One request for each connection, so that no client can queue up thousands.
        request.channel.persistent = False
        request.setHeader("connection", "close")
        return super().getResourceFor(request)

    def log(self, request: Any) -> None:
        """Scrapes and probes are not events."""


class Probe(Resource):
    """It ignores Redis, because restarting a pool is no cure for a failover."""

    def __init__(self, passes: Callable[[], bool]) -> None:
        super().__init__()
        self._passes = passes

    def render_GET(self, request: Request) -> bytes:
        request.setHeader("content-type", "text/plain; charset=utf-8")
        if self._passes():
            return b"ok\n"
        request.setResponseCode(503)
        return b"the workers can't do their work: see `resque-pool status`\n"


class Metrics(Resource):
    def __init__(self, snapshot: Callable[[], Awaitable[Snapshot]]) -> None:
        super().__init__()
        self._snapshot = snapshot

    def render_GET(self, request: Request) -> int:
        async def answer() -> None:
            report = _Report(await self._snapshot())
            if not gone.called:
                request.setHeader("content-type", CONTENT_TYPE_LATEST)
                request.write(generate_latest(report))
                request.finish()

        gone = request.notifyFinish().addErrback(lambda _: None)
        Deferred.fromCoroutine(answer()).addErrback(request.processingFailed)
        return NOT_DONE_YET


class _Report(Collector):
    def __init__(self, report: Snapshot) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, help: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"resque_pool_{name}", help, labels=labels)

        workers = gauge("workers", "Workers in each state.", "group", "state")
        wanted = gauge("workers_wanted", "Workers that the group should have.", "group")
        memory = gauge("memory_bytes", "Memory of the group's processes.", "group")
        oldest = gauge("oldest_job_seconds", "Age of the longest running job.", "group")
        running = gauge("jobs_running", "Jobs that the group is running.", "group")
        depth = gauge("queue_depth", "Jobs waiting.", "queue")
        restarts = CounterMetricFamily(
            "resque_pool_restarts", "Workers that died unasked.", labels=["group"]
        )
        wait = gauge("queue_wait_seconds", "How long the first job has waited, at least.", "queue")
        held = gauge("queue_held", "Whether this lets none of its jobs start.", "queue", "reason")
        for group in self._report["groups"]:
            name, members = group["name"], group["workers"]
            states = Counter(worker["state"] for worker in members)
            for state in _STATES:
                workers.add_metric([name, state], states[state])
            wanted.add_metric([name], group["count"])
            memory.add_metric([name], sum(worker["memory"] for worker in members))
            ages = [job["age"] for worker in members for job in worker["jobs"]]
            oldest.add_metric([name], max(ages, default=0))
            running.add_metric([name], len(ages))
            restarts.add_metric([name], group["restarts"])
        for queue in self._report["queues"]:
            name = printable(queue["name"])
            depth.add_metric([name], queue["depth"])
            wait.add_metric([name], queue["wait"])
            for reason in ("paused", "running", "rate"):
                held.add_metric([name, reason], queue["held"] == reason)
        yield from (workers, wanted, memory, oldest, running, depth, wait, held, restarts)

        up = not any(redis["error"] for redis in self._report["redis"])
        yield GaugeMetricFamily("resque_pool_redis_up", "Whether Redis answers.", value=up)
        # A zero for want of an answer would look like a counter that was reset.
        counts = {"processed": self._report["processed"], "failed": self._report["failed"]}
        for name, count in counts.items() if up else ():
            help = f"Jobs {name} by all workers on this Redis."
            yield CounterMetricFamily(f"resque_pool_jobs_{name}", help, value=count)
