"""What the Docker compensations have in common. The engine has no dry run."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from backout.compensations.base import Compensation, Reversal
from backout.compensations.context import Context
from backout.compensations.docker.engine import DockerEngine
from backout.compensations.shared.diffs import state_diff
from backout.model.change import Finding, Target
from backout.model.errors import DependencyError
from backout.model.text import listed

GONE = Reversal("already gone", done=True)


@dataclass(frozen=True)
class UndoCommands:
    """A reversal's data."""

    commands: Sequence[Sequence[str]]
    waits_for: Mapping[str, str] = field(default_factory=dict)
    """Containers that are selected too, and must go first."""


class DockerCompensation(Compensation):
    by_hand_repeats_undo = True

    def preflight(self, target: Target, context: Context) -> str:
        DockerEngine.pinned(target, context)
        return f"a client of the {target.label}"

    def check(self, change: Finding, context: Context, *, force: bool) -> Reversal:
        return self.reversal(change, engine_of(change, context), force)

    @abstractmethod
    def reversal(self, change: Finding, engine: DockerEngine, force: bool) -> Reversal:
        """`check`, with the change's engine."""

    def dry_run(self, change: Finding, reversal: Reversal, context: Context) -> None:
        if users := reversal.data.waits_for:
            raise DependencyError(f"It is still used by {listing(users)}. Undo that first.")

    def undo(
        self, change: Finding, reversal: Reversal, context: Context
    ) -> Sequence[Finding] | None:
        for command in reversal.data.commands:
            # A container that was run with --rm is gone once it stops. `verify` has the last word.
            missing_ok = command[0] == "rm"
            engine_of(change, context).run(*command, missing_ok=missing_ok, timeout=900)
        return None

    def diff(self, change: Finding, context: Context) -> str:
        name = change.id.removeprefix("docker:")
        return state_diff(name, change.data.get("before"), change.data.get("after"))


def engine_of(change: Finding, context: Context) -> DockerEngine:
    assert change.target
    return DockerEngine(change.target, context)


def unselected(engine: DockerEngine, containers: Mapping[str, str]) -> dict[str, str]:
    """The containers that this rollback will leave in place."""
    selected = engine.context.selected
    return {
        key: name for key, name in containers.items() if container_id(engine, key) not in selected
    }


def container_id(engine: DockerEngine, container: str) -> str:
    """The id of the changes to a container."""
    return engine.id_of("container", container[:12])


def listing(containers: Mapping[str, str]) -> str:
    return f"container{'s' if len(containers) > 1 else ''} {listed(sorted(containers.values()), 5)}"
