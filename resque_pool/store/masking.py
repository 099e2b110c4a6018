"""Hiding the secrets among a job's arguments, for showing it. The stored job is never changed."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import Any

HIDDEN = "[hidden]"

_USUAL = re.compile(
    "pass_?(word|wd|phrase)|secret|token|credential|authorization|(api|access|private)_?key"
    "|payload_base64"  # a failure's second copy of a payload that isn't text
)
# A name with a quoted value inside a text, such as JSON in a string or a hash in Ruby's error.
_PAIR = re.compile(r"""\b([\w-]{1,64})["']? ?(?::|=>?) ?("(?:[^"\\]|\\.)*"|'[^']*')""")
_SHORTEST = 6  # characters of a secret that is looked for in errors; less would hide plain words
_DEEPEST = 100  # levels, as in Ruby's JSON


def mask(value: Any, extra_names: Iterable[str] | None = None, *, job: bool = False) -> Any:
    """
    A copy of any JSON value. A failure's error and backtrace lose those secrets too.

    A `job` is a dict with a "payload". The keys of those two are ours, and name no argument.
    """
    names, secrets = tuple(extra_names or ()), list[str]()

    def walk(item: Any, secret: bool = False, depth: int = 0) -> Any:
        if depth > _DEEPEST:
            return "(nested too deeply to show)"
        if isinstance(item, dict):
            more = () if job and (item is value or item is value.get("payload")) else names
            item = {k: walk(v, secret or _is_secret(k, more), depth + 1) for k, v in item.items()}
        elif isinstance(item, list | tuple):
            item = [walk(each, secret, depth + 1) for each in item]
        elif secret and len(str(item)) >= _SHORTEST:
            secrets.append(str(item))
        if secret:
            return HIDDEN
        quoted = isinstance(item, str) and ('"' in item or "'" in item)
        return _PAIR.sub(in_text, item) if quoted else item

    def in_text(pair: re.Match[str]) -> str:
        return f"{pair[0].removesuffix(pair[2])}{walk(pair[2], _is_secret(pair[1], names))}"

    def scrub(text: Any) -> Any:
        for secret in secrets if isinstance(text, str) else ():
            text = text.replace(secret, HIDDEN)
        return list(map(scrub, text)) if isinstance(text, list) else text

    masked = walk(value)
    if secrets and isinstance(masked, dict):
        masked |= {key: scrub(masked[key]) for key in ("error", "backtrace") if key in masked}
    return masked


@functools.lru_cache(4096)
def _is_secret(key: str, extra_names: tuple[str, ...]) -> bool:
    """An extra name must be whole words of the key, so that `pin` doesn't hide `shipping`."""
    key = _words(key)
    return bool(_USUAL.search(key)) or any(_words(name) in key for name in extra_names)


def _words(name: str) -> str:
    """`apiKey` and `API-Key` are both `_api_key_`."""
    return re.sub(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])", "_", f"_{name}_").lower()
