"""Warming a PHP app: what it spares a job, and what it may never change."""

import os
import subprocess

from twisted.trial.unittest import SkipTest

from tests.support import slow, wait_for
from tests.test_php import PhpCase


class WarmCase(PhpCase):
    def write_old(self, name, code, age=1000):
        """A file that is newer than the pool's start is never warmed."""
        path = self.write(name, f"<?php {code}")
        os.utime(path, (path.stat().st_mtime - age,) * 2)
        return path

    def ask(self, expression, queue="q"):
        """What it gives in a job."""
        done = self.counter()
        self.client.enqueue(queue, "Run", f"note('done', {expression});")
        wait_for(lambda: self.counter() > done)
        self.assertEqual(self.failures(), [])
        return self.labels()[-1]


class OpcacheTests(WarmCase):
    CACHED = "opcache_is_script_cached(realpath('value.php'))"

    def setUp(self):
        super().setUp()
        probe = "echo ini_get('opcache.enable') && false === get_cfg_var('opcache.enable_cli');"
        if subprocess.run(["php", "-r", probe], capture_output=True).stdout != b"1":
            raise SkipTest("needs opcache, with no setting for the command line")
        self.write_old("value.php", "return 1;")

    def with_ini(self, text):
        self.write("ini/app.ini", text)
        return {"PHP_INI_SCAN_DIR": f"{os.environ.get('PHP_INI_SCAN_DIR', '')}:{self.dir}/ini"}

    def test_a_file_is_compiled_once_and_again_when_it_changes(self):
        self.write("preload.php", "<?php touch(__DIR__ . '/preloaded');")
        for_the_web = f"opcache.validate_timestamps=0\nopcache.preload={self.dir}/preload.php"
        self.run_pool(env=self.with_ini(for_the_web), interpreter="php -d memory_limit=77M")
        self.assertEqual(self.ask("[require 'value.php', ini_get('memory_limit')]"), [1, "77M"])
        self.assertTrue(self.ask(self.CACHED))
        self.write_old("value.php", "return 2;", age=2000)
        self.assertEqual(self.ask("require 'value.php'"), 2)
        for value in (3, 4):  # within one second
            self.write("value.php", f"<?php return {value};")
            self.assertEqual(self.ask("require 'value.php'"), value)
        self.assertFalse((self.dir / "preloaded").exists())

    def test_a_link_that_moves(self):
        self.run_pool()
        for release in "ab":
            self.write_old(f"{release}/value.php", f"return '{release}';")
            (self.dir / "next").symlink_to(release)
            (self.dir / "next").replace(self.dir / "link")
            self.assertEqual(self.ask(f"require '{self.dir}/link/value.php'"), release)

    @slow
    def test_it_stays_off(self):
        groups = {
            "setting": {"warm_up": False},
            "flag": {"interpreter": "php -d opcache.enable_cli=0"},
            "ini": {"env": self.with_ini("opcache.enable_cli=Off")},
            "no_lock": {"interpreter": "php -d opcache.lockfile_path=/nowhere"},
            "no_exec": {"interpreter": "php -d disable_functions=pcntl_exec"},
            "no_room": {"interpreter": "prlimit --as=200000000 php"},
        }
        groups = {name: {"count": 1, **settings} for name, settings in groups.items()}
        self.run_pool(f"workers: {groups}", workers=len(groups))
        for name in groups:
            self.assertEqual(self.ask(f"[require 'value.php', {self.CACHED}]", name), [1, False])
