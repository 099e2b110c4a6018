"""A file that stays locked while any process of a pool lives, and is left if it dies badly."""

from __future__ import annotations

import contextlib
import fcntl
import os
from pathlib import Path

from resque_pool import log
from resque_pool.config.endpoint import Place


class Lifeline:
    """Its lines name each Redis that the pool's commands have been seen to work in."""

    def __init__(self, directory: Path) -> None:
        self.path = path = directory / f"{os.urandom(6).hex()}.life"
        self._noted: set[Place] = set()
        self._orphans: dict[Path, set[str]] = {}
        for other in directory.glob("*.life"):
            with contextlib.suppress(OSError):
                if is_slack(str(other)):
                    self._orphans[other] = set(other.read_text().splitlines())
        self.descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        fcntl.flock(self.descriptor, fcntl.LOCK_EX)

    def note(self, place: Place) -> None:
        if place not in self._noted:
            self._noted.add(place)
            log.write(self.descriptor, f"{place!a}\n".encode())

    def may_hold_jobs(self, place: Place) -> bool:
        """Might a dead pool's commands have left records there?"""
        return any(ascii(place) in places for places in self._orphans.values())

    def audited(self, place: Place) -> None:
        for path, places in list(self._orphans.items()):
            places.discard(ascii(place))
            if not places:
                del self._orphans[path]
                path.unlink(missing_ok=True)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def is_slack(path: str) -> bool:
    """Has every process of its pool ended? This holds across containers, unlike a pid."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    finally:
        os.close(descriptor)
    return True
