"""A job's arguments, on their way into a payload and out of it."""

from __future__ import annotations

import contextlib
import functools
import json
import sys
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from resque_pool.errors import PayloadError

# Keywords go in a last argument, since a retry from Ruby's web UI keeps only the arguments.
KEYWORDS = "**"

_JSON = (str, int, float, bool, type(None), Ellipsis)
# By name, so that no app imports them for our sake.
_CONVERTED = {"uuid.UUID", "decimal.Decimal", "enum.Enum"}
_CONVERTED |= {"datetime.date", "datetime.time", "datetime.timedelta"}
# What marks a dataclass, a msgspec Struct and a pydantic model.
_MODELS = ("__dataclass_fields__", "__struct_fields__", "__pydantic_validator__")

Call = tuple[list[Any], dict[str, Any]]
_Types = Mapping[str, Any]  # by parameter
_Convert = Callable[[Any, Any], Any]  # takes a value and its type


def split(args: list[Any]) -> Call:
    """A payload's arguments, as positional ones and keywords."""
    if args and type(last := args[-1]) is dict and len(last) == 1 and KEYWORDS in last:
        if type(last[KEYWORDS]) is dict or last[KEYWORDS] == []:  # PHP's empty object
            return args[:-1], last[KEYWORDS] or {}
    return args, {}


class Parameters:
    """Made once the app has loaded, when the names in annotations can be looked up."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name = name
        self._function = function
        self._plan = functools.cache(lambda count, keys: dict(self.bind(count, keys, self.types)))
        self._hints = dict(_hints(function))
        self.types = {name: kind for name, kind in self._hints.items() if _is_converted(kind)}
        if self.types:
            import inspect  # noqa: F401 - once in the worker, rather than in every child

            import msgspec  # noqa: F401

    def write(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if not isinstance(args, list | tuple):
            return args  # for the client to refuse
        if self._plan(len(args), tuple(kwargs)):
            args, kwargs = self._each(self._to_json, args, kwargs)
        if kwargs or (args and type(args[-1]) is dict and KEYWORDS in args[-1]):
            return [*args, {KEYWORDS: kwargs}]
        return args

    def read(self, args: list[Any], kwargs: dict[str, Any]) -> Call:
        if self.types:
            with contextlib.suppress(PayloadError):  # the call itself will say what doesn't fit
                return self._each(self._from_json, args, kwargs)
        return args, kwargs

    def check(self, args: list[Any], kwargs: dict[str, Any]) -> None:
        """For a schedule, whose mapping or text could pass for a true value."""
        import msgspec

        values = dict(enumerate(args)) | kwargs
        for place, kind in self.bind(len(args), tuple(kwargs), self._hints):
            plain = all(leaf in (*_JSON, list, dict) for leaf in _leaves(kind))
            # A job may know how to read text that is not our spelling of its type.
            checked = (str, list, dict) if plain else (list, dict) if _is_converted(kind) else ()
            try:
                if isinstance(values[place], checked):
                    _convert(values[place], kind)
            except msgspec.ValidationError as error:
                raise PayloadError(
                    f"{self._name}: an argument doesn't fit: {error}. `args` lists the arguments "
                    "in order, and a mapping counts as one."
                ) from None

    def _each(self, convert: _Convert, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        plan = self._plan(len(args), tuple(kwargs))

        def one(place: int | str, value: Any) -> Any:
            return convert(value, plan[place]) if place in plan else value

        return [one(*each) for each in enumerate(args)], {k: one(k, v) for k, v in kwargs.items()}

    def bind(self, count: int, keywords: Sequence[str], kinds: _Types) -> Iterator[Any]:
        """Each position or keyword whose parameter is among `kinds`, with its type."""
        function = self._function
        if not (keywords or kinds) and type(function) is types.FunctionType:
            code = function.__code__
            fits = 0 <= code.co_argcount - count <= len(function.__defaults__ or ())
            if fits and not code.co_kwonlyargcount:
                return  # which spares a job that enqueues another this import, in each fork
        import inspect

        try:
            signature = inspect.signature(function)
            outer = inspect.signature(function, follow_wrapped=False)
        except ValueError:
            return  # some built-in functions have none
        # A decorator may take arguments for itself, or supply some.
        wrapped = hasattr(function, "__wrapped__")
        passes_all = all(
            p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in outer.parameters.values()
        )
        bind = signature.bind_partial if wrapped and passes_all else outer.bind
        named = {keyword: keyword for keyword in keywords}
        try:
            bound = bind(*range(count), **named).arguments
        except TypeError as error:
            raise PayloadError(f"{self._name}: {error}") from None
        if wrapped:
            bound = self._bind_beneath(signature, count, named)
        for name in bound.keys() & kinds.keys():
            places = bound[name]
            for place in [places] if isinstance(places, int | str) else places:
                yield place, kinds[name]

    def _bind_beneath(self, signature: Any, count: int, named: dict[str, str]) -> dict[str, Any]:
        """Only keywords, unless it is plain that a decorator puts no argument of its own first."""
        try:
            bound: dict[str, Any] = signature.bind(*range(count), **named).arguments
        except TypeError:
            return named
        if len(bound) == len(signature.parameters):
            return bound
        first = next(iter(signature.parameters.values()))
        plain = first.name in self.types or first.annotation in (str, int, "str", "int")
        return bound if plain else named

    def _to_json(self, value: Any, kind: Any) -> Any:
        import msgspec

        try:
            plain = to_json(value)
            arrives = type(value if value is None else _convert(plain, kind))
            if _is_model(type(value)) and arrives is not type(value):
                raise TypeError(f"a {type(value).__name__} would arrive as a {arrives.__name__}")
        except (TypeError, ValueError, msgspec.ValidationError) as error:
            raise PayloadError(f"{self._name}: an argument is not a {kind}: {error}") from None
        return plain

    def _from_json(self, value: Any, kind: Any) -> Any:
        import msgspec

        try:
            return None if value is None else _convert(value, kind)
        except (TypeError, msgspec.ValidationError) as error:
            # Another client may spell it in its own way, which the job may know how to read.
            import logging

            logging.getLogger(self._name).warning("an argument is left as it came: %s", error)
            return value


def to_json(value: Any) -> Any:
    """For what json itself can't write, such as a date or a model."""
    import msgspec

    return msgspec.to_builtins(value, str_keys=True, enc_hook=_from_pydantic)


