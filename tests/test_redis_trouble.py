"""Redis misbehaves, or is reached in unusual ways."""

import os
import signal
import subprocess

import redis
import trustme

from resque_pool import Client, RedisError
from tests.proxy import Proxy
from tests.support import REDIS_SERVER, PoolCase, RedisServer, free_port, gone, wait_for


class ForkingTests(PoolCase):
    # With the default, a slow disk delays writes, and KILL then loses them.
    redis_options = ("--appendonly", "yes", "--appendfsync", "no")

    def proxied(self, *args, **settings):
        self.proxy = Proxy(self.server.port)
        self.addCleanup(self.proxy.close)
        return self.run_pool(*args, redis=self.proxy.url, scheduler="false", **settings)

    def test_down_at_start(self):
        self.server.kill()
        pool = self.run_pool()
        pool.wait_log("Connection refused")
        pool.signal("USR2")
        wait_for(lambda: pool.titles() == ["Paused"])
        pool.signal("CONT")
        self.server.start()
        self.run_one()
        self.assertLessEqual(pool.log.count("trying again"), 3)

    def test_an_idle_pool_stops_without_redis(self):
        pool = self.run_pool()
        self.run_one()
        wait_for(self.counter)
        self.server.kill()
        pool.signal("QUIT")
        self.assertEqual(pool.wait_exit(), 0)

    def test_a_result_is_held_through_a_restart_and_a_graceful_stop(self):
        pool = self.run_pool()
        self.run_one()
        self.hold(job="HoldThenFail")
        self.server.kill()
        self.release()
        pool.wait_log("WARNING [q] Redis at")
        pool.signal("QUIT")
        pool.wait_log("QUIT")
        self.server.start()
        self.assertEqual(pool.wait_exit(), 0)
        self.assertEqual([entry["exception"] for entry in self.failures()], ["ValueError"])
        self.assertEqual((self.counter(), self.registered()), (2, []))

    def test_flushed_data_and_scripts(self):
        pool = self.run_pool()
        self.run_one()
        self.hold(job="HoldThenFail")
        self.redis.flushall(), self.redis.script_flush()
        self.release()
        self.assertEqual(self.failures(1)[0]["error"], "held")
        pool.wait_idle(1)
        self.redis.flushall()
        wait_for(lambda: self.registered_pids() == pool.workers, timeout=5)

    def test_read_only(self):
        pool = self.run_pool()
        self.hold(job="HoldThenFail")
        self.redis.replicaof("127.0.0.1", free_port())
        self.release()
        pool.wait_log("WARNING [q] Redis at")
        self.redis.replicaof("no", "one")
        self.run_one()
        self.assertEqual(len(self.failures()), 1)

    def test_an_idle_pool_stops_on_a_read_only_redis(self):
        pool = self.run_pool()
        self.redis.replicaof(
            "127.0.0.1", RedisServer(self.top, "--repl-diskless-sync-delay", 0).start().port
        )
        pool.wait_log("WARNING [q] Redis at")
        pool.signal("QUIT")
        self.assertEqual(pool.wait_exit(), 0)

    def test_a_reload_away_from_a_dead_redis(self):
        self.run_pool()
        self.server.kill()
        self.configure("q: 1", redis=self.use_redis().url, **self.settings)
        self.assertSucceeded(self.cli("reload"))
        self.run_one()

    def test_a_full_redis_is_still_drained(self):
        self.client.enqueue_many("q", "Work", [[n, 0, n == 0] for n in range(5)])
        self.redis.config_set("maxmemory", 1)
        with self.assertRaises(RedisError) as caught:
            self.client.enqueue("q", "Note", "refused")
        self.assertIn("OOM", str(caught.exception))
        self.run_pool()
        wait_for(lambda: self.counter() == 5)
        self.assertEqual((self.labels(), len(self.failures())), (list(range(5)), 1))

    def test_lost_requests_and_replies(self):
        self.proxied()
        for number, when in enumerate(["before", "after"] * 4):
            self.proxy.cut(when, b"run_at")  # the turn that takes the job
            self.hold(f"j{number}", job="HoldThenFail")
            self.proxy.cut(when, b"failed_at")  # the one that settles it
            self.release(f"j{number}")
            self.failures(number + 1)
        self.run_one()
        wait_for(lambda: self.counter() == 9)
        self.assertEqual(self.labels("start"), [f"j{number}" for number in range(8)])
        self.assertEqual((len(self.failures()), self.proxy.cuts), (8, 16))

    def test_silence(self):
        pool = self.proxied("q: 1\nr: 1", workers=2)
        job = self.hold()
        self.proxy.go_silent()
        pool.signal("USR1")
        wait_for(lambda: gone(job["pid"]), timeout=3)
        self.proxy.speak()
        self.run_one(queue="r")
        self.assertIn("SIGUSR1", self.failures(1)[0]["error"])

    def test_a_worker_dies_while_redis_is_down(self):
        self.run_pool()
        job = self.hold()
        self.server.kill()
        os.kill(job["worker"], signal.SIGKILL)
        wait_for(lambda: gone(job["pid"]))
        self.server.start()
        self.run_one()
        self.assertIn("SIGKILL", self.failures(1)[0]["error"])


