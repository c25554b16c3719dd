"""Batching of concurrent requests into one call."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from goldgate.core.errors import TargetError
from goldgate.core.records import Output

_MAX_BATCH_CHARACTERS = 200_000
_MAX_RETAINED_RESULTS = 512  # A text that many cases share is sent once, even before the cache has it.


class RequestBatcher:
    """`send` takes up to `size` texts and returns a value for each, in order. A batch waits at most `seconds`."""

    def __init__(self, send: Callable[[Sequence[str]], Awaitable[Output]], size: int, seconds: float) -> None:
        self._send_texts = send
        self._max_batch_size = size
        self._max_delay = seconds
        self._futures_by_text: dict[str, asyncio.Future[Output]] = {}
        self._pending_texts: list[str] = []
        self._completed_texts: deque[str] = deque()
        self._tasks: set[asyncio.Task[None]] = set()

    async def submit(self, text: str) -> Output:
        """Return the value for `text`, with its share of the batch's cost."""
        if text in self._futures_by_text:
            return replace(await asyncio.shield(self._futures_by_text[text]), cost=0.0)
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Output] = loop.create_future()
        self._futures_by_text[text] = future
        self._pending_texts.append(text)
        if (
            len(self._pending_texts) >= self._max_batch_size
            or sum(map(len, self._pending_texts)) > _MAX_BATCH_CHARACTERS
        ):
            self._flush_batch(self._pending_texts)
        elif len(self._pending_texts) == 1:
            loop.call_later(self._max_delay, self._flush_batch, self._pending_texts)
        return await asyncio.shield(future)

    def _flush_batch(self, batch: list[str]) -> None:
        if batch is self._pending_texts:  # Otherwise it was full, and was sent before its timer fired.
            task = asyncio.create_task(self._send_batch(batch))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            self._pending_texts = []

    async def _send_batch(self, texts: list[str]) -> None:
        try:
            output = await self._send_texts(texts)
        except Exception as error:
            if isinstance(error, TargetError) and len(texts) > 1:  # One oversized text must not fail the others.
                middle = len(texts) // 2
                await asyncio.gather(self._send_batch(texts[:middle]), self._send_batch(texts[middle:]))
                return
            for future in map(self._futures_by_text.pop, texts):
                future.set_exception(error)
                future.exception()  # Marks it as retrieved, since its caller may have been cancelled.
            return
        for text, value in zip(texts, output.value, strict=True):
            self._futures_by_text[text].set_result(Output(value, cost=output.cost and output.cost / len(texts)))
        self._completed_texts += texts
        while len(self._completed_texts) > _MAX_RETAINED_RESULTS:
            del self._futures_by_text[self._completed_texts.popleft()]
