"""The pool file, its settings, and what is refused."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from signal import SIGTERM

from twisted.trial.unittest import SkipTest, SynchronousTestCase

from resque_pool import ConfigError
from resque_pool.config import endpoint, poolfile, render, values
from resque_pool.config.endpoint import Endpoint
from resque_pool.config.settings import SETTINGS
from resque_pool.config.source import Source
from resque_pool.launch.environment import worker_environ
from tests.support import CLASSIC, ROOT, SHARED, need, slow


class ConfigCase(SynchronousTestCase):
    def setUp(self):
        self.dir = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.dir)

    def load(self, text, environment=None, *, env=None, name="resque-pool.yml", **more):
        (self.dir / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        inherited = {"PATH": os.environ["PATH"], **(env or {})}
        return poolfile.load(Source(str(self.dir), name, environment, inherited=inherited, **more))

    def counts(self, *args, **kwargs):
        return {group.name: group.count.low for group in self.load(*args, **kwargs).groups}

    def refusal(self, *args, **kwargs):
        return str(self.assertRaises(ConfigError, self.load, *args, **kwargs))


class GroupTests(ConfigCase):
    def test_an_environment_overrides_the_root(self):
        self.assertEqual(sum(self.counts(CLASSIC, "production").values()), 7)
        self.assertEqual(sum(self.counts(CLASSIC, "staging").values()), 4)
        self.assertEqual(sum(self.counts(CLASSIC).values()), 4)

    def test_where_the_environment_comes_from(self):
        env = {"RESQUE_ENV": "c"}
        for more, chosen in [({}, "c"), ({"RAILS_ENV": "b"}, "b"), ({"RACK_ENV": "a"}, "a")]:
            env.update(more)
            self.assertEqual(self.load(CLASSIC, env=env).environment, chosen)
        self.assertEqual(self.load(CLASSIC, "flag", env=env).environment, "flag")

    def test_search_order(self):
        (self.dir / "config").mkdir()
        for name in ("config/resque-pool.yml", "resque-pool.yml"):
            (self.dir / name).touch()
            self.assertEqual(Source(str(self.dir), inherited={}).find(), str(self.dir / name))
        env = {"RESQUE_POOL_CONFIG": "/a.yml"}
        self.assertEqual(Source("/", inherited=env).find(), "/a.yml")
        self.assertEqual(Source("/", "b.yml", inherited=env).find(), "/b.yml")

    def test_any_name_is_a_queue(self):
        names = ["no", "on", "2024", "1.50", "null", "default", "workers", "settings", "a:b", "é"]
        self.assertEqual(list(self.counts("".join(f"{n}: 1\n" for n in names))), names)

    def test_groups_with_settings(self):
        text = """
            mail: 1..8
            reports: 5
            settings: {app: shop, job_timeout: 10m, env: {A: 1, B: 2}}
            workers:
              reports: {max_memory: 1GB, job_timeout: none, env: {B: 3}}
              legacy: {queues: "a, b", count: 3, command: "sh -c 'x y'", graceful_signal: TERM}
              clock: {queues: [], command: [sleep, 9]}
            production:
              legacy: 4
              workers: {clock: {count: 0}}
              settings: {jobs_per_fork: unlimited}
        """
        mail, reports, legacy, clock = self.load(text, "production").groups
        self.assertEqual((mail.count, mail.settings.job_timeout), ((1, 8), 600))
        self.assertEqual((mail.settings.app, mail.settings.jobs_per_fork), (("shop",), None))
        self.assertEqual((reports.count, reports.settings.max_memory), ((5, 5), 2**30))
        self.assertEqual(reports.settings.env, {"A": "1", "B": "3"})
        self.assertIsNone(reports.settings.job_timeout)
        self.assertEqual((legacy.queues, legacy.count), (("a", "b"), (4, 4)))
        self.assertEqual(legacy.settings.command, ("sh", "-c", "x y"))
        self.assertEqual(legacy.settings.graceful_signal, SIGTERM)
        self.assertEqual((clock.queues, clock.count), ((), (0, 0)))

    def test_precedence(self):
        text = "a: 1\nworkers: {b: {namespace: own}}\nsettings: {namespace: root}\n"
        text += "x: {settings: {namespace: section}}"
        variable = {"PREFIX": "php:", "RESQUE_POOL_NAMESPACE": "variable"}
        for expected, origin, config in [
            ("php", "PREFIX", self.load("a: 1", env={"PREFIX": "php:"})),
            ("root", "line 3", self.load(text, env={"PREFIX": "php"})),
            ("section", "line 4", self.load(text, "x")),
            ("variable", "RESQUE_POOL_NAMESPACE", self.load(text, "x", env=variable)),
            ("flag", "--namespace", self.load(text, env=variable, flags={"namespace": "flag"})),
        ]:
            first, *rest = config.groups
            self.assertEqual(
                (first.settings.namespace, first.origins["namespace"]), (expected, origin)
            )
            self.assertEqual([group.settings.namespace for group in rest], ["own"] * len(rest))

    def test_a_groups_own_app_beats_the_pools_command(self):
        config = self.load("a: 1\nworkers: {b: {app: shop}}", flags={"command": "sh"})
        self.assertEqual([group.language for group in config.groups], [None, "python"])

    def test_every_app_is_told_whether_to_warm_up(self):
        warm, cold = self.load("a: 1\nworkers: {b: {warm_up: false}}").groups
        told = [worker_environ(group, {})["RESQUE_POOL_WARM_UP"] for group in (warm, cold)]
        self.assertEqual(told, ["true", "false"])
        self.assertNotEqual(warm.app_key, cold.app_key)

    def test_the_other_pools_variables(self):
        env = {"REDIS_URL": "redis://cache", "FORK_PER_JOB": "false"}
        settings = self.load("a: 1", env=env).settings
        self.assertEqual(
            (settings.redis.hosts, settings.jobs_per_fork), ((("cache", 6379),), None)
        )
        env.update(REDIS_BACKEND="redis://u:50%25@jobs", REDIS_BACKEND_DB="2")
        redis = self.load("a: 1", env=env).settings.redis
        self.assertEqual((redis.hosts[0][0], redis.db, redis.password), ("jobs", 2, "50%25"))

    def test_paths_in_a_url_start_from_the_pools_directory(self):
        redis = self.load("a: 1", flags={"redis": "unix://r.sock?ssl_ca_certs=ca"}).settings.redis
        self.assertEqual(redis.path, f"{self.dir}/r.sock")
        self.assertEqual(redis.options, (("ssl_ca_certs", f"{self.dir}/ca"),))

    def test_a_variable_matters_only_if_it_is_used(self):
        env = {"REDIS_URL": "memcached://x"}
        self.assertIn("REDIS_URL: expected redis://", self.refusal("a: 1", env=env))
        self.assertEqual(self.counts("a: 1\nsettings: {redis: h}", env=env), {"a": 1})

    def test_variables_in_values(self):
        text = "a: ${N}\nb: ${M:-2}..${N}\nx: {c: '${UNSET}'}\nsettings:\n  command: sh $${N} $N"
        config = self.load(text, env={"N": "3", "M": ""})
        self.assertEqual([group.count for group in config.groups], [(3, 3), (2, 3)])
        self.assertEqual(config.settings.command, ("sh", "${N}", "$N"))

    def test_anchors(self):
        text = "base: &base {a: 1, b: 1}\nmore: &more {a: 5}\nx:\n  <<: [*more, *base]\n  b: 2"
        self.assertEqual(self.counts(text, "x"), {"a": 5, "b": 2})

    def test_empty_sections(self):
        text = "a: 1\nsettings:\nworkers:\nstaging:\nmine:\nother:\n  b:\n"
        self.assertEqual(self.counts(text, "mine"), {"a": 1})

    def test_files_as_people_save_them(self):
        commented = f"# caf\xe9\n{CLASSIC}"
        for data in [
            *(commented.encode(each) for each in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
            CLASSIC.replace("\n", "\r\n"),
            CLASSIC.replace("\n", "\r"),
            CLASSIC.replace("foo,bar,baz", "foo, bar ,baz", 1),
            re.sub(r"(\d)", r'"\1" ', CLASSIC),
            f"---\n{CLASSIC}---\n",
        ]:
            self.assertEqual(
                self.counts(data, "production"), {"foo": 1, "bar": 2, "foo,bar,baz": 4}
            )


class RefusalTests(ConfigCase):
    def test_mistakes_name_their_line_and_cause(self):
        bomb = "a: &a0 [x, x, x, x]\n" + "".join(
            f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
        )
        deep = "a: &a " + "[" * 15 + "]" * 15 + "\nb: " + "[" * 10 + "*a" + "]" * 10
        for text, line, words in [
            ("a: 1\nb: -1", 2, "whole number"),
            ("a: 1.5", 1, "whole number"),
            ("a: 010", 1, "octal"),
            ("a: 8..1", 1, "backwards"),
            ("a: [1]", 1, "one value"),
            ("a: 1\nmail:", 2, "count is empty"),
            ("x:\n  a:", 2, "count is empty"),
            ("a: 1\nb: 1\na: 2", 3, "repeated from line 1"),
            ('"a,b": 1\n"a, b": 2', 2, "repeated from line 1"),
            ("a: 1\nsettings:\n  jobs_per_frok: 2", 3, "did you mean 'jobs_per_fork'"),
            ("a: 1\nsetting:\n  app: x", 2, "did you mean 'settings'"),
            ("a: 1\napp: shop", 2, "under `settings:`"),
            ("x:\n  a: {count: 2}", 2, "under `workers:`"),
            ("workers:\n  a: {http: 80}", 2, "whole pool"),
            ("a: 1\nsettings:\n  command: no-such-thing", 3, "does not exist"),
            ("a: 1\nsettings:\n  command: sh '", 3, "quotation"),
            ("a: 1\nsettings:\n  directory: nowhere", 3, "does not exist"),
            ("a: 1\nsettings:\n  max_memory: 512", 3, "unit"),
            ("a: 1\nsettings:\n  job_timeout: soon", 3, "such as 30s"),
            ("a: 1\nsettings:\n  app: jobs.py", 3, "module's name"),
            ("workers:\n  a: {queues: []}", 2, "needs a `command`"),
            ('"!a": 1', 1, "names no queue"),
            ("a: ${UNSET}", 1, "UNSET is not set"),
            ("x:\n\ta: 1", 2, "tab"),
            ("a: 1\n*: 1", 2, "in quotes"),
            ("a: 1\n*,a: 1", 2, "in quotes"),
            ("a:1", 1, "space after"),
            ("a: 1\nb:2\nc: 3", 2, "space after"),
            ("\u201ca,b\u201d: 1", 1, "plain quotes"),
            ("x:\n\xa0\xa0a: 1", 2, "non-breaking"),
            ("a\u200b: 1", 1, "invisible"),
            (b"caf\xe9: 1", 1, "UTF-8"),
            ("a: 1\nb: \x01", 2, "control character"),
            ("a: 1\n---\nb: 1", 3, "second document"),
            (" a: 1\nb: 1", 2, "not valid YAML"),
            ("- a", 1, "mapping"),
            ("a: 10001", 1, "10,000 workers"),
            ("a: 6000\nb: 1..6000", 2, "10,000 workers"),
            ("a: " + "[" * 100_000, 1, "20 levels"),
            (deep, 2, "20 levels"),
            (bomb, 7, "aliases expanded"),
            ("a: &a [*a]", 1, "no &a"),
        ]:
            message = self.refusal(text, "x")
            self.assertIn(f"resque-pool.yml, line {line}: ", message)
            self.assertIn(words, message)

    def test_size(self):
        self.assertIn("1 MB", self.refusal("a: 1\n" + "#" * 2**20))

    def test_no_group(self):
        self.assertIn("the file has: a, b", self.refusal("a: {q: 1}\nb: {q: 1}", "c"))
        self.assertIn("names no queue", self.refusal("# nothing"))

    def test_no_error_repeats_a_password(self):
        for url in ("http://:hunter2@h", "redis://:hunter2@h:x", "redis://h?pasword=hunter2"):
            self.assertNotIn("hunter2", self.refusal(f"a: 1\nsettings:\n  redis: {url}"))

    def test_php_has_no_globs(self):
        need("php")
        self.assertIn("php-resque", self.refusal("mail_*: 1", flags={"command": "php x"}))
        self.assertEqual(self.counts('"a,*": 1', flags={"command": "php x"}), {"a,*": 1})


class TemplateTests(ConfigCase):
    def test_erb(self):
        need("ruby")
        text = "\ufeff<%= ENV['RAILS_ENV'] %>_\xe9: <%= JSON.parse('[3]')[0] %>\r\n"
        self.assertEqual(self.counts(text, "x"), {"x_\xe9": 3})
        message = self.refusal("a: <%= Settings.count %>")
        self.assertIn("uninitialized constant", message)
        self.assertIn("--render", message)

    def test_php(self):
        need("php")
        self.assertEqual(self.counts("a: <?php echo 1 + 1; ?>\n", name="p.yml.php"), {"a": 2})
        self.assertIn("nope()", self.refusal("a: <?php nope();", name="p.yml.php"))

    def test_another_renderer(self):
        self.assertEqual(self.counts("a: <%N%>", renderer=("sed", "s/<%N%>/4/")), {"a": 4})
        self.assertIn("--render", self.refusal("", renderer=("no-such-thing",)))
        self.assertIn("1 MB", self.refusal("", renderer=("yes",)))
        self.patch(render, "TIME_LIMIT", 0.1)
        self.assertIn("more than 0.1 s", self.refusal("", renderer=("sh", "-c", "sleep 600; :")))

    @slow
    def test_real_files_give_rubys_answers(self):
        if not (SHARED / "configs").exists():
            raise SkipTest("needs the public pool files")
        need("ruby")
        # The answers were computed with 11 processors.
        (self.dir / "concurrent.rb").write_text(
            "module Concurrent; def self.processor_count = 11; "
            "def self.available_processor_count = 11; end"
        )
        for case in json.loads((SHARED / "configs/expected.json").read_text()):
            note, expected = case.get("note", ""), case.get("workers")
            if note.startswith("aliases"):
                expected = json.loads(note.partition("workers=")[2])
            text = (SHARED / "configs" / case["file"]).read_bytes()
            env = {**case["env"], "RUBYLIB": str(self.dir)}
            if not expected or sum(expected.values()) > values.MAX_WORKERS:
                self.assertIn("resque-pool.yml", self.refusal(text, case["environment"], env=env))
                continue
            counts = self.counts(text, case["environment"], env=env)
            self.assertEqual(
                {name: count for name, count in counts.items() if count},
                {name.replace(" ", ""): count for name, count in expected.items()},
            )


class ValueTests(SynchronousTestCase):
    def test_seconds(self):
        for raw, expected in [("90", 90), ("1.5s", 1.5), ("1h 30m", 5400), ("5 minutes", 300)]:
            self.assertEqual(values.seconds(raw), expected)
        for raw in ("", "-1", "1h30", "1x", "1,5s", "s", float("nan"), -1, "9" * 400):
            self.assertRaises(ValueError, values.seconds, raw)

    def test_endpoints(self):
        host = (("h", 6379),)
        for url, expected in {
            "h": Endpoint(host),
            "h:7/2": Endpoint((("h", 7),), db=2),
            "h:7:2": Endpoint((("h", 7),), db=2),
            "tcp://u:p%40@h/": Endpoint(host, username="u", password="p@"),
            "redis://:a/b@c#d@h": Endpoint(host, password="a/b@c#d"),
            "redis://:cA==@h?password-encoding=b": Endpoint(host, password="p"),
            "rediss://[::1]:7?db=1": Endpoint((("::1", 7),), db=1, tls=True),
            "unix://:p@/a/b?db=4": Endpoint(path="/a/b", db=4, password="p"),
            "redis+sentinel://a,b:1/main/2": Endpoint((("a", 26379), ("b", 1)), "", "main", 2),
        }.items():
            self.assertEqual(endpoint.parse(url), expected)
            self.assertEqual(endpoint.parse(expected.url()), expected)
            target = endpoint.RedisTarget(expected, "resque")
            self.assertEqual(target.from_json(json.loads(json.dumps(target))), target)
            if not expected.path:
                self.assertEqual(endpoint.parse_php(expected.php_variables()), expected)

    def test_the_docs_have_every_setting(self):
        page = (ROOT / "docs/configuration.md").read_text()
        for setting in SETTINGS.values():
            self.assertIn(setting.doc_row(), page)
