"""`@job`, and the registry that a payload's class is looked up in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, Generic, ParamSpec, TypeVar, overload

from resque_pool.client import Client
from resque_pool.config import values
from resque_pool.errors import PayloadError

P = ParamSpec("P")
R = TypeVar("R")

Exceptions = type[BaseException] | tuple[type[BaseException], ...]

_COROUTINE, _GENERATORS = 0x80, 0x20 | 0x200  # code flags; inspect is slow to import

REGISTRY: dict[str, JobFunction[..., Any]] = {}


@functools.cache
def _client() -> Client:
    return Client()


class JobFunction(Generic[P, R]):
    """A function that workers can run. Calling it runs it here and now."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        queue: str,
        name: str | None,
        timeout: values.Duration | None,
        retries: int,
        retry_delay: values.Duration,
        retry_on: Exceptions,
    ) -> None:
        functools.update_wrapper(self, function)
        self.function = function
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
        if flags & _COROUTINE:
            import asyncio  # noqa: F401 - once in the worker, rather than in every child

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        _client().enqueue(self.queue, self.name, *self._positional(args, kwargs))

    def enqueue_many(self, calls: Iterable[Sequence[Any]]) -> int:
        return _client().enqueue_many(self.queue, self.name, calls)

    def enqueue_in(self, delay: values.Duration, /, *args: P.args, **kwargs: P.kwargs) -> None:
        _client().enqueue_in(delay, self.queue, self.name, *self._positional(args, kwargs))

    def enqueue_at(self, when: datetime, /, *args: P.args, **kwargs: P.kwargs) -> None:
        _client().enqueue_at(when, self.queue, self.name, *self._positional(args, kwargs))

    def _positional(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        """Resque has only positional arguments."""
        if not kwargs:
            return args
        import inspect

        bound = inspect.signature(self.function).bind(*args, **kwargs)
        if bound.kwargs:
            bound.apply_defaults()  # to fill the gap before a later argument
        if unplaced := sorted(bound.kwargs.keys() & kwargs.keys()):
            raise PayloadError(f"{self.name}: a payload has no place for the keywords {unplaced}")
        return bound.args


@overload
def job(function: Callable[P, R], /) -> JobFunction[P, R]: ...


@overload
def job(
    *,
    queue: str = ...,
    name: str | None = ...,
    timeout: values.Duration | None = ...,
    retries: int = ...,
    retry_delay: values.Duration = ...,
    retry_on: Exceptions = ...,
) -> Callable[[Callable[P, R]], JobFunction[P, R]]: ...


def job(
    function: Callable[..., Any] | None = None,
    /,
    *,
    queue: str = "default",
    name: str | None = None,
    timeout: values.Duration | None = None,
    retries: int = 0,
    retry_delay: values.Duration = "10s",
    retry_on: Exceptions = Exception,
) -> Any:
    """Register a function as the job that payloads with this `name` run."""

    def register(function: Callable[P, R]) -> JobFunction[P, R]:
        if not callable(function):
            raise TypeError(f"@job takes keywords, as in @job(queue={function!r})")
        new = JobFunction(
            function,
            queue=queue,
            name=name,
            timeout=timeout,
            retries=retries,
            retry_delay=retry_delay,
            retry_on=retry_on,
        )
        key = new.name.lstrip("\\")  # PHP writes a class with or without one
        old = REGISTRY.get(key, new)
        # The same function comes twice when its module is run as a script and also imported.
        if _origin(old) != _origin(new):
            raise ValueError(f"two jobs are named {new.name}: {_origin(old)} and {_origin(new)}")
        REGISTRY[key] = new
        return new

    return register if function is None else register(function)


def _origin(registered: JobFunction[..., Any]) -> str:
    function: Any = registered.function
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    code = getattr(function, "__code__", None)
    return f"{function.__qualname__} in {code.co_filename}" if code else repr(function)
