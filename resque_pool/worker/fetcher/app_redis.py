"""Which Redis an app uses: the one that its own code names, or else the pool's."""

from __future__ import annotations

import contextlib
import os
from urllib.parse import quote

from resque_pool.config import endpoint
from resque_pool.config.endpoint import Endpoint, RedisTarget
from resque_pool.errors import PoolError, RedisError
from resque_pool.protocol.messages import Message, WorkerConfig
from resque_pool.store.store import Store, are_one_database
from resque_pool.worker.fetcher.relay import Relay

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class AppRedis:
    def __init__(self, config: WorkerConfig) -> None:
        self._ours = config.target
        self._fixed = config.fixed
        ours = config.target.endpoint
        self._relay = None if _any_client_can_reach(ours) else Relay(ours)
        if self._relay or ours.path:
            server = f"unix://{self._relay.path if self._relay else ours.path}"
        elif ours.password or ours.options:
            server = ours.url()
        else:
            server = "{}:{}".format(*ours.hosts[0])  # the only form that php-resque 1.2 reads
        prefix = os.fsdecode(Store(self._ours).keys.prefix)
        self.offer = {"server": server, "database": ours.db, "prefix": prefix}
        # For an app that passes the variable to its own client.
        self.variables = {"REDIS_BACKEND": server} if self._relay else {}

    def resolve(self, said: Message) -> tuple[RedisTarget, str | None]:
        """Where the workers go; and, if a setting says otherwise than the app, how."""
        theirs = self._target(said)
        if said["prefix"] and not said["prefix"].endswith(":"):
            raise PoolError(f"the app's key prefix {said['prefix']!r} should end in a colon")
        ours, conflicts = self._ours, []
        if origin := self._fixed.get("redis"):
            if not _same(ours, theirs._replace(namespace=ours.namespace)):
                conflicts.append(
                    f"the app uses Redis at {theirs.endpoint}, "
                    f"but `redis` is {ours.endpoint} ({origin})"
                )
            theirs = theirs._replace(endpoint=ours.endpoint)
        if origin := self._fixed.get("namespace"):
            if ours.namespace != theirs.namespace:
                conflicts.append(
                    f"the app uses the namespace {theirs.namespace!r}, "
                    f"but `namespace` is {ours.namespace!r} ({origin})"
                )
            theirs = theirs._replace(namespace=ours.namespace)
        advice = ". Remove the setting, or make the two agree."
        return theirs, "; ".join(conflicts) + advice if conflicts else None

    def check_unchanged(self, loaded: Message, started: Message) -> None:
        """A hook for new workers runs too late to choose the Redis: it may only reconnect."""
        if started["server"] is None:
            started = {**loaded, "prefix": started["prefix"]}
        if started != loaded:
            before, after = (self._target(each) for each in (loaded, started))
            if before.namespace != after.namespace or not _same(before, after):
                raise PoolError(
                    f"a hook moves each new worker to {after.endpoint} and the namespace "
                    f"{after.namespace!r}, but the pool uses {before.endpoint} and "
                    f"{before.namespace!r}. Do that as the app loads, or give the pool "
                    "the same `redis` and `namespace`."
                )

    def close(self) -> None:
        if self._relay:
            self._relay.close()

    def _target(self, said: Message) -> RedisTarget:
        return RedisTarget(self._endpoint(said), said["prefix"].removesuffix(":"))

    def _endpoint(self, said: Message) -> Endpoint:
        ours, server = self._ours.endpoint, said["server"]
        if server is None:
            if "redis" not in self._fixed:
                raise PoolError(
                    f"the app makes its own Redis client, whose address can't be read "
                    f"({said['why']}). Name the same Redis in the `redis` setting."
                )
            return ours
        if server == self.offer["server"] and not said.get("password"):
            return ours if server == ours.url() else ours._replace(db=said["database"])
        try:
            found = endpoint.parse_foreign(server, said["database"])
        except ValueError as error:
            raise PoolError(f"the app's Redis address can't be read: {error}") from None
        login = {name: str(said[name]) for name in ("username", "password") if said.get(name)}
        return found._replace(**login).within(os.getcwd())  # type: ignore[arg-type]


def _any_client_can_reach(redis: Endpoint) -> bool:
    if redis.tls or redis.service or redis.username:
        return False
    if redis.path:
        return not redis.password
    return quote(redis.password, safe="") == redis.password and ":" not in redis.hosts[0][0]


def _same(one: RedisTarget, other: RedisTarget) -> bool:
    """A server can have several addresses, so two that differ are put to the test."""

    def address(redis: Endpoint) -> object:
        hosts = [("localhost" if host in _LOOPBACK else host, port) for host, port in redis.hosts]
        return redis.path or hosts, redis.service, redis.db

    if address(one.endpoint) == address(other.endpoint):
        return True
    with contextlib.suppress(RedisError):
        return are_one_database(one, other)
    return False
