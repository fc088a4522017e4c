"""The executed steps, for anything that can run one in a task file's form."""

import base64
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from backout.model.entries import StepResult
from backout.model.text import hide_values

if TYPE_CHECKING:
    from backout.compensations.action_base import BaseAction

StrPath = str | os.PathLike[str]


class Result(StepResult):
    """How an executed step ended. `changes` has the first 20 of `count`."""

    stdout: Any = ""
    stderr: Any = ""
    response: Any = None
    """What a typed step's service answered."""

    def _trimmed(self, characters: int) -> Self:
        """For a model or a history: the end of its output, without this process's secrets."""

        def end(text: str) -> str:
            text = hide_values(text, os.environ).encode(errors="replace").decode()
            cut = len(text) - characters
            return f"[{cut:,} characters cut]\n{text[cut:]}" if cut > 0 else text

        return self.model_copy(update={"stdout": end(self.stdout), "stderr": end(self.stderr)})


class Steps(ABC):
    @abstractmethod
    async def execute(self, step: Mapping[str, Any]) -> Result:
        """Run one step in a task file's form."""

    async def write(self, path: StrPath, content: str | bytes) -> Result:
        given = {"path": os.fspath(path), "content": content}
        if isinstance(content, bytes):
            given |= {"content": base64.b64encode(content).decode(), "encoding": "base64"}
        return await self.execute({"write": given})

    async def edit(self, path: StrPath, old: str, new: str, *, all: bool = False) -> Result:
        given = {"path": os.fspath(path), "old": old, "new": new, "all": all}
        return await self.execute({"edit": given})

    async def remove(self, path: StrPath) -> Result:
        return await self.execute({"remove": {"path": os.fspath(path)}})

    async def shell(self, command: str, *, irreversible: str | None = None) -> Result:
        """Run it with bash in the workspace. A non-zero `exit_code` is returned, not raised."""
        return await self.execute({"shell": command, "irreversible": irreversible})

    async def aws(
        self, /, service: str, operation: str, params: Mapping[str, Any] | None = None, **where: str
    ) -> Result:
        """`where` takes `region`, `profile` and `endpoint_url`."""
        call = {"service": service, "operation": operation, "params": params or {}, **where}
        return await self.execute({"aws": call})

    async def kubernetes(self, /, **step: Any) -> Result:
        """Takes the keys of a task file's `kubernetes` step."""
        return await self.execute({"kubernetes": step})

    async def terraform(self, /, **step: Any) -> Result:
        """Takes the keys of a task file's `terraform` step."""
        return await self.execute({"terraform": step})

    async def action(self, name: "str | BaseAction", /, **params: Any) -> Result:
        """Run a plugin's action: an instance, or its name and parameters."""
        step: dict[str, Any]
        step = {"name": name, "params": {}} if isinstance(name, str) else name._step()
        return await self.execute({"action": {**step, "params": {**step["params"], **params}}})
