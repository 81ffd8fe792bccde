"""What a `with` gives for a body that comes in pieces."""

from collections.abc import AsyncGenerator, AsyncIterator
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class Stream(Generic[T]):
    """Fails if it is read after its block. A closed generator would seem to have ended, with half of a file."""

    def __init__(self, items: AsyncGenerator[T]) -> None:
        self._items, self._is_closed = items, False

    def __aiter__(self) -> AsyncIterator[T]:
        return self

    async def __anext__(self) -> T:
        if self._is_closed:
            raise ValueError("this stream's `with` block has ended; read it inside the block")
        return await anext(self._items)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closed = True
        await self._items.aclose()
