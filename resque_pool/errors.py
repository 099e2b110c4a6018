"""Errors whose message is written for the user, and needs no traceback."""


class PoolError(Exception):
    """The base of every error that resque-pool raises on purpose."""


class ConfigError(PoolError, ValueError):
    """A pool file, flag or variable can't be used."""


class PayloadError(PoolError, TypeError, ValueError):
    """A job can't be written as a Resque payload, or read from one."""


class RedisError(PoolError):
    """Redis can't be reached, or refused a command."""


class JobNotFound(PoolError, LookupError):
    """No record has this id."""


class JobFailed(PoolError):
    """A job has ended without a result."""


class JobCancelled(JobFailed):
    """A job or a batch was cancelled."""
