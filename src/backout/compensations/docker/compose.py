"""What each Compose command may change, from Compose's own reading of the project."""

import json
import os
from functools import cached_property
from pathlib import Path
from subprocess import CompletedProcess

from backout.compensations.docker import containers, tags
from backout.compensations.docker.commands import (
    RUN_SWITCHES,
    DockerCommand,
    pushed,
    removing_images,
)
from backout.compensations.docker.compensation import container_id
from backout.compensations.docker.engine import Json
from backout.compensations.docker.watch import (
    CallPlan,
    Watchlist,
    anonymous_volumes,
    older_containers,
    volumes_with_data,
)
from backout.compensations.shared.arguments import Arguments, parse
from backout.model.errors import BackoutError
from backout.model.text import redact

_OPTIONS = (
    "-f --file -p --project-name --profile --env-file --project-directory --workdir --ansi "
    "--progress --parallel"
)
_VALUED = (
    "--attach --no-attach --exit-code-from --pull --scale -t --timeout --wait-timeout --rmi "
    "--signal --build-arg --builder -m --memory --ssh --policy --provenance --sbom"
)
_RUN_SWITCHES = (
    f"{RUN_SWITCHES} --build --no-deps -T --no-TTY --no-tty --quiet-pull --quiet-build "
    "--remove-orphans --service-ports --use-aliases --dry-run"
)
_BRING_UP = ("up", "create", "run", "scale", "watch")
_TAKE_DOWN = ("down", "rm")
_BY_LABEL = (*_TAKE_DOWN, "start", "stop", "kill", "restart", "pause", "unpause")
VERBS = (*_BRING_UP, *_BY_LABEL, "build", "pull")