def _convert(value: Any, kind: Any) -> Any:
    import msgspec

    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    try:
        listed = types.GenericAlias(list, parts) if origin is Iterable else kind
        return msgspec.convert(value, listed, str_keys=True, dec_hook=_to_pydantic)
    except (TypeError, NameError):  # it refuses a type that could be ambiguous, such as UUID | str
        if origin is typing.Literal:
            parts = tuple(map(type, parts))
        elif origin not in (typing.Union, types.UnionType):
            return value
    for part in sorted(parts, key=lambda part: part not in _JSON):
        with contextlib.suppress(msgspec.ValidationError):
            return _convert(value, part)
    raise msgspec.ValidationError(f"{value!r} fits none of its types")


def _from_pydantic(model: Any) -> Any:
    if not hasattr(model, "model_dump"):
        raise TypeError(f"the type {type(model).__name__} can't be written")
    plain = model.model_dump(mode="json", by_alias=True, round_trip=True)
    if dict(_to_pydantic(type(model), plain)) != dict(model):  # a SecretStr is written as stars
        raise TypeError(f"this {type(model).__name__} would not arrive as it is")
    return plain


def _to_pydantic(kind: Any, plain: Any) -> Any:
    """Through JSON text, since a strict model takes a date as text only from there."""
    read = getattr(kind, "model_validate_json", None)
    return read(json.dumps(plain)) if read else plain


def _hints(function: Any) -> Iterator[tuple[str, Any]]:
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    if not hasattr(function, "__globals__"):
        return
    for name, annotation in _annotations(function).items():
        # One at a time, since a name may be imported only for the type checker.
        with contextlib.suppress(
            NameError, TypeError, AttributeError, SyntaxError, RecursionError
        ):
            holder = types.SimpleNamespace(__annotations__={name: annotation})
            kind = typing.get_type_hints(holder, function.__globals__)[name]
            if name != "return" and list(_leaves(kind)):
                yield name, kind


def _annotations(function: Any) -> Mapping[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(function, format=annotationlib.Format.FORWARDREF)
    return dict(function.__annotations__)


def _leaves(kind: Any) -> Iterator[Any]:
    inner = getattr(kind, "__supertype__", None) or getattr(kind, "__value__", None)
    if _is_model(origin := typing.get_origin(kind)):
        yield origin
    elif parts := [inner] if inner else typing.get_args(kind):
        for part in parts:
            yield from _leaves(type(part) if origin is typing.Literal else part)
    else:
        yield kind


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and any(hasattr(kind, mark) for mark in _MODELS)


def _is_converted(kind: Any) -> bool:
    def known(leaf: Any) -> bool:
        bases = leaf.__mro__ if isinstance(leaf, type) else ()
        return _is_model(leaf) or any(f"{b.__module__}.{b.__name__}" in _CONVERTED for b in bases)

    others = [leaf for leaf in _leaves(kind) if leaf not in _JSON]
    return bool(others) and all(map(known, others))
