"""A small app to try the pool with."""

import asyncio
import logging

from resque_pool import job

log = logging.getLogger("shop")


@job(queue="mail", name="SendMail")
def send_mail(to: str, subject: str) -> None:
    if "@" not in to:
        raise ValueError(f"{to!r} is not an address")
    log.info("sent %r to %s", subject, to)


@job(queue="reports", name="BuildReport", retries=3)
async def build_report(month: str) -> None:
    await asyncio.sleep(2)
    send_mail.enqueue("books@example.com", f"The report for {month}")
