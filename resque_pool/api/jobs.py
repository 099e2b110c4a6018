"""`@job`, and the registry that a payload's class is looked up in."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from types import CodeType
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

from resque_pool.api.arguments import Parameters
from resque_pool.client import default_client
from resque_pool.config import values

P = ParamSpec("P")
R = TypeVar("R")

Exceptions = type[BaseException] | tuple[type[BaseException], ...]

_COROUTINE, _GENERATORS = 0x80, 0x20 | 0x200  # code flags; inspect is slow to import

REGISTRY: dict[str, JobFunction[..., Any]] = {}
count_attempts: Callable[[], int] | None = None  # set in a worker


class JobTimeout(BaseException):
    """Raised in a job whose time is up. `except Exception` doesn't catch it."""


def attempt() -> int:
    """Which attempt at the running job this is, from 1. Retries and requeues both count."""
    return count_attempts() if count_attempts else 1


class _Site(NamedTuple):
    """The statement, at the top level of some module, that led to a job's registration."""

    module: str
    code: CodeType
    line: int

    def repeats(self, other: _Site) -> bool:
        """A module runs again if it is reloaded, or is both a script and an import."""
        return self.code is not other.code and str(self) == str(other)

    def __str__(self) -> str:
        return f"{os.path.abspath(self.code.co_filename)}:{self.line}"


class JobFunction(Generic[P, R]):
    """A function that workers can run. Calling it runs it here and now."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        queue: str = "default",
        name: str | None = None,
        timeout: values.Duration | None = None,
        retries: int = 0,
        retry_delay: values.Duration = "10s",
        retry_on: Exceptions = Exception,
    ) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.site = _site()
        self.queue = queue
        self.name = name or function.__name__
        self.timeout = None if timeout is None else values.time_limit(timeout)
        self.retries = values.whole(str(retries))
        self.retry_delay = values.seconds(retry_delay)
        self.retry_on = tuple(retry_on) if isinstance(retry_on, list) else retry_on
        isinstance(None, self.retry_on)  # raises now, rather than when the job first fails

        flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
        if flags & _GENERATORS:
            raise TypeError(f"{self.name} is a generator, so calling it would run none of it")
        self.is_async = bool(flags & _COROUTINE)
        if self.is_async:
            import asyncio  # noqa: F401 - once in the worker, rather than in every child

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self.site.module, self.name)

    @functools.cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.name, self.function)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        default_client().enqueue(self.queue, self.name, *self.parameters.write(args, kwargs))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """As `enqueue`, without blocking the event loop."""
        import asyncio

        enqueue = functools.partial(self.enqueue, *args, **kwargs)
        if "django.db" in sys.modules:
            from asgiref.sync import sync_to_async

            await sync_to_async(enqueue)()  # on the thread that has any open transaction
        else:
            await asyncio.to_thread(enqueue)

    def enqueue_many(self, calls: Iterable[Sequence[Any]]) -> int:
        write = self.parameters.write
        return default_client().enqueue_many(self.queue, self.name, (write(c, {}) for c in calls))

    def enqueue_in(self, delay: values.Duration, /, *args: P.args, **kwargs: P.kwargs) -> None:
        written = self.parameters.write(args, kwargs)
        default_client().enqueue_in(delay, self.queue, self.name, *written)

    def enqueue_at(self, when: datetime, /, *args: P.args, **kwargs: P.kwargs) -> None:
        written = self.parameters.write(args, kwargs)
        default_client().enqueue_at(when, self.queue, self.name, *written)


@overload
def job(function: Callable[P, R], /) -> JobFunction[P, R]: ...


@overload
def job(
    *,
    queue: str = ...,
    name: str | None = ...,
    aliases: Sequence[str] = ...,
    timeout: values.Duration | None = ...,
    retries: int = ...,
    retry_delay: values.Duration = ...,
    retry_on: Exceptions = ...,
) -> Callable[[Callable[P, R]], JobFunction[P, R]]: ...


def job(function: Any = None, /, *, aliases: Sequence[str] = (), **options: Any) -> Any:
    """Register a function as the job that payloads with this `name` run."""

    def register(function: Callable[P, R]) -> JobFunction[P, R]:
        if not callable(function):
            raise TypeError(f"@job takes keywords, as in @job(queue={function!r})")
        new = JobFunction(function, **options)
        names = [new.name, *([aliases] if isinstance(aliases, str) else aliases)]
        keys = [each.lstrip("\\") for each in names]  # PHP writes a class with or without one
        for key in keys:
            old = REGISTRY.get(key, new)
            if old.function is not function and not new.site.repeats(old.site):
                raise ValueError(
                    f"two jobs are named {key}: at {old.site} and at {new.site}. Give each a "
                    "`name`, or use functools.wraps in any decorator beneath @job."
                )
        REGISTRY.update(dict.fromkeys(keys, new))
        return new

    return register if function is None else register(function)


def _site() -> _Site:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return _Site(frame.f_globals.get("__name__", "__main__"), frame.f_code, frame.f_lineno)


def _find(module: str, name: str) -> JobFunction[..., Any]:
    importlib.import_module(module)
    return REGISTRY[name.lstrip("\\")]
