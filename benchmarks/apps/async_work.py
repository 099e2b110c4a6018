"""The same work as coroutines. It is apart so that only those who need asyncio import it."""

import asyncio

import work


async def tiny(text="", seconds=0):
    if seconds:
        await asyncio.sleep(seconds)
    work.tiny()


async def stamp():
    work.stamp()


async def hang():
    work.ready()
    await asyncio.sleep(3600)
