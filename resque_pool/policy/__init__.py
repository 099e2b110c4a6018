"""The pool's state, the events that change it, and what to do next. It has no side effects."""
