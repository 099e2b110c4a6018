"""
A blocking Redis connection: hiredis on a socket.

redis-py would cost each worker 18 MB, double the price of its forks and halve its speed.
"""

from __future__ import annotations

import os
import select
import socket
import struct
from collections.abc import Callable, Sequence
from typing import Any

import hiredis
from hiredis import ProtocolError, PushNotification, Reader, ReplyError

from resque_pool.config.endpoint import EMBEDDED_SOCKET, Endpoint
from resque_pool.errors import RedisError

# Silence for this long counts as a lost connection.
TIMEOUT = 4.0
SENTINEL_TIMEOUT = 0.5

Argument = str | bytes | int | float
Command = tuple[Argument, ...]

pack: Callable[[Command], bytes] = hiredis.pack_command  # type: ignore[assignment]

_NOTHING = object()
_TRACK_NEXT = ("CLIENT", "CACHING", "YES")
_CAUSES = {
    "WRONGPASS": "wrong user name or password",
    "NOAUTH": "it needs a password, and the URL has none",
    "CLUSTERDOWN": "it is a Redis Cluster, which Resque's keys can't be used on",
}


class Refusal(RedisError):
    """Redis answered with an error."""

    code = ""

    def about(self, command: Command) -> str:
        """With the key, if its type is the trouble."""
        return f"{self} ({os.fsdecode(command[1])})" if self.code == "WRONGTYPE" else str(self)  # type: ignore[arg-type]


class Script:
    def __init__(self, source: str) -> None:
        self.source = source
        self.sha = b""  # asked of Redis, to keep hashlib out of the workers


class Prepared:
    """A script that has been loaded, with the first of its arguments packed once."""

    def __init__(self, script: Script, *arguments: Argument) -> None:
        self.script = script
        self.arguments = arguments
        self._packed = b""

    def pack(self, *more: Argument) -> bytes:
        if not self._packed:
            self._packed = pack((b"EVALSHA", self.script.sha, *self.arguments)).partition(b"\n")[2]
        count = 2 + len(self.arguments) + len(more)
        return b"*%d\r\n%b%b" % (count, self._packed, pack(more).partition(b"\n")[2])


