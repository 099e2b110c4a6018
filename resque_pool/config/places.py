"""The directories that a pool is known by, and keeps its own files in."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path

from resque_pool.digest import digest
from resque_pool.errors import PoolError

_HERE = Path()


def typed_directory(*hints: str | None) -> str:
    """
    The working directory as the user spelled it, so that it follows a repointed symlink.

    A shell leaves that spelling in PWD. Otherwise a typed path may run through it.
    """
    for hint in filter(None, (*hints, os.environ.get("PWD"))):
        for path in (Path(hint), *Path(hint).parents):
            if path.is_absolute() and _same(path, ".") and path != path.resolve():
                return os.path.normpath(path)
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise PoolError("the working directory has been deleted: cd to it again") from None


def directory_of_running_pool(here: Path = _HERE) -> str:
    """A directory, as it was spelled to any pool that runs in it."""
    for socket in control_sockets(here):
        if _same(link := socket.with_name("directory"), here):
            return os.readlink(link)
    return typed_directory() if here is _HERE else str(here)


def control_sockets(here: Path = _HERE) -> list[Path]:
    """Sockets of the pools that run in a directory, or in another of its releases."""
    sockets = []
    for uid in dict.fromkeys([os.geteuid(), here.stat().st_uid]):
        with contextlib.suppress(OSError):
            if _private(_base(uid), uid):
                found = _base(uid).glob("*/control")
                sockets += [each for each in found if _same_app(each.with_name("directory"), here)]
    return sorted(sockets, key=lambda each: not _same(each.with_name("directory"), here))


def runtime_path(owner: str, uid: int | None = None) -> Path:
    """Where sockets and locks for a directory go: a short path that outlives any release."""
    return _base(os.geteuid() if uid is None else uid) / digest(os.fsencode(owner))


def make_private() -> Path:
    base = _base(os.geteuid())
    base.mkdir(0o700, exist_ok=True)
    if not _private(base, os.geteuid()):
        raise PoolError(f"{base} should be a directory that only this user can enter")
    return base


def make_runtime(owner: str) -> Path:
    make_private()
    path = runtime_path(owner)
    path.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (path / "directory").symlink_to(owner)
    return path


def refresh_runtime(owner: str) -> None:
    """Cleaners such as systemd-tmpfiles delete what has lain in /tmp untouched for days."""
    for path in make_runtime(owner).iterdir():
        with contextlib.suppress(FileNotFoundError):
            os.utime(path, follow_symlinks=False)


def embedded_data(directory: str, pool_file: str) -> str:
    """Beside the pool file, unless that is in a release, which a later deploy will delete."""
    if os.path.islink(directory):
        parent, name = os.path.split(directory)
        return os.path.join(os.path.realpath(parent), f".resque-pool-{name}")
    folder = Path(pool_file).parent.resolve()
    if (release := release_of(folder)) and release.parent.with_name("current").is_symlink():
        return str(release.parent.with_name(".resque-pool-current"))
    return str(folder / ".resque-pool")


def release_of(path: Path) -> Path | None:
    """The release that holds a real path, as Capistrano and its kin lay them out."""
    return next((each for each in (path, *path.parents) if each.parent.name == "releases"), None)


def app_root(directory: str | Path) -> Path:
    """All releases of one app count as one place."""
    path = Path(os.path.realpath(directory))
    release = release_of(path)
    return release.parent / path.relative_to(release) if release else path


def through_current(directory: str) -> str:
    """The same directory by way of `current`, if that leads there, so that reloads follow it."""
    if release := release_of(Path(directory)):
        linked = release.parent.with_name("current") / Path(directory).relative_to(release)
        if _same(linked, directory):
            return str(linked)
    return directory


def _same_app(link: Path, here: Path) -> bool:
    return _same(link, here) or app_root(link) == app_root(here)


def _base(uid: int) -> Path:
    # Not TMPDIR, which differs between the shell that starts a pool and one that asks for it.
    return Path(f"/tmp/resque-pool-{uid}")


def _private(path: Path, uid: int) -> bool:
    info = path.lstat()
    return stat.S_ISDIR(info.st_mode) and info.st_uid == uid and not info.st_mode & 0o077


def _same(one: Path, other: str | Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False
