"""The Lua scripts, each put together from the files in lua/."""

import os

from resque_pool.store.connection import Script


def _read(*names: str) -> str:
    parts = []
    for name in names:
        with open(os.path.join(os.path.dirname(__file__), "lua", f"{name}.lua")) as file:
            parts.append(file.read())
    return "".join(parts)


def _script(*names: str) -> Script:
    return Script(_START + _read(*names))


_START = _read("keys", "basics")
_DECLARING = ("gate", "declare")
_SETTLING = ("postpone", "status", "settle", "wait_list")

# Lua makes every function anew on each run, so a turn makes the rarer ones only on demand.
_TAKING = f"""{_read("keys", "count")}
local function library()
{_read("basics", *_SETTLING)}
return {{settle = settle, set_status = set_status, claim_interruptions = claim_interruptions,
  join_wait_list = join_wait_list, leave_wait_list = leave_wait_list}}
end
local function open_gate(ids)
{_read("gate", "admit")}
end
{_read("take")}"""
TURN = Script(_TAKING + _read("turn", "wait"))
TURNS = Script(_TAKING + _read("turns", "wait"))
UNREGISTER = _script("count", *_SETTLING, *_DECLARING, "held", "unregister")
READ_HELD = _script("held", "read_held")
BACKUP_RECORD = _script("backup_record")
REGISTER = _script(*_DECLARING, "register")
DECLARE = _script(*_DECLARING, "declare_for_manager")
PAUSE_QUEUE = _script(*_DECLARING, "pause_queue")
LOOK_AT_QUEUES = _script("gate", "look_at_queues")
FENCE = _script("fence")
ADOPT = _script("adopt")
MARK_RUNNING = _script("status", "mark_running")
LATE_STATUS = _script("status", "late_status")
CLAIM_HOOKS = _script("claim_hooks")
ENQUEUE_LATER = _script("postpone", "enqueue_later")
PROMOTE = _script("promote")
TAKE_DELAYED = _script("take_delayed")
SAMPLE = _script("sample")
TICK = _script("tick")
EXPIRE = _script(*_DECLARING, "expire")
READ_PAGE = _script("read_page")
TAKE_FAILED = _script("status", "take_failed")