class Connection:
    """Connects when first used, and again after any loss. It never repeats a command."""

    def __init__(self, endpoint: Endpoint, timeout: float = TIMEOUT, track: bool = False) -> None:
        self.endpoint = endpoint
        self.connected = False
        self.tracking = False  # whether Redis tells us when watched keys change
        self.changed: set[bytes | None] = set()  # those keys; None stands for all
        self.timeout = timeout
        self._wants_tracking = track
        self._socket: socket.socket | None = None
        self._sentinel: Connection | None = None

    def descriptors(self) -> list[int]:
        """What becomes readable when there is news for `receive_news`."""
        own = [self._socket.fileno()] if self._socket else []
        return own + (self._sentinel.descriptors() if self._sentinel else [])

    def call(self, *command: Argument) -> Any:
        return self.exchange(pack(command), 1)[0]

    def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        return self.exchange(b"".join(map(pack, commands)), len(commands))

    def attempt(self, commands: Sequence[Command]) -> list[Any]:
        """As `pipeline`, but a command that is refused gives its Refusal as the reply."""
        replies = self.exchange(b"".join(map(pack, commands)), len(commands), check=False)
        return [self._refusal(str(r)) if type(r) is ReplyError else r for r in replies]

    def watch(self, *reads: Command) -> list[Any]:
        """Read keys and, if Redis is tracking, hear of their next change."""
        if not self.tracking:
            return self.pipeline(reads)
        return self.pipeline([each for read in reads for each in (_TRACK_NEXT, read)])[1::2]

    def run(self, script: Script, *arguments: Argument) -> Any:
        """The arguments are EVALSHA's: a count of keys, the keys, and the rest."""
        if script.sha:
            try:
                return self.exchange(pack((b"EVALSHA", script.sha, *arguments)), 1)[0]
            except Refusal as refusal:
                if refusal.code != "NOSCRIPT":
                    raise
        script.sha = self.call("SCRIPT", "LOAD", script.source)
        return self.call("EVALSHA", script.sha, *arguments)

    def rerun(self, prepared: Prepared, *more: Argument) -> Any:
        """As `run`, but quicker for a script whose first arguments seldom change."""
        try:
            if prepared.script.sha:
                return self.exchange(prepared.pack(*more), 1)[0]
        except Refusal as refusal:
            if refusal.code != "NOSCRIPT":
                raise
        return self.run(prepared.script, *prepared.arguments, *more)

    def send(self, data: bytes) -> None:
        """With `replies`, for one that waits in a loop of its own. Errors are left to it."""
        self.raw().sendall(data)

    def replies(self) -> list[Any]:
        self._fill(self.raw())
        return list(iter(self._reader.gets, _NOTHING))

    def exchange(self, data: bytes, count: int, check: bool = True) -> list[Any]:
        """Send packed commands, and return their replies."""
        replies: list[Any] = []
        refused = None
        try:
            if self._sentinel and _readable(self._sentinel.descriptors()):
                self.close()  # a failover: the old master may still be answering
            sock = self._socket or self._open()
            sent = sock.send(data)
            while sent < len(data):
                sent += sock.send(memoryview(data)[sent:])
            while count:
                self._fill(sock)
                while count and (reply := self._reader.gets()) is not _NOTHING:
                    if type(reply) is PushNotification:
                        self._note(reply)
                        continue
                    if type(reply) is ReplyError:
                        refused = refused or reply
                    replies.append(reply)
                    count -= 1
        except BaseException as error:
            self.close()  # a reply may still come, and would be taken for the next command's
            if isinstance(error, OSError | ProtocolError):
                raise RedisError(f"Redis at {self.endpoint}: {_reason(error)}") from None
            raise
        if refused and check:
            raise self._refusal(str(refused))
        return replies

    def raw(self) -> socket.socket:
        """The socket, connected and logged in, for another client to talk through."""
        return self._socket or self._open()

    def receive_news(self) -> None:
        """Take in what Redis sent unasked, and let go of a connection that it has closed."""
        sock = self._socket
        if sock is None:
            return
        try:
            if self._sentinel and _readable(self._sentinel.descriptors()):
                raise ConnectionResetError
            if self._poll.poll(0):
                self._fill(sock)
            while (reply := self._reader.gets()) is not _NOTHING:
                if type(reply) is not PushNotification:
                    raise ConnectionResetError
                self._note(reply)
        except (OSError, ProtocolError):
            self.close()

    def close(self) -> None:
        sock, sentinel = self._socket, self._sentinel
        self._socket = self._sentinel = None
        self.connected = False
        self.changed.add(None)
        if sentinel:
            sentinel.close()
        if sock:
            sock.close()

    def _fill(self, sock: socket.socket) -> None:
        data = sock.recv(65536)
        if not data:
            raise ConnectionResetError("the connection was closed")
        self._reader.feed(data)

    def _note(self, push: list[Any]) -> None:
        if push[0] == b"invalidate":
            self.changed.update(push[1] or [None])

    def _open(self) -> socket.socket:
        if self.endpoint.service:
            return self._open_master()
        return self._connect(self.endpoint.hosts)

    def _connect(self, hosts: Sequence[tuple[str, int]]) -> socket.socket:
        endpoint = self.endpoint
        if endpoint.path:
            self._socket = sock = socket.socket(socket.AF_UNIX)
            sock.settimeout(self.timeout)
            if endpoint.path.endswith(EMBEDDED_SOCKET) and not os.path.exists(endpoint.path):
                raise OSError("the embedded Redis is not running; it starts with the pool")
            sock.connect(endpoint.path)
        else:
            host, port = hosts[0]
            # As bytes, because text would import the IDNA codec.
            address: Any = (host.encode(), port)
            self._socket = sock = socket.create_connection(address, self.timeout)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if endpoint.tls:
                from resque_pool.store import tls

                self._socket = sock = tls.context(endpoint).wrap_socket(sock, server_hostname=host)
        if type(sock).__module__ == "socket":  # not TLS's or gevent's, which wait for themselves
            # The kernel keeps the time limit. Python would poll before each send and receive.
            sock.settimeout(None)
            limit = struct.pack("ll", *divmod(int(self.timeout * 1e6), 1_000_000))
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                sock.setsockopt(socket.SOL_SOCKET, option, limit)
        self._reader = Reader(notEnoughData=_NOTHING)
        self._poll = select.poll()
        self._poll.register(sock, select.POLLIN)
        self._greet()
        self.connected = True
        return sock

    def _greet(self) -> None:
        endpoint = self.endpoint
        if endpoint.password:
            try:
                self.call("AUTH", endpoint.username or "default", endpoint.password)
            except Refusal as refusal:
                if not endpoint.username:
                    raise
                try:  # PHP and Heroku URLs carry a user name that means nothing
                    self.call("AUTH", endpoint.password)
                except Refusal:
                    raise refusal from None
        hello = self._try("HELLO", 3 if self._wants_tracking else 2) or []
        about = (
            hello if isinstance(hello, dict) else dict(zip(hello[::2], hello[1::2], strict=True))
        )
        if about.get(b"mode") == b"cluster":
            raise self._refusal("CLUSTERDOWN")
        if endpoint.service and about.get(b"role", b"master") != b"master":
            raise OSError("it is a replica")
        # OPTIN, or every key that a script touches would be tracked, for every worker.
        self.tracking = about.get(b"proto") == 3 and all(
            self._try(*command) for command in [("CLIENT", "TRACKING", "ON", "OPTIN"), _TRACK_NEXT]
        )
        if endpoint.db:
            self.call("SELECT", endpoint.db)

    def _try(self, *command: Argument) -> Any:
        """For commands that hosted services may refuse."""
        try:
            return self.call(*command)
        except Refusal as refusal:
            if refusal.code not in ("ERR", "NOPERM", "NOPROTO"):
                raise
            return None

    def _open_master(self) -> socket.socket:
        """Ask each Sentinel in turn, until one names a server that says that it is the master."""
        endpoint, options = self.endpoint, dict(self.endpoint.options)
        causes = []
        for address in endpoint.hosts:
            sentinel = Connection(
                endpoint._replace(
                    hosts=(address,),
                    service="",
                    db=0,
                    username=options.get("sentinel_username", ""),
                    password=options.get("sentinel_password", ""),
                ),
                SENTINEL_TIMEOUT,
            )
            try:
                # Subscribing tells us of a failover sooner, but an ACL may not allow it.
                master, subscribed = sentinel.attempt(
                    [
                        ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", endpoint.service),
                        ("SUBSCRIBE", "+switch-master"),
                    ]
                )
                if not isinstance(master, list):
                    raise master or RedisError(f"{sentinel.endpoint} doesn't know that service")
                sock = self._connect([(master[0].decode(), int(master[1]))])
            except RedisError as error:
                causes.append(str(error))
            except OSError as error:
                causes.append(f"the one that {sentinel.endpoint} names: {_reason(error)}")
            else:
                if isinstance(subscribed, Refusal):
                    sentinel.close()
                else:
                    self._sentinel = sentinel
                return sock
            sentinel.close()
            self.close()
        raise RedisError(f"no Sentinel names a master for {endpoint.service}: {'; '.join(causes)}")

    def _refusal(self, text: str) -> Refusal:
        code = text.partition(" ")[0]
        if self.endpoint.password and self.endpoint.password in text and "AUTH" in text:
            text = "it does not accept AUTH"  # some errors quote the command
        refusal = Refusal(f"Redis at {self.endpoint}: {_CAUSES.get(code, text)}")
        refusal.code = code
        if code == "READONLY":
            self.close()  # its name may lead to a new master by now
        return refusal


def _readable(descriptors: list[int]) -> bool:
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))


def _reason(error: Exception) -> str:
    if isinstance(error, BlockingIOError):
        return "timed out"
    return getattr(error, "strerror", None) or str(error)
