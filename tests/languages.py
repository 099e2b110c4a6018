"""The test app in each language. A real library stands in for ours if a variable names one."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

TESTS = Path(__file__).resolve().parent
DAEMON = "(until [ -e ../release-daemon ]; do sleep 0.02; done; echo still here) &"


class Language(NamedTuple):
    name: str
    suffix: str  # of an app's file
    error: str  # what the app's failing jobs raise
    syntax_error: str  # words of the interpreter's own message
    abort: str  # code that ends the process with SIGABRT
    hang: str
    as_nobody: str  # code that has each new worker become the user 65534
    hangs_at_exit: str  # code that keeps a job child from exiting
    daemon: str  # for the job "Run": it leaves a process that prints once "daemon" is released
    slow_fork: str = ""  # code that holds the worker up before it forks for the job "b"

    def app(self, name="jobs"):
        """As the `app` setting has it."""
        return name if self.name == "python" else name + self.suffix

    def install(self, directory, name="jobs"):
        shutil.copy(TESTS / "fixtures" / (name + self.suffix), directory)
        if self.name == "php":
            install_php_resque(directory)


def ruby_path():
    """TEST_RUBY_RESQUE has checkouts with colons between them: Resque, and what it needs."""
    checkouts = filter(None, os.environ.get("TEST_RUBY_RESQUE", "").split(":"))
    return ":".join(f"{each}/lib" for each in checkouts) or str(TESTS / "ruby")


def install_php_resque(directory):
    checkout = os.environ.get("TEST_PHP_RESQUE")
    library = Path(checkout, "vendor/autoload.php") if checkout else TESTS / "php/stand_in.php"
    (directory / "vendor").mkdir(exist_ok=True)
    (directory / "vendor/autoload.php").write_text(f"<?php require_once '{library.resolve()}';")


PYTHON = Language(
    "python",
    ".py",
    "ValueError",
    "SyntaxError",
    "import os; os.abort()",
    "import time; time.sleep(600)",
    "import resque_pool, psutil; resque_pool.on_worker_start(lambda: os.setuid(65534))",
    "import resque_pool; resque_pool.on_child_exit(lambda: time.sleep(600))",
    f"os.system('{DAEMON}')",
)
PHP = Language(
    "php",
    ".php",
    "DomainException",
    "ParseError",
    "<?php posix_kill(getmypid(), SIGABRT);",
    "<?php sleep(600);",
    "Resque_Event::listen('beforeFirstFork', fn () => posix_setuid(65534));",
    "register_shutdown_function(function () { getenv('QUEUE') && sleep(600); });",
    f"proc_close(proc_open('{DAEMON}', [], $pipes));",
    """Resque_Event::listen('beforeFork', function ($job) {
        $job->payload['args'][0] === 'b' && hold('fork');
    });""",
)
RUBY = Language(
    "ruby",
    ".rb",
    "ArgumentError",
    "SyntaxError",
    "trap(:ABRT, 'SYSTEM_DEFAULT'); Process.kill(:ABRT, $$)",
    "sleep 600",
    "Resque::Pool.after_prefork { Process::Sys.setuid(65534) }",
    "at_exit { sleep 600 }",
    f"system('{DAEMON}')",
    'Resque.before_fork { |job| hold("fork") if job.args == ["b"] }',
)
LANGUAGES = {each.name: each for each in (PYTHON, PHP, RUBY)}
