"""The Lua scripts, each put together from its file in lua/ and those that it requires."""

import functools
import os
import re

from resque_pool.store.connection import Script

# Redis has no modules, and makes every function anew on each run. So the libraries are branches
# of one function, and each is run only when it is first required.
_LOADER = """
local loaded, require = {{}}, nil
local function load(name)
{branches}
end
require = function(name)
  loaded[name] = loaded[name] or load(name)
  return loaded[name]
end
"""


@functools.cache
def _read(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), "lua", f"{name}.lua")) as file:
        return re.sub(r"(?m)^ *--.*\n", "", file.read())


def _required(source: str) -> set[str]:
    names = set(re.findall(r"require\('(\w+)'\)", source))
    return names.union(*(_required(_read(f"lib/{name}")) for name in names))


def _script(name: str) -> Script:
    libraries = sorted(_required(_read(name)))
    branches = (f"if name == '{each}' then\n{_read(f'lib/{each}')}end" for each in libraries)
    return Script(_read("keys") + _LOADER.format(branches="\n".join(branches)) + _read(name))


ADOPT = _script("adopt")
BACKUP_RECORD = _script("backup_record")
CLAIM_HOOKS = _script("claim_hooks")
DECLARE = _script("declare_for_manager")
ENQUEUE_LATER = _script("enqueue_later")
EXPIRE = _script("expire")
LATE_STATUS = _script("late_status")
LOOK_AT_QUEUES = _script("look_at_queues")
PAUSE_QUEUE = _script("pause_queue")
PROMOTE = _script("promote")
READ_HELD = _script("read_held")
READ_PAGE = _script("read_page")
REGISTER = _script("register")
RESTORE = _script("restore")
SAMPLE = _script("sample")
TAKE_DELAYED = _script("take_delayed")
TAKE_FAILED = _script("take_failed")
TICK = _script("tick")
TURN = _script("turn")
UNREGISTER = _script("unregister")