class ReusingTests(ForkingTests):
    settings = {"jobs_per_fork": "unlimited"}


class ConnectionTests(PoolCase):
    redis_options = None

    def assertWorks(self, url):
        pool = self.run_pool("q: 1\nworkers: {r: {jobs_per_fork: 2}}", workers=2, redis=url)
        for queue in "qqrrr":
            Client(url).enqueue(queue, "Chain", queue)
        wait_for(lambda: len(self.labels()) == 5)
        return pool

    def test_tls_with_a_private_ca(self):
        ca, port = trustme.CA(), free_port()
        ca.cert_pem.write_to_path(self.top / "ca.pem")
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            self.top / "id.pem"
        )
        self.use_redis(
            *("--tls-port", port, "--tls-ca-cert-file", self.top / "ca.pem"),
            *("--tls-cert-file", self.top / "id.pem", "--tls-key-file", self.top / "id.pem"),
        )
        url = f"rediss://127.0.0.1:{port}?ssl_certfile={self.top}/id.pem"
        self.assertWorks(f"{url}&ssl_ca_certs={self.top}/ca.pem")
        self.assertRefused(self.cli("enqueue", "q", "Note", "--redis", url), "certificate verify")
        Client(f"{url}&ssl_cert_reqs=none").enqueue("q", "Note", "unverified")
        wait_for(lambda: "unverified" in self.labels())

    def test_a_unix_socket_and_a_database(self):
        self.use_redis("--unixsocket", self.top / "redis.sock")
        self.assertWorks(f"unix://{self.top}/redis.sock?db=3")
        self.assertEqual(list(self.redis.info("keyspace")), ["db3"])

    def test_an_acl_user(self):
        self.use_redis("--requirepass", "admin", password="admin")
        rights = ["on", ">s3cr/t@", "~resque:*", "+@all", "-@admin", "-@dangerous"]
        self.redis.execute_command("ACL", "SETUSER", "jobs", *rights)
        pool = self.assertWorks(f"redis://jobs:s3cr%2Ft%40@127.0.0.1:{self.server.port}")
        self.assertNotIn("WARNING", pool.log)
        listing = subprocess.check_output(["ps", "-ww", "-o", "args", *map(str, pool.workers)])
        shown = [pool.log, listing.decode(), self.cli("status", "--json").stdout]
        self.assertNotIn("s3cr", "".join([*shown, self.cli("check", "--json").stdout]))

    def test_a_wrong_password(self):
        self.use_redis("--requirepass", "right", password="right")
        address = f"127.0.0.1:{self.server.port}"
        pool = self.run_pool(redis=f"redis://:hunter2@{address}")
        pool.wait_log("wrong user name or password")
        self.assertNotIn("hunter2", pool.log)
        self.assertRefused(self.cli("check", "--connect", "--redis", address), "needs a password")
        Client(f"redis://ignored:right@{address}").enqueue("q", "Note")
        self.assertEqual(self.redis.llen("resque:queue:q"), 1)

    def test_a_cluster(self):
        server = RedisServer(self.top, "--cluster-enabled", "yes")
        while server.port > 55535:  # a node also listens 10,000 ports up
            server = RedisServer(self.top, "--cluster-enabled", "yes")
        self.run_pool(redis=server.start().url).wait_log("Redis Cluster")

    def test_eviction_is_warned_of_without_config(self):
        self.use_redis("--maxmemory-policy", "allkeys-lru", "--rename-command", "CONFIG", "")
        self.run_pool().wait_log("may evict")

    def test_sentinel_failover(self):
        master = self.use_redis("--appendonly", "yes", "--repl-diskless-sync-delay", 0)
        replica = RedisServer(self.top, "--replicaof", "127.0.0.1", master.port).start()
        wait_for(lambda: replica.client.info()["master_link_status"] == "up")
        port, http = free_port(), free_port()
        conf = self.write(
            "sentinel.conf",
            f"""
            port {port}
            bind 127.0.0.1
            sentinel monitor jobs 127.0.0.1 {master.port} 1
            sentinel down-after-milliseconds jobs 1000
            """,
        )
        subprocess.Popen([REDIS_SERVER, conf, "--sentinel"], stdout=subprocess.DEVNULL)
        sentinel = redis.Redis("127.0.0.1", port, protocol=2)

        def knows_the_replica():
            try:
                return [each["flags"] for each in sentinel.sentinel_slaves("jobs")] == ["slave"]
            except redis.ConnectionError:
                return False

        wait_for(knows_the_replica)
        url = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{port}/jobs/0"
        groups = "q: 1\nworkers: {r: {jobs_per_fork: unlimited}}"
        pool = self.run_pool(groups, workers=2, redis=url, http=http)
        self.client = Client(url)
        self.hold(job="HoldThenFail"), self.run_one("warm", "r")
        wait_for(lambda: replica.client.get("resque:stat:processed") == b"1")

        master.kill()
        self.release()
        pool.wait_log("trying again")
        self.assertEqual(self.get(http, "/healthz"), (200, "ok\n"))
        self.redis = replica.client
        self.assertEqual(self.failures(1)[0]["error"], "held")
        self.run_one("a", "q"), self.run_one("b", "r")
        self.assertEqual(self.labels("start"), ["held"])
