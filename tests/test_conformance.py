"""The conformance suite, for each runner and each way that it can fork."""

from tests.conformance.jobs import Jobs, OneAtATime
from tests.conformance.limits import Limits
from tests.conformance.recovery import Recovery, ReusedChildren
from tests.conformance.redis_trouble import RedisTrouble
from tests.conformance.reloads import Reloads
from tests.conformance.signals import RunnerSignals, Signals
from tests.languages import LANGUAGES, PYTHON
from tests.support import PoolCase


def _cases():
    for language in LANGUAGES.values():
        forking = {"preload": language is not PYTHON}  # the default for each
        reusing = {"jobs_per_fork": "unlimited", "preload": True}
        concurrent = {"concurrency": 2, "preload": True}
        for mode, settings, parts in [
            (
                "Forking",
                forking,
                [Jobs, OneAtATime, Limits, Signals, Recovery, RedisTrouble, Reloads],
            ),
            (
                "Reusing",
                reusing,
                [Jobs, OneAtATime, Limits, Signals, Recovery, RedisTrouble, ReusedChildren],
            ),
            *[("Forking", forking, [RunnerSignals])] * (language is not PYTHON),
            *[
                (
                    "Concurrent",
                    concurrent,
                    [Jobs, Limits, Signals, Recovery, RedisTrouble, ReusedChildren],
                )
            ]
            * (language is PYTHON),
            *[("Preloaded", {"preload": True}, [Reloads])] * (language is PYTHON),
        ]:
            for part in parts:
                name = f"{language.name.title()}{mode}{part.__name__}"
                members = {"language": language, "settings": settings, "__module__": __name__}
                yield name, type(name, (part, PoolCase), members)


globals().update(_cases())
