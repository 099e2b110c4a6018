"""The work itself, which is the same for every system."""

import os
import struct
import time

_DONE = os.open(os.environ["DONE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
_READY = os.open(os.environ["READY"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)

if os.environ.get("HEAVY"):
    import matplotlib.pyplot  # noqa: F401 - stands for an app with large imports


def tiny(text="", seconds=0):
    if seconds:
        time.sleep(seconds)
    os.write(_DONE, b".")


def stamp():
    os.write(_DONE, struct.pack("d", time.monotonic()))


def ready(**_):
    os.write(_READY, b".")
