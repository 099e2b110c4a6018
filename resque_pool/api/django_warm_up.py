"""What Django sets up when it is first used. None of it reads the database."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.db import connections, models
from django.template import Template, engines
from django.template.loaders import base
from django.urls import get_resolver
from django.utils import formats, timezone, translation
from django.utils.module_loading import import_string

_TEMPLATES = 50  # of the project's own: those for mail, and then the smallest

_compiled: dict[tuple[object, ...], Any] = {}


def steps() -> dict[str, Callable[[], object]]:
    found = {"models": _models, "mail": _mail, "template engines": engines.all}
    listed = settings.LANGUAGES if settings.is_overridden("LANGUAGES") else ()
    languages = dict.fromkeys([settings.LANGUAGE_CODE, *dict(listed)])
    found["translations"] = functools.partial(_in_each, languages, _formats)
    if getattr(settings, "ROOT_URLCONF", None):
        found["URLs"] = functools.partial(_in_each, languages, lambda: get_resolver().reverse_dict)
    return {**found, "templates": _templates, "backends": _backends}


def _models() -> None:
    for model in apps.get_models():
        model._meta.get_fields()
        models.QuerySet(model).filter(pk__isnull=False).query.get_compiler("default").as_sql()


def _mail() -> None:
    mail = EmailMultiAlternatives("é", "é", "a@example.com", ["É <b@example.com>"])
    mail.attach_alternative("é", "text/html")
    mail.message().as_bytes()


def _backends() -> None:
    import_string(settings.EMAIL_BACKEND)
    for each in (*settings.CACHES.values(), *settings.STORAGES.values()):
        import_string(each["BACKEND"])
    for connection in connections.all():
        if connection.vendor == "postgresql":
            connection.get_connection_params()  # which builds psycopg's adapters


def _in_each(languages: dict[str, None], step: Callable[[], object]) -> None:
    for language in languages:
        with translation.override(language):
            step()


def _formats() -> None:
    formats.localize(timezone.template_localtime(timezone.now()))


def _templates() -> None:
    """Django's own cache would hide a rewritten file, so each is kept under its text instead."""
    files = [
        ("mail" not in str(name := path.relative_to(folder)), path.stat().st_size, name, loader)
        for backend in engines.all()
        for outer in getattr(getattr(backend, "engine", None), "template_loaders", ())
        for loader in getattr(outer, "loaders", [outer])
        for folder in getattr(loader, "get_dirs", tuple)()
        if "-packages/" not in str(folder)
        for path in filter(Path.is_file, Path(folder).rglob("*"))
    ]
    for *_, name, loader in sorted(files, key=lambda each: each[:3])[:_TEMPLATES]:
        with contextlib.suppress(Exception):  # the job that uses it gets the same error
            made = loader.get_template(str(name))
            _compiled[made.source, made.origin.name, made.name, made.engine] = made
    base.Template = _template


def _template(source: str, origin: Any, *rest: Any) -> Any:
    return _compiled.pop((source, origin.name, *rest), None) or Template(source, origin, *rest)
