"""The actor through which a launcher hands trials to its Ray Train workers. It imports little, to start quickly."""

import asyncio

import ray

_IDLE_SECONDS = 10.0  # then the workers leave, since another launcher's may be waiting for their places


@ray.remote(num_cpus=0)
class Mailbox:
    def __init__(self) -> None:
        self._orders: asyncio.Queue[bytes | None] = asyncio.Queue()

    async def hand_over(self, order: bytes) -> None:
        """Give the workers a trial, and return when they have done it."""
        self._orders.put_nowait(order)
        await self._orders.join()

    async def close(self) -> None:
        self._orders.put_nowait(None)

    async def take(self, has_finished_one: bool) -> bytes | None:
        """Return the next pickled order, or None if the workers should leave."""
        if has_finished_one:
            self._orders.task_done()
        try:
            return await asyncio.wait_for(self._orders.get(), _IDLE_SECONDS)
        except TimeoutError:
            return None
