"""Settings from each place that can give them, stacked in order of precedence."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from resque_pool.config import endpoint, values
from resque_pool.config.document import Mistake, Node, Unset
from resque_pool.config.settings import SETTINGS
from resque_pool.config.source import Source
from resque_pool.errors import ConfigError

T = TypeVar("T")


class Given(NamedTuple):
    value: Any
    origin: str
    line: int = 0  # in the pool file

    def mistake(self, cause: str) -> Exception:
        return Mistake(self.line, cause) if self.line else ConfigError(f"{self.origin}: {cause}")


Layer = dict[str, Given]


def stack(*layers: Layer) -> Layer:
    """Later layers win. Only `env`, `jobs` and `limits` add to what is beneath them."""
    result: Layer = {}
    for layer in layers:
        beneath, result = result, result | layer
        for name in {"env", "jobs", "limits"} & beneath.keys():
            if beneath[name].value and result[name].value:
                result[name] = result[name]._replace(
                    value=beneath[name].value | result[name].value
                )
    return result


def defaults(environ: Mapping[str, str]) -> Layer:
    """Our defaults, and over them the variables that PHP and Ruby workers go by."""
    layer = {name: Given(each.parse(each.default), "default") for name, each in SETTINGS.items()}
    if environ.get("REDIS_BACKEND"):
        layer["redis"] = _lenient("REDIS_BACKEND", endpoint.parse_php, environ)
    elif environ.get("REDIS_URL"):
        layer["redis"] = _lenient("REDIS_URL", endpoint.parse, environ["REDIS_URL"])
    if environ.get("PREFIX"):
        layer["namespace"] = _lenient("PREFIX", values.namespace, environ["PREFIX"])
    if environ.get("FORK_PER_JOB") == "false":
        layer["jobs_per_fork"] = Given(None, "FORK_PER_JOB")
    return layer


def overrides(source: Source) -> Layer:
    """Our own variables, and over them the flags."""
    layers: list[Layer] = []
    for name, setting in SETTINGS.items():
        for origin, raw in [
            (setting.variable, source.inherited.get(setting.variable) or None),
            (setting.flag, source.flags.get(name)),
        ]:
            if raw is not None:
                layers.append({name: _checked(_lenient(origin, setting.parse, raw))})
    return stack(*layers)


def from_file(
    entries: Mapping[str, Node],
    environ: Mapping[str, str],
    unneeded: Container[str],
    *,
    group: bool = False,
) -> Layer:
    """An unneeded setting is left out if it names a variable that isn't set."""
    parsers = {name: each.parse for name, each in SETTINGS.items()}
    known = {**parsers, "count": values.count, "queues": values.queues} if group else parsers
    layer = {}
    for name, node in entries.items():
        if group and (name == "schedule" or (name in SETTINGS and not SETTINGS[name].per_group)):
            raise Mistake(node.line, f"{name} is for the whole pool: put it under `settings:`")
        if name not in known:
            hint = suggestion(name, [*known, "schedule"])
            raise Mistake(node.line, f"unknown setting {name!r}{hint}")
        with contextlib.suppress(*[Unset] if name in unneeded else []):
            value = read(node, name, known[name], environ)
            layer[name] = Given(value, f"line {node.line}", node.line)
    return layer


def read(node: Node, what: str, parse: Callable[[Any], T], environ: Mapping[str, str]) -> T:
    try:
        return parse(node.data(environ))
    except ValueError as error:
        raise Mistake(node.line, f"{what}: {error}") from None


def resolve(layer: Layer) -> dict[str, Any]:
    return {name: _checked(layer[name]).value for name in SETTINGS}


def suggestion(word: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f": did you mean {near[0]!r}?" if near else ""


def _lenient(origin: str, parse: Callable[[Any], Any], raw: Any) -> Given:
    """Keep an error for later: a variable that the file overrides may be another program's."""
    try:
        return Given(parse(raw), origin)
    except ValueError as error:
        return Given(error, origin)


def _checked(given: Given) -> Given:
    if isinstance(given.value, ValueError):
        raise given.mistake(str(given.value))
    return given
