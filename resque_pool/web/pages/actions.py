"""Confirming a change, carrying it out, and showing how far it has got."""

from __future__ import annotations

from resque_pool.web.actions import Action
from resque_pool.web.visit import NotFound, Page, Redirect, Visit, link

_QUICK = 0.12  # seconds within which it needs no page of its own


def confirm(visit: Visit, action: Action, **about: object) -> Page:
    return Page("confirm", action=visit.dashboard.actions.add(action), **about)


def start(visit: Visit) -> Redirect:
    return carry_out(visit, _named(visit))


def carry_out(visit: Visit, action: Action) -> Redirect:
    action.start(visit.store)
    if not action.finished.wait(_QUICK):
        return Redirect(link("action", id=action.id))
    return Redirect(f"{action.back}{'&' if '?' in action.back else '?'}done={action.id}")


def progress(visit: Visit) -> Page:
    action = _named(visit)
    return Page("progress" if action.started else "confirm", action=action)


def _named(visit: Visit) -> Action:
    if not (action := visit.dashboard.actions.get(visit.text("id"))):
        raise NotFound(
            "That confirmation has expired", "Nothing was changed. Go back and try again."
        )
    return action
