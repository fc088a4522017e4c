"""Volumes. Their contents are never copied, so removing one cannot be undone."""

import json

from backout.compensations.base import Reversal
from backout.compensations.docker.compensation import (
    GONE,
    DockerCompensation,
    UndoCommands,
    listing,
    unselected,
)
from backout.compensations.docker.engine import DockerEngine, Json
from backout.compensations.manual import manual
from backout.compensations.shared.drift import Override, Several, judge_drift
from backout.model.change import Finding
from backout.model.errors import FirmConflict


def _described(volume: Json) -> Json:
    # Driver options can hold the password of a network share.
    return {key: volume.get(key) for key in ("Name", "Driver", "Labels", "CreatedAt")}


def created(engine: DockerEngine, volume: Json) -> Finding:
    name = volume["Name"]
    mark = _events(engine)[-1:]
    return engine.finding(
        ["volume", "rm", name],
        kind=NewVolume.kind,
        id=engine.id_of("volume", name),
        effect="create",
        label=f"created volume {name}",
        reverse=f"remove volume {name}, with its data",
        data={"after": _described(volume), "last_event": mark[0]["timeNano"] if mark else 0},
    )


def removed(engine: DockerEngine, volume: Json) -> Finding:
    return manual(
        f"removed volume {volume['Name']}",
        "Its data is gone. Restore it from a backup.",
        change_id=engine.id_of("volume", volume["Name"]),
        reversibility="irreversible",
        target=engine.target,
        details=json.dumps(_described(volume), indent=2),
    )


def _events(engine: DockerEngine) -> list[Json]:
    """The engine's recent events. It keeps the last 256, until it restarts."""
    return engine.rows("events", "--since=1", f"--until={engine.info()['SystemTime']}")


def _judge(engine: DockerEngine, change: Finding, now: Json, force: bool) -> Override:
    """A volume has no id. Its creation time counts whole seconds, and older engines move it
    when a file is added, so the event log decides wherever it reaches back far enough."""
    name, mark, events = now["Name"], change.data["last_event"], _events(engine)
    removals = [
        event["timeNano"]
        for event in events
        if (event["Type"], event["Action"]) == ("volume", "destroy")
        and event["Actor"]["ID"] == name
        and event["timeNano"] > mark
    ]
    logged = bool(events and events[0]["timeNano"] <= mark)
    same = not removals and (logged or _described(now) == change.data["after"])
    problem = f"volume {name} may have been removed and made again since the step, with other data"
    return judge_drift(
        [] if same else [problem], Several([_described(now), *removals]), force=force
    )


class NewVolume(DockerCompensation):
    kind = "docker:volume"

    def reversal(self, change: Finding, engine: DockerEngine, force: bool) -> Reversal:
        name = change.data["after"]["Name"]
        now = engine.volumes([name]).get(name)
        if now is None:
            return GONE
        users = engine.containers(f"volume={name}")
        if others := unselected(engine, users):
            raise FirmConflict(
                f"Volume {name} is used by {listing(others)}, which this rollback leaves in "
                "place. Select or remove that first."
            )
        override = _judge(engine, change, now, force)
        return override.reversal(
            f"remove volume {name}",
            "Its data goes with it, and no copy is kept.",
            redo=[removed(engine, now)],
            data=UndoCommands([["volume", "rm", name]], users),
        )