class BadProject(BackoutError):
    """Compose rejects the project, so the command itself would fail with this message."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.failure = (code, message)


def split(args: list[str]) -> tuple[str, list[str], bool]:
    """The verb, its arguments, and whether it only prints."""
    options = parse(args, valued=_OPTIONS, interspersed=False)
    verb, *rest = options.words or [""]
    own = _arguments(verb, rest)
    return verb, rest, options.rehearses or own.rehearses


def _arguments(verb: str, rest: list[str]) -> Arguments:
    if verb == "run":
        return parse(rest, switches=_RUN_SWITCHES, interspersed=False)
    if verb == "exec":
        return parse(rest, valued="-e --env -u --user -w --workdir --index", interspersed=False)
    return parse(rest, valued=f"{_VALUED} -s" if verb == "kill" else _VALUED)


class ComposeProject:
    """One Compose command and the project that it acts on."""

    def __init__(self, command: DockerCommand) -> None:
        self.command, self.engine = command, command.engine
        self.verb, self.rest, _ = split(command.args)
        self.options = parse(command.args, valued=_OPTIONS, interspersed=False)
        self.args = _arguments(self.verb, self.rest)
        words = self.args.words[:1] if self.verb == "run" else self.args.words
        self.named = [word.partition("=")[0] for word in words]
        self.model = self._model()
        self.name: str = self.model["name"]
        self.services: dict[str, Json] = self.model.get("services") or {}
        if self.named and self.args.on("--no-deps"):
            self.services = {key: self.services[key] for key in self.named}
        self.label = f"label=com.docker.compose.project={self.name}"
        self.existing = containers.read(self.engine, self.engine.containers(self.label))

    def plan(self) -> CallPlan:
        if self.verb in _BRING_UP:
            return self._bring_up()
        if self.verb in _TAKE_DOWN:
            return self._take_down()
        if self.verb in _BY_LABEL:
            # Dependents restart with a service, and dependencies start with it.
            alone = self.named and self.verb not in ("start", "restart")
            found = self._containers_of(self.named) if alone else self.existing
            return CallPlan(Watchlist(effects=["update", "delete"], containers=found))
        also = [pushed(f"the images of {self.name}")] if self.args.on("--push") else []
        return CallPlan(Watchlist(effects=["create", "update"], tags=self._images()), also=also)

    def _ask(self, *args: str) -> CompletedProcess[str]:
        """Run another verb with this command's options."""
        call = self.command.call
        prefix = call.argv[: len(call.argv) - len(self.rest) - 1]
        return self.engine.context.run([*prefix, *args], cwd=call.cwd, stdin=call.read_stdin())

    def _answer(self, *args: str) -> str:
        done = self._ask(*args)
        if done.returncode:
            raise BackoutError(f"Cannot read the Compose project: {redact(done.stderr.strip())}")
        return done.stdout

    def _model(self) -> Json:
        config = ["config", "--format=json", *self.named]
        first = done = self._ask(*config)
        if done.returncode and self.verb not in _BRING_UP:
            # Only a verb that makes containers needs the services' env files.
            done = self._ask(*config, "--no-env-resolution")
        if not done.returncode:
            return dict(json.loads(done.stdout))
        # Some verbs need no file at all: Compose finds a named project by its labels.
        given = self.options.values("-p", "--project-name")
        name = [self.engine.context.env.get("COMPOSE_PROJECT_NAME"), *given][-1]
        if name and self.verb in _BY_LABEL:
            return {"name": name}
        raise BadProject(first.returncode, first.stderr)

    def _folder(self) -> str:
        from_env = self.engine.context.env.get("COMPOSE_FILE", "").split(os.pathsep)
        file = [*self.options.values("-f", "--file"), *from_env][0]
        given = self.options.values("--project-directory", "--workdir")
        return os.path.join(self.command.call.cwd, [os.path.dirname(file), *given][-1])

    def _containers_of(self, services: list[str]) -> dict[str, Json]:
        found = self.existing.items()
        return {
            key: each
            for key, each in found
            if each["compose"].get("service") in services
            and each["compose"].get("oneoff") != "True"
        }

    def _one_offs(self) -> dict[str, Json]:
        return {k: x for k, x in self.existing.items() if x["compose"].get("oneoff") == "True"}

    def _image(self, service: str) -> str:
        return tags.normal(self.services[service].get("image") or f"{self.name}-{service}")

    def _images(self) -> list[str]:
        return [self._image(service) for service in self.services]

    def _declared(self, section: str) -> list[str]:
        declared = (self.model.get(section) or {}).values()
        return [each["name"] for each in declared if not each.get("external")]

    def _orphans(self) -> dict[str, Json]:
        asked = self.engine.context.env.get("COMPOSE_REMOVE_ORPHANS", "").lower() in ("1", "true")
        if not (asked or self.args.on("--remove-orphans")):
            return {}
        every = self._answer("--profile=*", "config", "--services") if self.services else ""
        known = self._containers_of(every.split())
        return {key: each for key, each in self.existing.items() if key not in known}

    def _bring_up(self) -> CallPlan:
        one_off = self.verb == "run"
        services = [name for name in self.services if not (one_off and name in self.named)]
        found = self._containers_of(services)
        orphans = self._orphans()
        watch = Watchlist(
            effects=["create", "update", "delete"],
            containers=found | orphans,
            volumes=self._declared("volumes"),
            networks=self._declared("networks"),
            tags=self._images(),
            project=self.name,
            services=services,
            folder=self._folder(),
            label=f"backout.call={self.command.call.id}" if one_off else "",
        )
        gate = older_containers(self.engine, self._to_be_replaced(found) | orphans)
        if self.args.on("-y", "--yes") and self.engine.volumes(watch.volumes):
            gate.append("any volume whose settings changed, and its data")
        argv = self.command.adding(f"--label={watch.label}", self.rest) if one_off else None
        return CallPlan(watch, gate, argv)

    def _to_be_replaced(self, found: dict[str, Json]) -> dict[str, Json]:
        """The containers that Compose may recreate or scale away, judged as it judges them."""
        made = self.engine.context.made
        found = {k: each for k, each in found.items() if not made(container_id(self.engine, k))}
        if not found:
            return {}
        wanted = ",".join(self.services)
        hashes = dict(
            map(str.split, self._answer("config", f"--hash={wanted}", *self.named).splitlines())
        )
        images = tags.read(self.engine)
        scales = self.args.words if self.verb == "scale" else self.args.values("--scale")
        scale = {name: size for name, _, size in (each.partition("=") for each in scales)}

        def doomed(container: Json) -> bool:
            labels = container["compose"]
            name = labels["service"]
            service = self.services[name]
            replicas = service.get("scale", (service.get("deploy") or {}).get("replicas", 1))
            if len(self._containers_of([name])) > int(scale.get(name, replicas)):
                return True
            policy = [service.get("pull_policy"), *self.args.values("--pull")][-1]
            builds = self.args.on("--build") or self.verb == "watch" or policy == "build"
            return not self.args.on("--no-recreate") and (
                self.args.on("--force-recreate")
                or self.args.on("--always-recreate-deps")
                or self.args.on("-V", "--renew-anon-volumes")
                or (builds and "build" in service)
                or policy == "always"
                or hashes.get(name) != labels.get("config-hash")
                or images.get(self._image(name), labels.get("image")) != container["image_id"]
            )

        return {key: each for key, each in found.items() if doomed(each)}

    def _with_dependents(self) -> list[str]:
        services = list(self.named)
        for service in services:
            for each in self.existing.values():
                needs = each["compose"].get("depends_on", "").split(",")
                name = each["compose"].get("service")
                if name not in services and service in (need.split(":")[0] for need in needs):
                    services.append(name)
        return services

    def _comes_back(self, container: Json) -> bool:
        """Whether `compose up` here makes it again. Its volumes outlive it."""
        labels = container["compose"]
        theirs, ours = Path(labels.get("project.working_dir", "/")), Path(self._folder())
        here = theirs.is_dir() and ours.resolve().is_relative_to(theirs.resolve())
        service = labels.get("oneoff") == "False" and labels.get("service") in self._every_service
        return here and service

    @cached_property
    def _every_service(self) -> list[str]:
        if not self.named:
            return list(self.services)
        return self._ask("--profile=*", "config", "--services").stdout.split()

    def _take_down(self) -> CallPlan:
        engine, down = self.engine, self.verb == "down"
        doomed = self.existing
        if self.named:
            doomed = self._containers_of(self._with_dependents() if down else self.named)
        elif self.services:
            doomed = self._containers_of(list(self.services))
        # Which one-off containers go differs between versions of Compose.
        doomed = doomed | self._orphans() | self._one_offs()
        if not down and not self.args.on("-s", "--stop"):
            doomed = {key: each for key, each in doomed.items() if each["state"] == "stopped"}
        lost = {key: each for key, each in doomed.items() if not self._comes_back(each)}
        gate, volumes = older_containers(engine, lost), []
        if self.args.on("-v", "--volumes", "--volume"):
            named = (
                [*self._declared("volumes"), *engine.names("volume", self.label)] if down else []
            )
            volumes = list(engine.volumes([*named, *anonymous_volumes(doomed)]))
            gate = volumes_with_data(volumes) + gate
        used = [tags.normal(each["image"]) for each in doomed.values()]
        images = [*self._images(), *used] if self.args.values("--rmi") else []
        if self.args.value("--rmi") == "local":
            images = [tag for tag in images if tag.startswith(f"{self.name}-")]
        gate += removing_images(engine, list(dict.fromkeys(images))).gate if images else []
        watch = Watchlist(
            effects=["update", "delete"],
            containers=doomed,
            volumes=volumes,
            networks=engine.names("network", self.label) if down else [],
            tags=[*self._images(), *used] if self.args.values("--rmi") else [],
        )
        return CallPlan(watch, gate)
