"""What `ps` shows. Ruby and PHP prune a worker whose title lacks `resque-` and a digit."""

from setproctitle import setproctitle

from resque_pool._version import VERSION
from resque_pool.system.log import printable

_shown = ""


def show(state: str) -> None:
    global _shown
    if state != _shown:
        _shown = state
        setproctitle(f"resque-{VERSION}: {state if state.isprintable() else printable(state)}")
