"""What a command may change, and the state of those things before it runs.

Only watched things are compared afterwards, so what others do on the same engine meanwhile is not
taken for the step's work.
"""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from backout.compensations.docker import containers, tags
from backout.compensations.docker.compensation import listing
from backout.compensations.docker.engine import DockerEngine, Json
from backout.model.base import Payload
from backout.model.change import Effect, Finding


class Watchlist(Payload):
    effects: list[Effect]
    """What the command is able to do to the watched things."""
    containers: dict[str, Json] = Field(default_factory=dict)
    """Existing containers as they were, by id."""
    volumes: list[str] = Field(default_factory=list)
    networks: list[str] = Field(default_factory=list)
    tags: list[str] = Field(default_factory=list)

    id_file: str = ""
    """Where the client writes the id of the container that it creates."""
    label: str = ""
    """A label that only this call's container has."""
    project: str = ""
    services: list[str] = Field(default_factory=list)
    """New containers of these Compose services are the call's."""
    folder: str = ""
    """Where the call finds its Compose project."""
    prints: Literal["", "volume", "network", "tags"] = ""
    """What the command's output names."""
    expects: str = ""
    """The name that the output should confirm, for when it never arrives."""

    @property
    def makes_containers(self) -> bool:
        return bool(self.id_file or self.label or self.services)


class StateBefore(Payload):
    volumes: dict[str, Json] = Field(default_factory=dict)
    networks: dict[str, Json] = Field(default_factory=dict)
    all_volumes: list[str] = Field(default_factory=list)
    all_tags: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def read(cls, engine: DockerEngine, watch: Watchlist) -> "StateBefore":
        expected = [watch.expects] if watch.prints == "network" else []
        volumes = engine.volumes(watch.volumes)
        any_volume = watch.makes_containers or watch.prints == "volume"
        return cls(
            volumes={name: {**each, "Options": None} for name, each in volumes.items()},
            networks=engine.networks([*watch.networks, *expected]),
            all_volumes=engine.names("volume") if any_volume else list(volumes),
            all_tags=tags.read(engine) if watch.tags or watch.prints == "tags" else {},
        )


@dataclass
class CallPlan:
    """How to record one command."""

    watch: Watchlist
    gate: list[str] = field(default_factory=list)
    """What it would destroy."""
    argv: list[str] | None = None
    also: list[Finding] = field(default_factory=list)
    """Effects that cannot be read from the engine."""


def older_containers(engine: DockerEngine, doomed: dict[str, Json]) -> list[str]:
    """For a gate: those among the doomed that the task did not make."""
    older = {key: each["name"] for key, each in doomed.items() if containers.is_older(engine, each)}
    return [f"{listing(older)}, which this task did not make"] if older else []


def volumes_with_data(names: list[str]) -> list[str]:
    """For a gate. Even the task's own volumes count: no copy of their data is kept."""
    return [f"volume {name} and its data" for name in dict.fromkeys(names)]


def anonymous_volumes(doomed: dict[str, Json]) -> list[str]:
    names = [name for each in doomed.values() for name in containers.volumes_of(each)]
    return [name for name in names if len(name) == 64 and set(name) <= set("0123456789abcdef")]


def removed_on_exit(found: dict[str, Json]) -> dict[str, Json]:
    return {key: each for key, each in found.items() if each["auto_remove"]}
