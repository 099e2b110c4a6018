"""
What an app holds back in memory, which a job child has to send on before it ends.

A child can't run the app's atexit functions for that, since they would also delete or close what
the worker still needs. So the objects that buffer are looked for, and are only flushed.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import logging
import os
import sys
import weakref
from typing import Any

from resque_pool.worker.python import output

_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_PROVIDERS = ("TracerProvider", "MeterProvider", "LoggerProvider")  # OpenTelemetry's
_QUEUES = ("queue", "_queue")  # the modules of queues that only a thread of the parent reads
_SEND_WAIT = 2  # seconds

# Handlers come first, since they write to files. Providers send over the network.
_handlers: weakref.WeakSet[Any] = weakref.WeakSet()
_listeners: weakref.WeakSet[Any] = weakref.WeakSet()
_files: weakref.WeakSet[Any] = weakref.WeakSet()
_providers: weakref.WeakSet[Any] = weakref.WeakSet()


def find() -> bool:
    """Look among the objects made since the last `gc.freeze`. Return whether `flush` has work."""
    objects = gc.get_objects()
    if kinds := set(filter(_set_for, set(map(type, objects)))):
        ours = {id(each) for each in output.streams()}
        for each in objects:
            if type(each) in kinds and id(each) not in ours:
                with contextlib.suppress(TypeError, ValueError):  # unhashable, or closed
                    if type(each) not in _FILES or each.writable():
                        _set_for(each.__class__)[0].add(each)
    return bool(_handlers or _files or _listeners)


def flush() -> None:
    for listener in _listeners:
        with contextlib.suppress(sys.modules["queue"].Empty):
            while type(listener.queue).__module__ in _QUEUES and (
                record := listener.dequeue(False)
            ):
                listener.handle(record)
    for each in (*_handlers, *_files):
        try:
            each.flush()
        except ValueError:
            _files.discard(each)  # it is closed
        except Exception as error:
            print(f"could not flush {each!r}: {error!r}", file=sys.stderr)


def send() -> None:
    """This waits for the network, so it is not for every job of a reused child."""
    for provider in _providers or ():
        with contextlib.suppress(Exception):  # it has logged why
            provider.force_flush(_SEND_WAIT * 1000)
    if sentry := sys.modules.get("sentry_sdk"):
        sentry.flush()


def renew_sentry() -> None:
    """The parent's transport has its sockets, and a queue that waits for a thread of its own."""
    sentry = sys.modules.get("sentry_sdk")
    if sentry and hasattr(sentry, "get_client") and (client := sentry.get_client()).transport:
        client.transport = sentry.transport.make_transport(client.options)


def prepare_to_fork() -> None:
    """Nothing that is buffered now may be sent again by each child."""
    if find():
        _renew_in_each_fork()
    flush()
    send()


@functools.cache
def _renew_in_each_fork() -> None:
    os.register_at_fork(after_in_child=_renew)


def _renew() -> None:
    """One of the parent's threads may have held a file's lock, or left data in its buffer."""
    streams = (getattr(handler, "stream", None) for handler in _handlers)
    for each in {*_files, *(getattr(stream, "buffer", None) for stream in streams)}:
        if type(each) is io.BufferedWriter:
            with contextlib.suppress(ValueError, OSError):
                each.__init__(each.raw)  # type: ignore[misc]
    for listener in _listeners:
        if type(listener.queue).__module__ == "queue":
            listener.queue.__init__(listener.queue.maxsize)
    for handler in _handlers:
        if type(getattr(handler, "buffer", None)) is list:
            handler.buffer.clear()


@functools.cache
def _set_for(kind: Any) -> list[weakref.WeakSet[Any]]:
    """In a list, since an empty set is false."""
    if issubclass(kind, logging.Handler):
        quiet = kind.flush is logging.Handler.flush or kind is type(logging.lastResort)
        return [] if quiet else [_handlers]
    if issubclass(kind, getattr(sys.modules.get("logging.handlers"), "QueueListener", ())):
        return [_listeners]
    if kind.__name__ in _PROVIDERS and kind.__module__.startswith("opentelemetry.sdk"):
        return [_providers]
    return [_files] if kind in _FILES else []
