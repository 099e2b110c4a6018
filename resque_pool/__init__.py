"""Resque jobs in Python, and the pool that runs them."""

from resque_pool._version import VERSION as __version__
from resque_pool.api.hooks import (
    RunningJob,
    after_fork,
    around_job,
    on_child_exit,
    on_worker_start,
)
from resque_pool.api.jobs import JobFunction, JobTimeout, attempt, job
from resque_pool.client import Client, configure
from resque_pool.errors import ConfigError, PayloadError, PoolError, RedisError

__all__ = [
    "Client",
    "ConfigError",
    "JobFunction",
    "JobTimeout",
    "PayloadError",
    "PoolError",
    "RedisError",
    "RunningJob",
    "__version__",
    "after_fork",
    "around_job",
    "attempt",
    "configure",
    "job",
    "on_child_exit",
    "on_worker_start",
]
