"""In a child that many slots share, the job after a failure gets clean connections."""

from tests.postgres import Postgres, need_module
from tests.support import slow, wait_for
from tests.test_job_children import AppCase

APP = """
from asgiref.sync import sync_to_async
from django.db import connection, transaction

def sql(query, *values):
    connection.cursor().execute(query, values)

def spoil(code):
    exec(code)
    raise KeyError

def write(label):
    sql("insert into rows values (%s)", label)
    jobs.just_note.enqueue(label)  # which an open transaction would hold back

for work in (spoil, write):
    job(name=f"plain {work.__name__}")(work)

    @job(name=f"async {work.__name__}")
    async def on_its_own_thread(text, work=work):
        await sync_to_async(work)(text)

    @job(name=f"executor {work.__name__}")
    async def on_any_thread(text, work=work):
        await asyncio.to_thread(work, text)

job(name="succeed")(lambda code: exec(code))
"""
LEFT_OPEN = "transaction.atomic().__enter__(); sql('insert into rows values (%s)', 'half done')"
FAULTS = [
    LEFT_OPEN,
    "transaction.atomic().__enter__(); sql('select 1 / 0')",
    "transaction.atomic().__enter__(); sql('select 1'); connection.close()",
    "transaction.set_autocommit(False); sql('lock table rows')",
    "sql('begin'); sql('lock table rows')",
    "sql('begin'); sql('select 1 / 0')",
    "sql('set default_transaction_read_only = on')",
    "sql('select pg_terminate_backend(pg_backend_pid())')",
]


class DjangoTests(AppCase):
    database = {"CONN_MAX_AGE": None}

    def setUp(self):
        super().setUp()
        self.postgres = Postgres(self)
        self.postgres.ask("create table rows (label text)")
        databases = {"default": self.postgres.django_settings(**self.database)}
        self.write("site_settings.py", f"DATABASES = {databases}")
        environment = {"DJANGO_SETTINGS_MODULE": "site_settings"}
        self.run_app(f"import jobs\n{APP}", concurrency=2, env=environment)

    def run_job(self, name, text, count=1):
        before = self.counter()
        self.client.enqueue("q", name, text)
        wait_for(lambda: self.counter() >= before + count or self.written_badly())

    def written_badly(self):
        return [e["error"] for e in self.failures() if "write" in e["payload"]["class"]]

    def assertWrites(self, kind, label):
        self.run_job(f"{kind} write", label, 2)
        self.assertEqual(self.written_badly(), [], label)
        self.assertEqual(self.postgres.ask("delete from rows returning label"), [label])

    def test_the_job_after_a_failure(self):
        for kind in ("plain", "async", "executor"):
            for fault in FAULTS:
                self.run_job(f"{kind} spoil", fault)
                self.assertWrites(kind, f"{kind} after {fault}")
        self.run_job("succeed", LEFT_OPEN)
        self.assertWrites("plain", "after a success")
        self.assertEqual(len({event["pid"] for event in self.events()}), 1)


@slow
class ShortLivedTests(DjangoTests):
    database = {"CONN_MAX_AGE": 0}


@slow
class PooledTests(DjangoTests):
    database = {"OPTIONS": {"pool": {"min_size": 1, "max_size": 1}}}


@slow
class AlchemyTests(AppCase):
    def test_a_threads_session_ends_with_a_failure(self):
        need_module("sqlalchemy")
        postgres = Postgres(self)
        postgres.ask("create table rows (n int)")
        self.run_app(
            f"""
            from sqlalchemy import create_engine, orm, text
            engine = create_engine("{postgres.url.replace(":", "+psycopg:", 1)}")
            session = orm.scoped_session(orm.sessionmaker(engine))

            @job
            def divide(n):
                session.execute(text(f"insert into rows values (6 / {{n}})"))
                session.commit()
            """,
            concurrency=2,
        )
        for count, number in enumerate([1, 0, 2], 1):
            self.client.enqueue("q", "divide", number)
            wait_for(lambda count=count: self.counter() == count)
        self.assertEqual((postgres.ask("select n from rows"), len(self.failures())), ([6, 3], 1))


class CacheTests(AppCase):
    def test_each_thread_keeps_a_client_of_its_own(self):
        self.write("site_settings.py", "CACHES = {'default': {'BACKEND': 'shop.Client'}}")
        self.run_app(
            """
            import threading
            from django.core.cache import cache
            from django.core.cache.backends.dummy import DummyCache

            class Client(DummyCache):
                def get(self, label, *_):
                    self.name = getattr(self, "name", os.urandom(8).hex())
                    note("done", label, client=self.name, thread=threading.get_native_id())
                    if label != "import":
                        both.wait(20)

            both = threading.Barrier(2)
            cache.get("import")
            job(name="plain")(lambda _: cache.get("plain"))

            @job
            async def awaited(_):
                await cache.aget("awaited")
            """,
            concurrency=2,
            env={"DJANGO_SETTINGS_MODULE": "site_settings"},
        )
        self.run_jobs("plain", 6)
        self.client.enqueue_many("q", "awaited", [[1], [2]])
        wait_for(lambda: self.counter() == 8)
        uses = {(event["label"], event["client"], event["thread"]) for event in self.events()}
        self.assertEqual([label for label, *_ in uses].count("plain"), 2)
        self.assertEqual((len(uses), len({client for _, client, _ in uses})), (5, 5))
