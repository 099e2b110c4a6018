"""An interrupted job's statement ends with it, and no other job's does."""

import json
import os
import signal
import subprocess

from tests.postgres import Postgres, need_module
from tests.support import PoolCase, free_port, need, slow, wait_for
from tests.test_job_children import AppCase

# It runs until the test lets go of a lock, and then commits.
STATEMENT = "insert into rows select '{}' from pg_advisory_xact_lock_shared(1)"
APP = """
from asgiref.sync import sync_to_async
from resque_pool.api.jobs import REGISTRY

def in_psycopg(query):
    import psycopg
    with psycopg.connect(URL, autocommit=True) as connection:
        connection.execute(query)

def in_psycopg2(query):
    import psycopg2
    (connection := psycopg2.connect(URL)).autocommit = True
    connection.cursor().execute(query)

def in_django(query):
    from django.db import connection
    connection.cursor().execute(query)

def in_alchemy(query, driver="psycopg"):
    import sqlalchemy
    url = URL.replace(":", f"+{driver}:", 1)
    with sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT").connect() as connection:
        connection.exec_driver_sql(query)

def in_alchemy2(query):
    in_alchemy(query, "psycopg2")

async def async_psycopg(query):
    import psycopg
    async with await psycopg.AsyncConnection.connect(URL, autocommit=True) as connection:
        await connection.execute(query)

async def async_alchemy(query):
    from sqlalchemy.ext.asyncio import create_async_engine
    engine = create_async_engine(URL.replace(":", "+psycopg:", 1), isolation_level="AUTOCOMMIT")
    async with engine.connect() as connection:
        await connection.exec_driver_sql(query)

async def async_django(query):
    await sync_to_async(in_django)(query)

async def async_thread(query):
    await asyncio.to_thread(in_psycopg2, query)

@job(timeout=4)
async def later():
    await asyncio.Event().wait()

for name, function in list(globals().items()):
    if name.startswith(("in_", "async_")):
        job(name=name, timeout=3)(function)
        job(name=f"patient {name}", queue="q", track=True)(function)
"""
PLAIN = ["in_psycopg", "in_psycopg2", "in_alchemy", "in_alchemy2"]
AWAITED = ["async_psycopg", "async_alchemy", "async_thread"]
DJANGO = ["in_django", "async_django"]


class StatementCase(PoolCase):
    def setUp(self):
        super().setUp()
        need_module("psycopg2")
        self.postgres = Postgres(self)
        self.port = self.postgres.port
        self.postgres.ask("create table rows (label text)")
        self.lock = self.postgres.connect()
        self.addCleanup(self.lock.close)
        self.lock.execute("select pg_advisory_lock(1)")

    @property
    def url(self):
        return f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def waiting(self):
        query = "select query from pg_stat_activity where wait_event = 'advisory'"
        # PostgreSQL reads the two columns at different times, so a query may be an earlier one.
        return sorted(each.split("'")[1] for each in self.postgres.ask(query) if "'" in each)

    def use_pgbouncer(self):
        need("pgbouncer")
        self.port = free_port()
        self.write("users", '"postgres" ""')
        self.write(
            "pgbouncer.ini",
            f"""
            [databases]
            postgres = host=127.0.0.1 port={self.postgres.port}
            [pgbouncer]
            listen_addr = 127.0.0.1
            listen_port = {self.port}
            unix_socket_dir =
            auth_type = trust
            auth_file = users
            pool_mode = transaction
            """,
        )
        user = None if os.getuid() else "nobody"
        self.top.chmod(0o755)
        with open(log := self.top / "pgbouncer.log", "w") as output:
            argv = ["pgbouncer", "pgbouncer.ini"]
            server = subprocess.Popen(argv, cwd=self.dir, user=user, stderr=output)
        self.addCleanup(server.wait)
        self.addCleanup(server.kill)
        wait_for(lambda: "process up" in log.read_text())


