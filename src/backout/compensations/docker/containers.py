"""Containers: made, started, stopped, paused, renamed and removed. Always addressed by id."""

import json
from collections.abc import Collection, Iterable

from backout.compensations.base import Reversal
from backout.compensations.docker.compensation import (
    GONE,
    DockerCompensation,
    UndoCommands,
    container_id,
)
from backout.compensations.docker.engine import DockerEngine, Json
from backout.compensations.manual import manual
from backout.compensations.shared.drift import judge_drift
from backout.model.change import Finding
from backout.model.errors import FirmConflict
from backout.model.text import REDACTED, command_line, redact

_STATES = {"running": "running", "restarting": "running", "paused": "paused"}
_MOVES = {
    ("stopped", "running"): ["start"],
    ("stopped", "paused"): ["start", "pause"],
    ("running", "stopped"): ["stop"],
    ("running", "paused"): ["pause"],
    ("paused", "running"): ["unpause"],
    ("paused", "stopped"): ["unpause", "stop"],
}
_DID = {"start": "started", "stop": "stopped", "pause": "paused", "unpause": "unpaused"}


def read(engine: DockerEngine, names: Iterable[str]) -> dict[str, Json]:
    """Those that exist, by id, in the order in which they last started or stopped."""
    found = [_summary(each) for each in engine.inspect("container", names)]
    return {each["id"]: each for each in sorted(found, key=lambda each: each["last_event"])}


def _summary(found: Json) -> Json:
    config, state = found["Config"], found["State"]
    hidden = [f"{each.partition('=')[0]}={REDACTED}" for each in config.get("Env") or []]
    host = {key: value for key, value in found["HostConfig"].items() if value}
    return {
        "id": found["Id"],
        "name": found["Name"].removeprefix("/"),
        "image": config["Image"],
        "image_id": found["Image"],
        "state": _STATES.get(state["Status"], "stopped"),
        "started": state["StartedAt"],
        "last_event": max(found["Created"], state["StartedAt"], state["FinishedAt"]),
        "auto_remove": bool(host.get("AutoRemove")),
        "mounts": found["Mounts"],
        "compose": {
            key.removeprefix("com.docker.compose."): value
            for key, value in (config.get("Labels") or {}).items()
            if key.startswith("com.docker.compose.")
        },
        "settings": {
            "command": redact(command_line([found["Path"], *found["Args"]])),
            "image": config["Image"],
            "env": hidden,
            "mounts": [f"{_source(each)}:{each['Destination']}" for each in found["Mounts"]],
            "networks": sorted(found["NetworkSettings"]["Networks"] or {}),
            "ports": host.get("PortBindings"),
            "restart": host.get("RestartPolicy"),
        },
    }


def _source(mount: Json) -> str:
    return str(mount.get("Name") or mount.get("Source", ""))


def volumes_of(container: Json) -> list[str]:
    return [mount["Name"] for mount in container["mounts"] if mount["Type"] == "volume"]


def is_older(engine: DockerEngine, container: Json) -> bool:
    """Whether it ran before the task, or stands in for one that did."""
    earlier = engine.context.recorded(container_id(engine, container["id"]))
    return not any(change.kind == NewContainer.kind for change in earlier)


def created(
    engine: DockerEngine, container: Json, new_volumes: Collection[str], old: Json | None
) -> Finding:
    """`old` is the container of the same Compose service that this one replaced."""
    if old and is_older(engine, old):
        replaced = _for_review(
            engine,
            old,
            f"replaced container {container['name']}",
            "The service ran before the task, so it is left running. "
            "Put back its earlier Compose file and image, then bring it up again.",
        )
        key = container_id(engine, container["id"])
        return replaced.model_copy(update={"id": key, "effect": "create"})
    written = [_source(mount) for mount in container["mounts"] if mount["RW"]]
    notes = [f"What it wrote to {each} stays." for each in written if each not in new_volumes]
    if old:
        notes.append("The container that it replaced does not come back.")
    return engine.finding(
        ["rm", "--force", container["id"]],
        kind=NewContainer.kind,
        id=container_id(engine, container["id"]),
        effect="create",
        label=f"created container {container['name']} from {container['image']}",
        reverse=f"remove container {container['name']}",
        lost=notes,
        depends_on=(
            *(engine.id_of("volume", name) for name in volumes_of(container)),
            *(engine.id_of("network", name) for name in container["settings"]["networks"]),
        ),
        data={"id": container["id"], "name": container["name"], "after": container["settings"]},
    )


def removed(engine: DockerEngine, container: Json) -> Finding:
    why = "Its writable layer is gone. Its settings are in the diff, for making a new one."
    return _for_review(engine, container, f"removed container {container['name']}", why)


def changed(engine: DockerEngine, before: Json, after: Json) -> list[Finding]:
    found = []
    if before["name"] != after["name"]:
        found.append(_renamed(engine, after["id"], before["name"], after["name"]))
    if before["state"] != after["state"]:
        found.append(_moved(engine, after, before["state"], after["state"]))
    elif before["started"] != after["started"]:
        did = "ran" if after["state"] == "stopped" else "restarted"
        why = "It is in the same state as before. What its process did is not recorded."
        found.append(manual(f"{did} container {after['name']}", why, target=engine.target))
    return found


