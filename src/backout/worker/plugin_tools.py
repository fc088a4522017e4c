"""Keeps the home's list of plugins' tools current, for the processes that cannot load a plugin."""

import asyncio
import json
import sys
import threading
import time

from backout.compensations import registry
from backout.compensations.files.write import replace
from backout.engine.runtime import Runtime, log, report
from backout.local.home import settings_path
from backout.local.tools import BUILT_IN, PLUGIN_TOOLS, plugin_tools
from backout.worker.edition import stamp

_LOOK_SECONDS = 2
_LOADING_SECONDS = 10
"""How long requests wait for the plugins. One that hangs must not hold up every step."""
_INSTALLING_SECONDS = 5
"""An installer makes a package's folders before it fills them."""


class PluginTools:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.path = runtime, str(runtime.home / PLUGIN_TOOLS)
        self._seen: list[tuple[int, ...]] | None = None
        self._loading = threading.Thread()
        self._patient_until = 0.0
        self._problems: list[str] = []

    async def refresh(self) -> None:
        """It costs a few `stat` calls, unless a package, a plugin or the settings have changed."""
        await self._wait()  # A load that is under way may have begun before the change.
        if not self._loading.is_alive() and self._has_changed():
            self._loading = threading.Thread(target=self._load, daemon=True)
            self._loading.start()
            self._patient_until = time.monotonic() + _LOADING_SECONDS
        await self._wait()

    async def watch(self) -> None:
        """For the tasks that arrive through a cluster, with no request."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            await self.refresh()

    async def _wait(self) -> None:
        if self._loading.is_alive() and (left := self._patient_until - time.monotonic()) > 0:
            await asyncio.to_thread(self._loading.join, left)

    def _has_changed(self) -> bool:
        sources = (*sys.path, *registry.plugin_files(), settings_path(str(self.runtime.home)))
        earlier, now = self._seen, [stamp(path) for path in (*sources, self.path)]
        ages = (time.time() - each[-1] / 1e9 for each in now[: len(sys.path)] if each)
        self._seen = None if any(0 <= age < _INSTALLING_SECONDS for age in ages) else now
        return now != earlier

    def _load(self) -> None:
        try:
            self._publish()
        except Exception as error:
            report(error)

    def _publish(self) -> None:
        listed = plugin_tools(str(self.runtime.home))
        self.runtime.settings()
        problems = registry.load_tools(listed)
        for problem in set(problems) - set(self._problems):
            log.warning("%s", problem)
        self._problems = problems
        rows = [vars(tool) for tool in registry.tools().values() if tool.name not in BUILT_IN]
        if rows != [vars(tool) for tool in listed.values()]:
            replace(self.path, [json.dumps(rows).encode()], None)