class TimeoutTests(StatementCase, AppCase):
    def start_app(self, before="", env=None, **settings):
        databases = {"default": self.postgres.django_settings(PORT=self.port)}
        self.write("site_settings.py", f"{before}\nDATABASES = {databases}")
        self.run_app(f"URL = {self.url!r}\n{APP}", env=env, **settings)

    def start_django(self, before="", **settings):
        self.start_app(before, {"DJANGO_SETTINGS_MODULE": "site_settings"}, **settings)

    def assertCancelled(self, names):
        """One at a time."""
        for count, name in enumerate(names, 1):
            self.client.enqueue("q", name, STATEMENT.format(name))
            wait_for(lambda name=name: self.waiting() == [name])
            failure = self.failures(count)[-1]
            self.assertEqual(failure["exception"], "JobTimeout", name)
            self.assertIn("shop.py", str(failure["backtrace"]), name)
            wait_for(lambda: not self.waiting())

    def assertNeighboursCommit(self, names):
        for name in names:
            self.client.enqueue("q", f"patient {name}", STATEMENT.format(f"patient {name}"))
        patient = sorted(f"patient {name}" for name in names)
        wait_for(lambda: self.waiting() == patient)
        with self.redis.pipeline() as together:
            for name in names:
                raw = json.dumps({"class": name, "args": [STATEMENT.format(name)]})
                together.rpush("resque:queue:q", raw)
            together.execute()
        wait_for(lambda: len(self.waiting()) == 2 * len(names))
        wait_for(lambda: self.waiting() == patient)
        self.lock.close()
        wait_for(lambda: sorted(self.postgres.ask("select label from rows")) == patient)
        failures = [(e["payload"]["class"], e["exception"]) for e in self.failures(len(names))]
        self.assertEqual(sorted(failures), sorted((name, "JobTimeout") for name in names))

    def test_among_neighbours(self):
        self.start_django(concurrency=20)
        self.assertNeighboursCommit(PLAIN + AWAITED + DJANGO)

    @slow
    def test_jobs_whose_threads_are_being_woken_by_signals(self):
        waking = """if True:
            import os, signal, threading, time
            import resque_pool
            signal.signal(signal.SIGWINCH, lambda *_: None)

            def wake():
                while True:
                    time.sleep(0.002)
                    for thread in threading.enumerate():
                        if "_serve" in thread.name and thread.ident:
                            signal.pthread_kill(thread.ident, signal.SIGWINCH)

            resque_pool.after_fork(lambda: threading.Thread(target=wake, daemon=True).start())
        """
        self.start_django(waking, concurrency=40)
        self.client.enqueue_many("q", "in_psycopg2", [[STATEMENT.format(n)] for n in range(30)])
        wait_for(self.waiting)
        self.failures(30)
        wait_for(lambda: not self.waiting())

    @slow
    def test_a_cancelled_job(self):
        for concurrency in (1, 2):
            self.start_app(concurrency=concurrency)
            for name in ("in_psycopg", "in_psycopg2", "async_psycopg"):
                code = f"shop.REGISTRY['patient {name}'].enqueue({STATEMENT.format(name)!r}).id"
                said = self.cli("-c", f"import shop; print({code})", program="python")
                wait_for(self.waiting)
                self.assertSucceeded(self.cli("cancel", said.stdout.strip()))
                wait_for(lambda: not self.waiting())
            self.assertSucceeded(self.cli("stop"))
        self.assertEqual(self.failures(), [])

    @slow
    def test_alone(self):
        self.start_app()
        self.assertCancelled(PLAIN + AWAITED)

    @slow
    def test_django_alone(self):
        self.start_django()
        self.assertCancelled(DJANGO)

    @slow
    def test_django_on_psycopg2(self):
        self.start_django("import sys; sys.modules['psycopg'] = None", jobs_per_fork="unlimited")
        self.assertCancelled(DJANGO)

    @slow
    def test_through_pgbouncer_and_without_psycopgs_c_module(self):
        self.use_pgbouncer()
        self.start_django("import os; os.environ['PSYCOPG_IMPL'] = 'python'", concurrency=20)
        self.assertNeighboursCommit(PLAIN + AWAITED + DJANGO)

    @slow
    def test_a_job_that_waits_for_a_shared_connection_cancels_nothing(self):
        self.run_app(
            f"""
            import psycopg, psycopg2
            shared = []
            after_fork(lambda: shared.extend(m.connect({self.url!r}) for m in (psycopg, psycopg2)))

            def run(which, query):
                (connection := shared[which]).cursor().execute(query)
                connection.commit()

            job(name="patient")(run), job(name="hasty", timeout=0.5)(run)

            @job(timeout=1.5)
            async def later():
                await asyncio.Event().wait()
            """,
            concurrency=5,
        )
        self.client.enqueue_many("q", "patient", [[n, STATEMENT.format(n)] for n in (0, 1)])
        wait_for(lambda: self.waiting() == ["0", "1"])
        self.client.enqueue_many("q", "hasty", [[n, "select 1"] for n in (0, 1)])
        self.client.enqueue("q", "later")
        self.failures(1)
        self.assertEqual(self.waiting(), ["0", "1"])

    @slow
    def test_a_server_that_does_not_answer_holds_up_no_other_job(self):
        self.start_app(concurrency=4)
        self.hold()
        for name in PLAIN[:2]:
            self.client.enqueue("q", name, STATEMENT.format(name))
        self.client.enqueue("q", "later")
        wait_for(lambda: len(self.waiting()) == 2)
        os.kill(self.postgres.pid, signal.SIGSTOP)
        self.addCleanup(os.kill, self.postgres.pid, signal.SIGCONT)
        self.assertEqual(self.failures(1)[0]["payload"]["class"], "later")
        self.release()
        wait_for(lambda: self.labels() == ["held"])


@slow
class KillTests(StatementCase):
    """Only the server can end the statement of a process that is killed. The docs say how."""

    def test_the_server_notices_even_through_pgbouncer(self):
        self.postgres.ask("alter role postgres set client_connection_check_interval = '1s'")
        self.use_pgbouncer()
        self.run_pool()
        connect = f"__import__('psycopg').connect({self.url!r}, autocommit=True)"
        self.client.enqueue("q", "Run", f"{connect}.execute({STATEMENT.format('killed')!r})")
        wait_for(self.waiting)
        self.pools[0].signal("TERM")
        self.assertEqual(self.failures(1)[0]["exception"], "Resque::DirtyExit")
        wait_for(lambda: not self.waiting())
