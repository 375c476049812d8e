"""The environments that a node is building, or keeps for its jobs and calls."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, field

from peermr.daemon.concurrency import Tasks, Threads
from peermr.errors import NodeError
from peermr.job.tracebacks import summarize
from peermr.net.token import TOKEN_VARIABLE
from peermr.storage.files import unique_name
from peermr_protocol.events import BuildChanged, Event
from peermr_protocol.records.messages import BuildState
from peermr_protocol.records.spec import Packages

if TYPE_CHECKING:
    from peermr.packages.building import PackageEnvironment

_LINGER_SECONDS = 3.0  # the client's next job, or the next coordinator, may ask for the same
_MAX_AT_ONCE = 64


class _Build(Struct, eq=False):
    packages: Packages
    environment: "PackageEnvironment"
    state: Literal["asked", "building", "built", "failed"] = "asked"
    reason: str = ""
    ids: set[str] = field(default_factory=set)  # under which it is wanted
    has_ended: asyncio.Event = field(default_factory=asyncio.Event)


class Environments:
    def __init__(self, feed: Callable[[Event], None], tasks: Tasks) -> None:
        self._feed = feed
        self._tasks = tasks
        self._threads = Threads(_MAX_AT_ONCE)
        self._builds: list[_Build] = []

    def start(self, id: str, packages: Packages) -> None:
        self._tell(id, self._join(id, packages))

    def drop(self, id: str) -> None:
        for build in self._builds:
            if id in build.ids:
                # It stays under another id, which nobody hears of, for a while.
                build.ids ^= {id, lingering := unique_name()}
                loop = asyncio.get_running_loop()
                loop.call_later(_LINGER_SECONDS, self._leave, lingering, build)

    async def site_of(self, packages: Packages | None) -> str:
        """The folder that a worker must enter, if any. Raises NodeError.

        A task's build has ended by now, unless it was dropped while the task was on its way.
        """
        if packages is None:
            return ""
        ended = [b for b in self._builds if b.packages == packages and b.has_ended.is_set()]
        if ended:
            build = max(reversed(ended), key=lambda build: build.state == "built")
        else:
            build = self._join(id := unique_name(), packages)
            try:
                await build.has_ended.wait()
            finally:
                self.drop(id)
        if build.state == "failed":
            raise NodeError(build.reason)
        return build.environment.site

    def close(self) -> None:
        while self._builds:
            self._builds.pop().environment.close()

    def _join(self, id: str, packages: Packages) -> _Build:
        """The build of these packages that is under way, or else a new one."""
        from peermr.packages.building import PackageEnvironment

        same = (b for b in self._builds if b.packages == packages and not b.has_ended.is_set())
        if (build := next(same, None)) is None:
            self._builds.append(build := _Build(packages, PackageEnvironment(packages)))
            self._tasks.start(self._run(build))
        build.ids.add(id)
        return build

    def _leave(self, id: str, build: _Build) -> None:
        build.ids.remove(id)
        if not build.ids and build in self._builds:
            self._builds.remove(build)
            build.environment.close()

    async def _run(self, build: _Build) -> None:
        loop = asyncio.get_running_loop()
        on_building = partial(loop.call_soon_threadsafe, self._change, build, "building")
        try:
            await self._threads.run(build.environment.open, on_building, TOKEN_VARIABLE)
        except NodeError as error:
            build.reason = str(error)
        except Exception as error:  # a pin or an installed package's metadata is not valid
            build.reason = f"cannot tell which packages are missing: {summarize(error)}"
        build.has_ended.set()
        self._change(build, "failed" if build.reason else "built")

    def _change(self, build: _Build, state: Literal["building", "built", "failed"]) -> None:
        build.state = state
        for id in list(build.ids):
            self._tell(id, build)

    def _tell(self, id: str, build: _Build) -> None:
        if build.state != "asked":
            self._feed(BuildChanged(BuildState(id, build.state, build.reason)))
