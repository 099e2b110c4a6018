"""What makes two calls of a unique job the same."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any


class UniqueKey:
    def __init__(self, function: Callable[..., Any], which: bool | str | Sequence[str]) -> None:
        import inspect

        self._signature = inspect.signature(function)
        known = self._signature.parameters
        self._names = (
            known if isinstance(which, bool) else [which] if isinstance(which, str) else which
        )
        if missing := [name for name in self._names if name not in known]:
            raise TypeError(f"unique: {function.__name__} has no parameter {missing[0]!r}")

    def of(self, name: str, queue: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """The same whether a value is given by position, by keyword, or is left to its default."""
        given = self._signature.bind_partial(*args, **kwargs).arguments
        defaults = {key: each.default for key, each in self._signature.parameters.items()}
        values = {
            key: given[key]
            for key in self._names
            if key in given
            and not (type(given[key]) is type(defaults[key]) and given[key] == defaults[key])
        }
        return json.dumps([name, queue, values], sort_keys=True, default=to_json)


def to_json(value: Any) -> Any:
    """For what json itself can't write, such as a date or a dataclass."""
    import msgspec

    return msgspec.to_builtins(value, str_keys=True, order="sorted")
