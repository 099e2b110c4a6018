"""The pool file's text, after the user's own Ruby or PHP has run any template in it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from resque_pool.config.document import MAX_BYTES
from resque_pool.errors import ConfigError

TIME_LIMIT = 20

# Read now: by the next reload, this release may have been deleted.
_ERB = Path(__file__).with_name("render.rb").read_text()
_RAILS = (
    'out = $stdout.dup; $stdout.reopen($stderr); require "./config/environment"; $stdout = out\n'
)


def read(path: str, renderer: Sequence[str], directory: str, environ: Mapping[str, str]) -> str:
    try:
        with open(path, "rb") as file:
            text = _decode(path, file.read(MAX_BYTES + 1))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None

    if not renderer and ".php" in os.path.basename(path):
        renderer = ["php", "-d", "display_errors=stderr", "-d", "log_errors=0"]
    elif not renderer and "<%" in text:
        renderer = ["ruby", "-e", _ERB]
    if not renderer:
        return text
    try:
        try:
            return _decode(path, _run([*renderer, path], text, directory, environ))
        except OSError as error:
            # The Ruby pool had the app loaded. That is slow, so it is done only if it is missed.
            rails = os.path.exists(os.path.join(directory, "config/environment.rb"))
            if not (
                rails and renderer[-1] == _ERB and re.search("NameError|NoMethodError", str(error))
            ):
                raise
            return _decode(
                path, _run(["ruby", "-e", _RAILS + _ERB, path], text, directory, environ)
            )
    except OSError as error:
        raise ConfigError(
            f"{path}: {shlex.quote(renderer[0])} could not render this template: {error}\n"
            "If it needs the app or another program, name one with --render COMMAND."
        ) from None


def _decode(path: str, data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path}: the file is past the limit of 1 MB")
    # Stray bytes are harmless in a comment. The parser refuses them anywhere else.
    return data.decode(json.detect_encoding(data), "replace")


def _run(argv: list[str], text: str, directory: str, environ: Mapping[str, str]) -> bytes:
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
        stdin.write(text.encode())
        stdin.seek(0)
        with subprocess.Popen(
            argv,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            cwd=directory,
            env=environ,
            start_new_session=True,
        ) as process:
            killed = threading.Event()

            def kill() -> None:
                killed.set()
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

            timer = threading.Timer(TIME_LIMIT, kill)
            timer.daemon = True
            timer.start()
            assert process.stdout is not None
            output: bytes = process.stdout.read(MAX_BYTES + 1)
            if len(output) > MAX_BYTES:
                kill()
            status = process.wait()
            timer.cancel()
        if killed.is_set() and len(output) <= MAX_BYTES:
            raise OSError(f"it took more than {TIME_LIMIT} s")
        if status and not killed.is_set():
            stderr.seek(0)
            said = stderr.read(4000).decode(errors="replace").strip()
            raise OSError(f"it exited with status {status}\n{said}".strip())
        return output
