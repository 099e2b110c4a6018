"""The `jobs` setting: each class's retries and time limit, in any language."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from resque_pool.config import table, values

OTHERS = "*"


class JobRule(NamedTuple):
    """None is unset."""

    retries: int | None = None
    retry_delay: float | None = None
    retry_on: Sequence[str] | None = None  # names of errors
    timeout: float | None = None

    def over(self, other: JobRule) -> JobRule:
        return other._replace(**self.as_typed())

    def as_typed(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


JobRules = Mapping[str, JobRule]
NO_RULE = JobRule()


def parse(raw: Any) -> dict[str, JobRule]:
    parsers = (values.whole, values.seconds, _errors, values.time_limit)
    example = "classes with their options, as in {SendMail: {retries: 5}}"
    found = table.parse(raw, _class, dict(zip(JobRule._fields, parsers, strict=True)), example)
    for options in found.values():
        if options.get("timeout", 0) is None:  # `none` lifts job_timeout for this class
            options["timeout"] = values.MAX_SECONDS
    return {name: JobRule(**options) for name, options in found.items()}


def rule_for(rules: JobRules, name: str) -> JobRule:
    return rules.get(name) or rules.get(OTHERS, NO_RULE)


def _class(raw: str) -> str:
    if (name := values.text(raw).lstrip("\\:")) != OTHERS and set(name) & set("*?,"):
        raise ValueError(f'expected one class by its whole name, or "{OTHERS}" for the rest')
    return name


def _errors(raw: Any) -> tuple[str, ...]:
    names = tuple(name.lstrip("\\:") for name in values.names(raw))
    if "MemoryLimit" in names:
        raise ValueError("a job that passes max_memory is never retried: its worker is ended")
    return names
