"""Settings that give names a few options each, as `limits` and `jobs` do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from resque_pool.config import values

MAX_NAMES = 1000

Parser = Callable[[Any], Any]


def parse(
    raw: Any, read_name: Callable[[str], str], options: Mapping[str, Parser], example: str
) -> dict[str, dict[str, Any]]:
    """A flag or a variable gives the mapping as text. A name with `none` has no options."""
    if isinstance(raw, str):
        import yaml

        try:
            raw = yaml.load(raw, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError):
            raw = None
    if not isinstance(raw, dict):
        raise ValueError(f"expected {example}")
    if len(raw) > MAX_NAMES:
        raise ValueError(f"{len(raw):,} names is past the limit of {MAX_NAMES:,}")
    table = {}
    for name, given in raw.items():
        try:
            read = values.optional(lambda given: _options(given, options, example))
            table[read_name(name)] = read(given) or {}
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return table


def _options(given: Any, parsers: Mapping[str, Parser], example: str) -> dict[str, Any]:
    if not isinstance(given, dict) or not given:
        raise ValueError(f"expected {example}")
    if unknown := given.keys() - parsers.keys():
        raise ValueError(f"{min(unknown)!r} is not one of {', '.join(parsers)}")
    return {name: values.optional(parsers[name])(raw) for name, raw in given.items()}
