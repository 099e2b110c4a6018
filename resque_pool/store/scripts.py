"""The Lua scripts, each put together from the files in lua/."""

from resque_pool.store.connection import Script

_SETTLING = ("keys", "postpone", "status", "settle", "line")

TURN = Script(*_SETTLING, "turn")
DISMISS = Script(*_SETTLING, "held", "dismiss")
READ_HELD = Script("keys", "held", "read_held")
SHELTER = Script("keys", "shelter")
REGISTER = Script("keys", "register")
ADOPT = Script("keys", "adopt")
SET_STATUS = Script("keys", "status", "set_status")
ENQUEUE_LATER = Script("keys", "postpone", "enqueue_later")
PROMOTE = Script("keys", "promote")
TICK = Script("keys", "tick")
TAKE_FAILED = Script("keys", "take_failed")
