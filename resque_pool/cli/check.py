"""`resque-pool check`."""

from __future__ import annotations

import argparse
import itertools
import json
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from signal import Signals
from typing import Any

from resque_pool.cli import flags, terminal
from resque_pool.config import places, poolfile
from resque_pool.config.endpoint import Endpoint
from resque_pool.config.group import NO_JOBS, GroupConfig
from resque_pool.config.poolfile import PoolConfig
from resque_pool.config.settings import SETTINGS
from resque_pool.config.source import Source
from resque_pool.errors import PoolError, RedisError
from resque_pool.protocol.channel import Channel
from resque_pool.protocol.messages import WORKER_ENTRY, WorkerConfig
from resque_pool.runtimes.environment import Python, worker_environ
from resque_pool.store.store import Store

_NOT_FOR_COMMANDS = ("app", "jobs_per_fork", "preload", "unknown_job_grace")


def check_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--connect", action="store_true", help="try Redis, and import the app")
    parser.add_argument("--json", action="store_true")


def check(args: argparse.Namespace) -> int:
    source = flags.source(args, places.typed_directory(args.config))
    config = poolfile.load(source)
    for warning in config.warnings:
        terminal.warn(f"{config.path}: {warning}")
    report = _describe(config)
    if args.connect:
        try:
            report["connected"] = [*_try_redis(config), *_try_apps(config, source)]
        except PoolError as error:
            raise PoolError(f"{config.path}: {error}") from None
    print(json.dumps(report, indent=2) if args.json else "\n".join(_as_text(report)))
    return 0


def _describe(config: PoolConfig) -> dict[str, Any]:
    now = time.time()
    return {
        "file": config.path,
        "environment": config.environment,
        "groups": [
            {
                "name": group.name,
                "queues": group.queues,
                "count": group.count.low,
                "max_count": group.count.high,
                **{name: _plain(name, getattr(group.settings, name)) for name in SETTINGS},
                "origins": group.origins,
            }
            for group in config.groups
        ],
        "schedule": [
            {
                "name": each.name,
                "cron": each.cron,
                "timezone": each.timezone,
                "class": each.job,
                "queue": each.queue,
                "args": each.args,
                "next": [tick.isoformat() for tick in itertools.islice(each.ticks(now), 3)],
            }
            for each in config.schedule
        ],
    }


def _plain(name: str, value: Any) -> Any:
    if name == "env" and value:
        return sorted(value)  # only the names: the values are often secrets
    if name == "jobs_per_fork":
        return value or "unlimited"
    if isinstance(value, Signals):
        return value.name[3:]
    return str(value) if isinstance(value, Endpoint) else value


def _as_text(report: dict[str, Any]) -> Iterator[str]:
    groups = report["groups"]
    low, high = (sum(group[key] for group in groups) for key in ("count", "max_count"))
    total = f"{low} to {high} workers" if low != high else terminal.plural(low, "worker")
    yield terminal.lines(
        f"{report['file']}, environment {report['environment'] or 'none'}: {total}"
    )
    for group in groups:
        origins = group["origins"]
        count = "..".join(map(str, dict.fromkeys([group["count"], group["max_count"]])))
        shown = {"count": count, "queues": ",".join(group["queues"]) or "none"}
        for name in SETTINGS:
            unused = group["command"] and name in _NOT_FOR_COMMANDS
            if origins[name] != "default" and group[name] is not None and not unused:
                shown[name] = _as_typed(name, group[name])
        yield terminal.lines(f"\n{group['name']}")
        yield terminal.table([(k, v, f"({origins[k]})") for k, v in shown.items()], "  ")
    for each in report["schedule"]:
        yield terminal.lines(f"\nschedule {each['name']}: {each['class']} on {each['queue']}")
        rows = [
            ("cron", f"{each['cron']} {each['timezone']}"),
            *(("next", t) for t in each["next"]),
        ]
        yield terminal.table(rows, "  ")
    if "connected" in report:
        yield terminal.lines("\n" + "\n".join(report["connected"]))


def _as_typed(name: str, value: Any) -> str:
    if isinstance(value, tuple | list):
        return shlex.join(map(str, value))
    if name == "max_memory":
        return f"{value / 2**20:g}MB"
    if name.endswith(("_timeout", "_grace")):
        return f"{value:g}s"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _try_redis(config: PoolConfig) -> Iterator[str]:
    embedded = config.embedded and poolfile.embedded_endpoint(config.embedded, None)
    used = {group.settings.redis: group.settings.target for group in config.groups if group.queues}
    for endpoint, target in used.items():
        try:
            store = Store(target)
            store.time()
            if warning := store.eviction_warning():
                terminal.warn(warning)
            yield f"Redis at {endpoint} answers"
        except RedisError:
            if endpoint != embedded:
                raise
            yield "the embedded Redis will start with the pool"


def _try_apps(config: PoolConfig, source: Source) -> Iterator[str]:
    apps = {
        (group.settings.app, group.settings.directory, str(group.settings.env)): group
        for group in config.groups
        if group.language
    }
    for group in apps.values():
        jobs = _load_app(group, source)
        if group.settings.app and not jobs:
            terminal.warn(f"{group.name}: {NO_JOBS}")
        yield f"the app registers {terminal.plural(len(jobs), 'job')}: {', '.join(jobs) or 'none'}"


def _load_app(group: GroupConfig, source: Source) -> list[str]:
    """In a process just like a worker's."""
    settings = group.settings
    ours, theirs = socket.socketpair()
    channel = Channel(ours.detach())
    channel.send(**WorkerConfig("check", list(settings.app or ()), settings.target)._asdict())
    try:
        with theirs:
            status = subprocess.run(
                Python(source.directory).argv(WORKER_ENTRY),
                stdin=theirs.fileno(),
                stdout=sys.stderr,
                cwd=settings.directory,
                env=worker_environ(group, source.environ),
                timeout=settings.start_timeout,
            ).returncode
    except subprocess.TimeoutExpired:
        raise PoolError(f"the app had not loaded after {settings.start_timeout:g} s") from None
    channel.receive()
    said = channel.messages.pop() if channel.messages else {"error": f"exit status {status}"}
    if "error" in said:
        raise PoolError(f"could not load the app:\n{said['error']}")
    return list(said["jobs"])
