"""Nothing that goes wrong around the manager keeps it from its work."""

import contextlib
import json
import os
import signal
import socket
import subprocess

from resque_pool.config import places
from tests.languages import PHP
from tests.proxy import Proxy
from tests.support import BIN, Pool, PoolCase, free_port, gone


class OutputTests(PoolCase):
    flood = "os.write(1, b'x' * 2**20)"

    def test_a_pipe_that_nobody_reads(self):
        self.configure("q: 1", job_timeout="1s")
        process = subprocess.Popen(
            [BIN / "resque-pool"],
            **self._where(None, None),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self.addCleanup(process.stdout.close)
        pool = Pool(process.pid, None, process)
        self.client.enqueue("q", "Run", self.flood)
        self.assertEqual(self.failures(1)[0]["exception"], "JobTimeout")
        os.kill(self.hold()["worker"], signal.SIGKILL)
        self.failures(2), self.run_one()
        pool.signal("TERM")
        self.assertEqual(pool.wait_exit(), 0)


class PhpOutputTests(OutputTests):
    language, flood = PHP, "echo str_repeat('x', 1 << 20); sleep(600);"


class DeadlineTests(PoolCase):
    def test_a_silent_redis_does_not_put_off_the_stop(self):
        proxy = Proxy(self.server.port)
        self.addCleanup(proxy.close)
        pool = self.run_pool("q: 2", workers=2, redis=proxy.url, stop_timeout=1)
        workers, job = pool.workers, self.hold()
        proxy.go_silent()
        pool.signal("QUIT")
        self.assertEqual(pool.wait_exit(timeout=5), 0)  # Redis's own patience is longer
        self.assertTrue(gone(job["pid"], *workers))
        proxy.speak()
        self.assertEqual(self.failures(1)[0]["payload"]["args"], ["held"])


class ListenerTests(PoolCase):
    def setUp(self):
        super().setUp()
        self.port = free_port()
        self.configure("q: 1", http=self.port)
        self.pool = self.start(prefix=["prlimit", "--nofile=256:256"])
        self.pool.wait_idle(1)
        self.control = str(places.runtime_path(str(self.dir)) / "control")

    def connect(self, address):
        client = socket.socket(socket.AF_UNIX if type(address) is str else socket.AF_INET)
        self.addCleanup(client.close)
        client.connect(address)
        return client

    def assertAtWork(self):
        os.kill(self.hold()["worker"], signal.SIGKILL)
        self.failures(1), self.run_one()
        self.assertEqual(self.get(self.port, "/healthz")[0], 200)
        self.assertSucceeded(self.cli("status"))

    def test_idle_connections(self):
        for _ in range(300):
            self.connect(self.control), self.connect(("127.0.0.1", self.port))
        self.assertAtWork()

    def test_pipelined_requests(self):
        requests = {
            self.control: b'{"do": "status"}\n',
            ("127.0.0.1", self.port): b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n",
        }
        for address, request in requests.items():
            with contextlib.suppress(BlockingIOError):
                self.connect(address).send(request * 20_000, socket.MSG_DONTWAIT)
        self.assertAtWork()

    def test_every_request_is_answered(self):
        odd = {"do": "locate", "variables": {}, "queue": {}, "name": {}}
        for request in (b"[" * 9000, json.dumps({**odd, "queue": [1]}).encode(), b"x" * 20_000):
            client = self.connect(self.control)
            client.sendall(request + b"\n")
            with client.makefile() as answers:
                self.assertIn([*json.loads(answers.readline())], (["error"], ["result"]))
