"""One round of each measurement. Each returns its figures by unit."""

import array
import random
import signal
import statistics
import time
from pathlib import Path

from resque_pool.system import processes
from tests.support import BIN, children

_SETTLE = 2  # seconds for start-up work to end before something idle is measured
_WARM_UP = 5  # pickups that don't count, so that each worker has run a job


def size(path):
    return path.stat().st_size


def drain(stage, count):
    """Jobs a second, from a tenth of the backlog to nine tenths, so start-up doesn't count."""
    marks = []
    for share in (0.1, 0.9):
        at = stage.when(lambda share=share: size(stage.done) >= count * share, every=0.005)
        marks.append((at, size(stage.done)))
    (began, first), (ended, last) = marks
    return {"jobs/s": (last - first) / (ended - began)}


def throughput(system, count, *args, workers=2, **how):
    system.fill(count, *args)
    system.start(workers, **how)
    return drain(system.stage, count)


def pickup(system, samples, workers=2, **how):
    """From just before the enqueue call until the job's first line, on idle workers."""
    stage, enqueue, gaps = system.stage, system.sender("stamp"), random.Random(1)
    system.start(workers, **how)
    enqueue()
    stage.when(lambda: size(stage.done) and (workers == 2 or system.ready() >= workers))
    time.sleep(_SETTLE)
    sent, before = [], cpu_seconds(stage, with_redis=True)
    for number in range(2, samples + 2):
        sent.append(time.monotonic())
        enqueue()
        time.sleep(gaps.uniform(0.02, 0.03))
        stage.when(lambda number=number: size(stage.done) >= 8 * number, every=0.01)
    cpu = cpu_seconds(stage, with_redis=True) - before
    started = array.array("d", stage.done.read_bytes())[1:]
    waits = [(end - start) * 1000 for start, end in zip(sent, started, strict=True)]
    del waits[:_WARM_UP]
    figures = {
        "ms, median": statistics.median(waits),
        "ms, 99th percentile": statistics.quantiles(waits, n=100)[-1],
    }
    return figures | ({"ms of CPU a job": cpu / samples * 1000} if workers > 2 else {})


def enqueue_singly(system, count):
    enqueue = system.sender("tiny")
    enqueue()
    began = time.monotonic()
    for _ in range(count):
        enqueue("text")
    return {"jobs/s": count / (time.monotonic() - began)}


def enqueue_in_bulk(system, count):
    calls = [(number, "text") for number in range(count)]
    began = time.monotonic()
    system.stage.client.enqueue_many("q", "tiny", calls)
    return {"jobs/s": count / (time.monotonic() - began)}


def start_up(system, workers, **how):
    stage, began = system.stage, time.monotonic()
    system.start(workers, **how)
    ready = stage.when(lambda: system.ready() >= workers, every=0.005)
    time.sleep(_SETTLE)
    return {"s until ready": ready - began, "MB": megabytes(stage)}


def waiting_jobs(system, count):
    system.fill(count + 100, job="hang")  # a peer may hold some back
    system.start(2)
    system.stage.when(lambda: size(system.stage.ready) >= count, every=0.05)
    time.sleep(_SETTLE)
    return {"MB": megabytes(system.stage)}


def commands_started(system, count):
    stage = system.stage
    script = stage.write("command", '#!/bin/sh\necho >>"$READY"\nexec sleep 600', executable=True)
    began = time.monotonic()
    system.start(count, str(script))
    return {"s": stage.when(lambda: system.ready() >= count, every=0.005) - began}


def replacement(system, kills=5):
    stage = system.stage
    manager = system.start(kills)
    stage.when(lambda: system.ready() >= kills)
    time.sleep(_SETTLE)
    ours = stage.registered_pids()
    waits = []
    for number, victim in enumerate(ours or children(manager.pid)[-kills:], 1):
        known, began = set(stage.registered()), time.monotonic()
        processes.send(victim, signal.SIGKILL)
        if ours:
            back = stage.when(lambda known=known: set(stage.registered()) - known)
        else:
            back = stage.when(lambda number=number: system.ready() >= kills + number)
        waits.append(back - began)
        time.sleep(0.2)
    return {"ms": statistics.median(waits) * 1000}


def idle(system, workers, seconds=20):
    stage = system.stage
    system.start(workers)
    stage.when(lambda: system.ready() >= workers)
    time.sleep(_SETTLE)

    def totals():
        return cpu_seconds(stage), stage.redis.info()["total_commands_processed"]

    before = totals()
    time.sleep(seconds)
    cpu, commands = (after - was for after, was in zip(totals(), before, strict=True))
    return {"% of a core": cpu / seconds * 100, "Redis commands/s": commands / seconds}


def command_time(system, *argv):
    times = []
    for _ in range(5):
        began = time.monotonic()
        system.stage.spawn(BIN / argv[0], *argv[1:]).wait()
        times.append(time.monotonic() - began)
    return {"ms": statistics.median(times) * 1000}


def megabytes(stage):
    return processes.memory(process.pid for process in stage.processes()) / 2**20


def cpu_seconds(stage, with_redis=False):
    """Of every thread, in nanoseconds' precision, and of children that have been reaped."""
    total = 0.0
    for process in stage.processes():
        for task in Path(f"/proc/{process.pid}/task").glob("*/schedstat"):
            total += int(task.read_text().split()[0]) / 1e9
        total += sum(process.cpu_times()[2:4])
    if with_redis:
        info = stage.redis.info("cpu")
        total += info["used_cpu_sys"] + info["used_cpu_user"]
    return total
