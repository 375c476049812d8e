"""Reaching a cluster through one of its nodes, as a client behind `ssh -L` must."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import aiohttp

RELAY_PATH = "/relay/{node}"  # before any other path, to reach a node through the one dialled


def relayed_url(via: str, address: str, path: str) -> str:
    relay = RELAY_PATH.format(node=quote(address, safe=""))
    return f"https://{via}{relay}{path}"


class Tunnel:
    """A node may answer at an address other than the one that it advertises.

    Mostly that is only another name for it. But if its own address does not answer, those of the
    other nodes will not either, and it is asked to relay.
    """

    def __init__(self, answers_at: Callable[[str], Coroutine[Any, Any, bool]]) -> None:
        self._answers_at = answers_at
        self._entrances: dict[str, str] = {}  # by advertised address; the newest last
        self._check: asyncio.Task[bool] | None = None

    def on_answer(self, dialled: str, advertised: str) -> None:
        if dialled != advertised:
            self._entrances.pop(advertised, None)
            self._entrances[advertised] = dialled

    async def url(self, address: str, path: str) -> str:
        if self._entrances and address not in self._entrances.values():
            newest = next(reversed(self._entrances))
            self._check = self._check or asyncio.create_task(self._answers_at(newest))
            if not await asyncio.shield(self._check) and self._entrances:
                if entrance := self._entrances.get(address):
                    return f"https://{entrance}{path}"
                return relayed_url(next(reversed(self._entrances.values())), address, path)
        return f"https://{address}{path}"

    @contextmanager
    def using(self, url: str) -> Iterator[None]:
        """An entrance that fails is given up until it answers again. The check may have erred."""
        try:
            yield
        except (aiohttp.ClientConnectionError, TimeoutError):
            entrances = self._entrances.items()
            self._entrances = {n: e for n, e in entrances if not url.startswith(f"https://{e}/")}
            if not self._entrances and self._check is not None and self._check.done():
                self._check = None
            raise

    async def close(self) -> None:
        if self._check is not None:
            self._check.cancel()
            await asyncio.wait([self._check])
