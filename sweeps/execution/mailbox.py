"""The actor through which a launcher hands trials to its Ray Train workers. It imports little, to start quickly."""

import asyncio

import ray

_IDLE_SECONDS = 10.0  # then the workers leave, since another launcher's may be waiting for their places


@ray.remote(num_cpus=0)
class Mailbox:
    def __init__(self) -> None:
        self._keys: asyncio.Queue[str | None] = asyncio.Queue()

    async def hand_over(self, key: str) -> None:
        """Give the workers a trial, and return when they have done it."""
        self._keys.put_nowait(key)
        await self._keys.join()

    async def close(self) -> None:
        self._keys.put_nowait(None)

    async def take(self, finished: str | None) -> str | None:
        """Return the next trial's key, or None if the workers should leave."""
        if finished:
            self._keys.task_done()
        try:
            return await asyncio.wait_for(self._keys.get(), _IDLE_SECONDS)
        except TimeoutError:
            return None
