"""Compares the watched things with how they were before the command."""

import re
from pathlib import Path

from backout.compensations.docker import containers, networks, tags, volumes
from backout.compensations.docker.engine import DockerEngine, Json
from backout.compensations.docker.watch import StateBefore, Watchlist
from backout.compensations.manual import manual
from backout.compensations.recorder import Outcome
from backout.model.change import Finding


class Comparison:
    def __init__(
        self, engine: DockerEngine, watch: Watchlist, before: StateBefore, outcome: Outcome
    ) -> None:
        self.engine, self.watch, self.before, self.outcome = engine, watch, before, outcome
        # Only a command that makes containers can fail and still have made something.
        ended = outcome.exit_code is not None
        self.sure = outcome.exit_code == 0 or (ended and watch.makes_containers)

    def findings(self) -> list[Finding]:
        """In an order that can be undone backwards: a container comes after what it uses."""
        engine, watch = self.engine, self.watch
        now = containers.read(engine, watch.containers)
        new = containers.read(engine, self._new_containers())
        gone = {key: each for key, each in watch.containers.items() if key not in now}
        replaced = {_slot(each): each for each in gone.values() if each["compose"]}
        refilled = {_slot(each) for each in new.values()}
        new_volumes, volume_changes = self._volumes(new)

        found = [
            containers.removed(engine, each)
            for each in gone.values()
            if not (each["compose"] and _slot(each) in refilled)
        ]
        found += [*self._tags(), *self._networks(), *volume_changes]
        if "update" in watch.effects:
            for key, each in now.items():
                found += containers.changed(engine, watch.containers[key], each)
        for each in new.values():
            made = containers.created(engine, each, new_volumes, replaced.get(_slot(each)))
            if watch.id_file or not made.reversible:
                found.append(made)
            elif self._from_another_checkout(each):
                found.append(_doubted(made, "It was brought up from another folder"))
            else:
                found.append(self._if_sure(made))
        if not new and self.outcome.exit_code is None and self._written_id() == "":
            why = "The client stopped before it reported an id. Look for it with docker ps --all."
            found.append(manual("may have created a container", why, target=engine.target))
        return found

    def _written_id(self) -> str | None:
        """The client makes the file before it asks the engine, and removes it if that fails."""
        path = Path(self.watch.id_file)
        if self.watch.id_file and not path.parent.is_dir():
            return ""  # The folder was lost with its worker.
        return path.read_text().strip() if self.watch.id_file and path.is_file() else None

    def _new_containers(self) -> list[str]:
        watch = self.watch
        found = [self._written_id() or ""]
        if watch.label:
            found += self.engine.containers(f"label={watch.label}")
        if watch.services:
            labels = (f"project={watch.project}", "oneoff=False")
            listed = self.engine.containers(*(f"label=com.docker.compose.{x}" for x in labels))
            fresh = containers.read(self.engine, listed.keys() - watch.containers.keys())
            found += [k for k, x in fresh.items() if x["compose"].get("service") in watch.services]
        return found

    def _from_another_checkout(self, container: Json) -> bool:
        """Compose looks for its file in parent folders, and a .env file may point below."""
        theirs = Path(container["compose"].get("project.working_dir", "/")).resolve()
        ours = Path(self.watch.folder).resolve()
        return not (ours.is_relative_to(theirs) or theirs.is_relative_to(ours))

    def _printed(self, noun: str) -> list[str]:
        if self.watch.prints != noun:
            return []
        if self.outcome.exit_code is None:
            return [self.watch.expects]
        return str(self.outcome.stdout).split()[-1:] if self.outcome.exit_code == 0 else []

    def _volumes(self, new: dict[str, Json]) -> tuple[list[str], list[Finding]]:
        mounted = [name for each in new.values() for name in containers.volumes_of(each)]
        now = self.engine.volumes([*self.watch.volumes, *mounted, *self._printed("volume")])
        found = [
            volumes.removed(self.engine, then)
            for name, then in self.before.volumes.items()
            if "delete" in self.watch.effects
            and (name not in now or now[name]["Labels"] != then["Labels"])
        ]
        fresh = [name for name in now if name not in self.before.all_volumes]
        if "create" in self.watch.effects:
            found += [self._if_sure(volumes.created(self.engine, now[name])) for name in fresh]
        return fresh, found

    def _networks(self) -> list[Finding]:
        engine, watch, before = self.engine, self.watch, self.before.networks
        now = engine.networks(watch.networks)
        now |= {each["Id"]: each for each in engine.inspect("network", self._printed("network"))}
        gone = [
            each for key, each in before.items() if key not in now and "delete" in watch.effects
        ]
        new = [each for key, each in now.items() if key not in before and "create" in watch.effects]
        replaced = {each["Name"] for each in gone} & {each["Name"] for each in new}
        why = "Its settings changed. Put back the Compose file and bring it up again."
        return [
            *(networks.removed(engine, each) for each in gone if each["Name"] not in replaced),
            *(manual(f"replaced network {name}", why, target=engine.target) for name in replaced),
            *(self._if_sure(networks.created(engine, x)) for x in new if x["Name"] not in replaced),
        ]

    def _tags(self) -> list[Finding]:
        watched, before = list(self.watch.tags), self.before.all_tags
        if self.watch.prints == "tags":
            if self.outcome.exit_code is None:
                why = "The client stopped before it named them. Look with docker image ls."
                return [manual("may have loaded images", why, target=self.engine.target)]
            watched += map(tags.normal, re.findall(r"Loaded image: (\S+)", self.outcome.stdout))
        now = tags.read(self.engine) if watched else {}
        found = []
        for tag in dict.fromkeys(watched):
            old, new = before.get(tag), now.get(tag)
            effect = "create" if old is None else "update" if new else "delete"
            if old == new or effect not in self.watch.effects:
                continue
            if old and old not in now.values():
                found.append(tags.lost(self.engine, tag, old))
            elif tag != old:
                change = tags.changed(self.engine, tag, old, new, before.values())
                found.append(self._if_sure(change) if new else change)
        return found

    def _if_sure(self, change: Finding) -> Finding:
        return change if self.sure else _doubted(change, "The command did not report success")


def _doubted(change: Finding, why: str) -> Finding:
    return manual(
        f"may have {change.label}",
        f"{why}, so this may be someone else's work.",
        command=change.manual_command,
        change_id=change.id,
        target=change.target,
    )


def _slot(container: Json) -> tuple[str, str]:
    """A Compose container's place in its project, which its replacement takes over."""
    labels = container["compose"]
    return labels.get("service", ""), labels.get("container-number", container["id"])
