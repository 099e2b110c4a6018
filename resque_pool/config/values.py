"""Parsers for the kinds of value that settings take. Each raises ValueError."""

from __future__ import annotations

import math
import re
import shlex
import signal
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

MAX_WORKERS = 10_000
MAX_SLOTS = 10_000
MAX_SECONDS = 100 * 365 * 86400

_SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(["", "s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
}
_TERM = r"([0-9]+(?:\.[0-9]+)?) *([a-z]*)"

Duration = str | float | timedelta


class Count(NamedTuple):
    """How many workers a group has. It follows the backlog between the two."""

    low: int
    high: int

    def __str__(self) -> str:
        return str(self.low) if self.low == self.high else f"{self.low}..{self.high}"


def text(raw: Any) -> str:
    if not isinstance(raw, str):
        raise ValueError("expected one value, not a list or a mapping")
    if not raw.strip():
        raise ValueError("has no value")
    return raw.strip()


def optional(parse: Callable[[Any], T]) -> Callable[[Any], T | None]:
    """Let a section or group switch off what the root has set."""
    return lambda raw: None if str(raw).lower() in ("none", "null", "~") else parse(raw)


def choice(*choices: str) -> Callable[[Any], str]:
    def parse(raw: Any) -> str:
        if text(raw).lower() not in choices:
            raise ValueError(f"expected {' or '.join(choices)}, not {raw!r}")
        return text(raw).lower()

    return parse


def boolean(raw: Any) -> bool:
    word = text(raw).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"expected true or false, not {raw!r}")
    return word in ("true", "yes", "on", "1")


def whole(raw: Any) -> int:
    digits = text(raw)
    if not re.fullmatch(r"\+?[0-9]{1,18}", digits):
        raise ValueError(f"expected a whole number, 0 or more, not {raw!r}")
    if digits.startswith("0") and int(digits) > 7:
        raise ValueError(f"{raw!r} is octal to some YAML readers: drop the leading 0")
    return int(digits)


def count(raw: Any) -> Count:
    low, dots, high = text(raw).partition("..")
    parsed = Count(whole(low), whole(high if dots else low))
    if parsed.low > parsed.high:
        raise ValueError(f"the range {raw} runs backwards")
    if parsed.high > MAX_WORKERS:
        raise ValueError(f"{parsed.high:,} is past the limit of {MAX_WORKERS:,} workers")
    return parsed


def slots(raw: Any) -> int:
    if not 1 <= (number := whole(raw)) <= MAX_SLOTS:
        raise ValueError(f"expected a number from 1 to {MAX_SLOTS:,}, not {raw!r}")
    return number


def quota(raw: Any) -> int | None:
    if text(raw).lower() == "unlimited":
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,17}", text(raw)):
        raise ValueError(f"expected a number from 1 up, or unlimited, not {raw!r}")
    return int(raw)


def seconds(raw: Any) -> float:
    """Read "90", "1.5s", "1h30m", a number of seconds or a timedelta."""
    if isinstance(raw, timedelta):
        total = raw.total_seconds()
    elif isinstance(raw, int | float):
        total = raw
    else:
        words = text(raw).lower()
        terms = re.findall(_TERM, words)
        units = [unit for _, unit in terms]
        clear = not re.sub(_TERM, "", words).strip() and (len(terms) == 1 or all(units))
        total = sum(float(n) * _SECONDS.get(unit, math.nan) for n, unit in terms)
        total = total if clear else math.nan
    if not 0 <= total <= MAX_SECONDS:
        raise ValueError(f"expected a time such as 30s, 10m or 1h, not {raw!r}")
    return total


def time_limit(raw: Any) -> float:
    if not (limit := seconds(raw)):
        raise ValueError("a limit of 0 would end everything at once")
    return limit


def size(raw: Any) -> int:
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) *([kmgt])i?b?", text(raw).lower())
    if not match or not float(match[1]):
        raise ValueError(f"expected a size with its unit, such as 512MB or 1GB, not {raw!r}")
    return int(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1))


def names(raw: Any) -> tuple[str, ...]:
    """Read a list, or names with commas between them."""
    items = raw if isinstance(raw, list) else [raw]
    parts = (part.strip() for item in items for part in text(item).split(","))
    return tuple(dict.fromkeys(filter(None, parts)))


def language_of(path: str) -> str | None:
    if re.search(r"\.rb$|(^|/)Rakefile$", path):
        return "ruby"
    return "php" if path.endswith(".php") else None


def app(raw: Any) -> tuple[str, ...]:
    """One file in another language, or Python modules."""
    items = [text(item) for item in (raw if isinstance(raw, list) else [raw])]
    if any(map(language_of, names(raw))):
        if len(items) > 1 or sum(map(bool, map(language_of, names(raw)))) > 1:
            raise ValueError("an app in another language is one file: have that load the rest")
        return (items[0],)
    for name in names(raw):
        if name.endswith(".py") or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name):
            kinds = "a module's name, such as myapp.jobs, a Rakefile, or a .rb or .php file"
            raise ValueError(f"expected {kinds}, not {name!r}")
    return names(raw)


def queues(raw: Any) -> tuple[str, ...]:
    found = names(raw)
    for name in found:
        if odd := re.search("[\"'\u2018\u2019\u201c\u201d\uff0c]", name):
            raise ValueError(f"{name!r} has {odd[0]} in it: use plain quotes and commas")
        if not name.isprintable():
            raise ValueError(f"{name!r} has an invisible character in it")
    if raw and all(name.startswith("!") for name in found):
        raise ValueError('names no queue to work: to leave one out, write "*,!name"')
    return found


def argv(raw: Any) -> tuple[str, ...]:
    words = raw if isinstance(raw, list) else shlex.split(text(raw))
    if not words or not all(isinstance(word, str) for word in words):
        raise ValueError("expected a command line, or a list of its words")
    return tuple(words)


def variables(raw: Any) -> dict[str, str]:
    """Read a mapping, or NAME=value words as a flag or a variable gives them."""
    if not isinstance(raw, dict):
        words = raw if isinstance(raw, list) else shlex.split(raw)
        if not all(isinstance(word, str) and "=" in word for word in words):
            raise ValueError("expected NAME=value; a section is chosen with --environment")
        raw = dict(word.split("=", 1) for word in words)
    for name, value in raw.items():
        if not name or "=" in name or not isinstance(value, str):
            raise ValueError(f"{name!r} needs a name without =, and one value")
    return dict(raw)


def signal_name(raw: Any) -> signal.Signals:
    name = "SIG" + text(raw).upper().removeprefix("SIG")
    if name not in signal.Signals.__members__:
        raise ValueError(f"expected a signal's name, such as QUIT or TERM, not {raw!r}")
    return signal.Signals[name]


def namespace(raw: Any) -> str:
    return text(text(raw).removesuffix(":"))


def listen_address(raw: Any) -> tuple[str, int]:
    host, _, port = text(raw).rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"expected PORT or ADDRESS:PORT, not {raw!r}")
    return host.strip("[]") or "127.0.0.1", int(port)
