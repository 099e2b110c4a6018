"""Which queues a worker serves, and in what order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


class Selection:
    """A queue list as Ruby reads it: names, globs and !exclusions, in order of priority."""

    def __init__(self, items: Sequence[str]) -> None:
        self.wanted = [item for item in items if not item.startswith("!")]
        self._unwanted = [item[1:] for item in items if item.startswith("!")]
        self.follows_redis = any(map(is_glob, self.wanted))

    def expand(self, known: Iterable[str] = ()) -> list[str]:
        known = sorted(known)
        names: list[str] = []
        for item in self.wanted:
            names += _matching(item, known) if is_glob(item) else [item]
        unwanted = {name for item in self._unwanted for name in _matching(item, names)}
        return [name for name in dict.fromkeys(names) if name not in unwanted]

    def overlaps(self, item: str) -> bool:
        """Does it take from this queue, or from any that this glob names?"""
        names = [item, *(_matching(item, self.wanted) if is_glob(item) else ())]
        return bool(set(names) & set(self.expand(names)))


def is_glob(item: str) -> bool:
    return any(wildcard in item for wildcard in "*?[")


def _matching(glob: str, names: list[str]) -> list[str]:
    import fnmatch

    # As in Ruby's File.fnmatch, no wildcard matches a leading dot, and [^a] negates.
    visible = [name for name in names if glob.startswith(".") or not name.startswith(".")]
    return fnmatch.filter(visible, glob.replace("[^", "[!"))
