"""Starting processes, each with the directory, variables, tag and signal mask meant for it."""

from __future__ import annotations

import errno
import os
import shutil
import signal
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from twisted.internet.protocol import ProcessProtocol

from resque_pool import processes
from resque_pool.config.group import GroupConfig, find_program
from resque_pool.config.source import Source
from resque_pool.manager.environment import Python, worker_environ
from resque_pool.worker.brief import Brief
from resque_pool.worker.orders import SIGNALS

# Twisted's fast path can't give a child its own session, so a command execs through this.
_SETSID = (
    [found]
    if (found := shutil.which("setsid"))
    else [
        sys.executable,
        "-ISc",
        "import os, sys; os.setsid(); os.execv(sys.argv[1], sys.argv[1:])",
    ]
)


@dataclass
class Manner:
    """How the pool was started, as far as that concerns its workers."""

    source: Source
    appname: str
    own_sessions: bool = True
    graceful_term: bool = False
    log_files: dict[int, str] = field(default_factory=dict)
    locks: list[int] = field(default_factory=list)  # held for as long as any worker lives


class Launcher:
    def __init__(self, reactor: Any, manner: Manner) -> None:
        self._reactor = reactor
        self._manner = manner
        self._environ = manner.source.environ
        self._null = os.open(os.devnull, os.O_RDONLY)
        self._real_paths: dict[tuple[str, int], str] = {}
        self.python = Python(manner.source.directory)

    def pin(self, groups: Iterable[GroupConfig], generation: int) -> None:
        """Note where symlinks lead now, so that only a reload changes a worker's release."""
        for path in {self._manner.source.directory, *(g.settings.directory for g in groups)}:
            self._real_paths[path, generation] = os.path.realpath(path)

    def brief(self, config: GroupConfig, role: str, **more: Any) -> Brief:
        settings, manner = config.settings, self._manner
        return Brief(
            role=role,
            app=list(settings.app or ()),
            endpoint=settings.redis,
            namespace=settings.namespace,
            appname=manner.appname,
            log_format=settings.log_format,
            log_files={str(fd): path for fd, path in manner.log_files.items()},
            own_session=manner.own_sessions,
            locks=len(manner.locks),
            **more,
        )

    def spawn_built_in(
        self, protocol: ProcessProtocol, config: GroupConfig, generation: int, tag: int, fd: int
    ) -> None:
        release = self._pinned(self._manner.source.directory, generation)
        argv = self.python.argv("resque_pool.worker.main", release)
        # Its signals wait until it has handlers for them.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            self._spawn(protocol, argv, config, generation, tag, fd)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def spawn_command(
        self, protocol: ProcessProtocol, config: GroupConfig, generation: int, tag: int
    ) -> None:
        assert config.settings.command is not None
        name, *arguments = config.settings.command
        directory = self._pinned(config.settings.directory, generation)
        program = find_program(name, directory, self._environ | dict(config.settings.env or {}))
        if not program:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        argv = [*_SETSID, program] if self._manner.own_sessions else [program]
        self._spawn(protocol, [*argv, *arguments], config, generation, tag, self._null)

    def spawn_server(self, protocol: ProcessProtocol, argv: Sequence[str], lock: int) -> None:
        argv = [*_SETSID, *argv]
        descriptors = {0: self._null, 1: self._null, 2: self._null, 3: lock}
        self._reactor.spawnProcess(protocol, argv[0], argv, {}, childFDs=descriptors)

    def _spawn(
        self,
        protocol: ProcessProtocol,
        argv: list[str],
        config: GroupConfig,
        generation: int,
        tag: int,
        stdin: int,
    ) -> None:
        directory = self._pinned(config.settings.directory, generation)
        environ = {**worker_environ(config, self._environ), "PWD": directory}
        # The log's own descriptors. Pipes would break running jobs once we had exited.
        descriptors = dict(enumerate([stdin, 1, 2, *self._manner.locks]))
        os.chdir(directory)  # `path=` would take the slow way, through fork
        try:
            with processes.wearing(tag):
                self._reactor.spawnProcess(protocol, argv[0], argv, environ, childFDs=descriptors)
        finally:
            self.go_home(generation)

    def go_home(self, generation: int) -> None:
        home = self._pinned(self._manner.source.directory, generation)
        os.chdir(home if os.path.isdir(home) else "/")

    def _pinned(self, path: str, generation: int) -> str:
        real = self._real_paths.get((path, generation), path)
        return real if os.path.isdir(real) else path