def _for_review(engine: DockerEngine, old: Json, label: str, why: str) -> Finding:
    command, labels = None, old["compose"]
    files = labels.get("project.config_files", "-").split(",")
    if "-" not in files and labels.get("oneoff") == "False":
        compose = ["compose", f"--project-name={labels['project']}"]
        compose += [f"--project-directory={labels['project.working_dir']}"]
        compose += [f"--file={file}" for file in files]
        env_files = filter(None, labels.get("project.environment_file", "").split(","))
        compose += [f"--env-file={file}" for file in env_files]
        command = engine.by_hand([*compose, "up", "--detach", "--no-deps", labels["service"]])
    return manual(
        label,
        why,
        command=command,
        change_id=container_id(engine, old["id"]),
        target=engine.target,
        details=json.dumps(old["settings"], indent=2),
    )


def _moved(engine: DockerEngine, container: Json, before: str, after: str) -> Finding:
    name, back = container["name"], _MOVES[after, before]
    notes: tuple[str, ...] = ()
    if after == "stopped":
        notes = ("Its process starts anew: what it held in memory does not come back.",)
    elif before == "stopped":
        notes = ("What it wrote while it ran stays.",)
    return engine.finding(
        *([verb, container["id"]] for verb in back),
        kind=ContainerState.kind,
        id=container_id(engine, container["id"]),
        effect="update",
        label=f"{_DID[_MOVES[before, after][-1]]} container {name}",
        reverse=f"{' and '.join(back)} container {name}",
        lost=notes,
        data={"id": container["id"], "before": before, "after": after},
    )


def _renamed(engine: DockerEngine, container: str, before: str, after: str) -> Finding:
    return engine.finding(
        ["rename", container, before],
        kind=ContainerName.kind,
        id=container_id(engine, container),
        effect="update",
        label=f"renamed container {before} to {after}",
        reverse=f"rename container {after} to {before}",
        data={"id": container, "before": before, "after": after},
    )


def _now(change: Finding, engine: DockerEngine) -> Json | None:
    return read(engine, [change.data["id"]]).get(change.data["id"])


def _still_there(change: Finding, engine: DockerEngine) -> Json | None:
    """None if it is the task's own and is gone, which leaves nothing to put back."""
    now = _now(change, engine)
    if now is None and is_older(engine, change.data):
        raise FirmConflict("The container has been removed since. It must be made again by hand.")
    return now


class NewContainer(DockerCompensation):
    kind = "docker:container"

    def reversal(self, change: Finding, engine: DockerEngine, force: bool) -> Reversal:
        now = _now(change, engine)
        if now is None:
            return GONE
        renames = [c for c in engine.context.recorded(change.id) if c.kind == ContainerName.kind]
        ours = now["name"] in (change.data["name"], *(each.data["after"] for each in renames))
        renamed = f"someone renamed container {change.data['name']} to {now['name']} since the step"
        problems = [] if ours else [f"{renamed}, and may be using it"]
        override = judge_drift(problems, now["name"], force=force)
        verbs = [*_MOVES.get((now["state"], "stopped"), []), "rm"]
        if now["auto_remove"]:
            # The engine removes it in the background, and a second removal would collide.
            commands = [["rm", "--force", now["id"]]]
        else:
            commands = [[verb, now["id"]] for verb in verbs]
        return override.reversal(
            f"remove container {now['name']}",
            "Files written inside the container go with it.",
            redo=[removed(engine, now)],
            data=UndoCommands(commands),
        )


class ContainerState(DockerCompensation):
    kind = "docker:container-state"

    def reversal(self, change: Finding, engine: DockerEngine, force: bool) -> Reversal:
        now = _still_there(change, engine)
        if now is None:
            return GONE
        name, state, wanted = now["name"], now["state"], change.data["before"]
        if state == wanted:
            return Reversal(f"already {wanted}", done=True)
        destroys = wanted == "stopped" and now["auto_remove"]
        if destroys and is_older(engine, now):
            raise FirmConflict(
                f"Container {name} was created with --rm, so stopping it would remove it. "
                "Stop it by hand if that is wanted."
            )
        left = change.data["after"]
        problems = (
            [] if state == left else [f"container {name} is {state}; the step left it {left}"]
        )
        override = judge_drift(problems, state, force=force)
        verbs = _MOVES[state, wanted]
        return override.reversal(
            f"{' and '.join(verbs)} container {name}",
            redo=[removed(engine, now) if destroys else _moved(engine, now, state, wanted)],
            data=UndoCommands(
                [["rm", "--force", now["id"]]] if destroys else [[v, now["id"]] for v in verbs]
            ),
        )


class ContainerName(DockerCompensation):
    kind = "docker:container-name"

    def reversal(self, change: Finding, engine: DockerEngine, force: bool) -> Reversal:
        now = _still_there(change, engine)
        if now is None:
            return GONE
        name, wanted = now["name"], change.data["before"]
        if name == wanted:
            return Reversal(f"already named {wanted}", done=True)
        renamed = f"someone renamed the container to {name} since the step"
        problems = [] if name == change.data["after"] else [renamed]
        override = judge_drift(problems, name, force=force)
        return override.reversal(
            f"rename container {name} to {wanted}",
            redo=[_renamed(engine, now["id"], name, wanted)],
            data=UndoCommands([["rename", now["id"], wanted]]),
        )
