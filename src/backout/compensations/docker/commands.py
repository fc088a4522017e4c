"""What each docker command may change. To record another, add a function and a row of `PLANS`."""

import csv
import os
from collections.abc import Callable
from dataclasses import dataclass

from backout.compensations.docker import containers, tags
from backout.compensations.docker.engine import DockerEngine
from backout.compensations.docker.watch import (
    CallPlan,
    Watchlist,
    anonymous_volumes,
    older_containers,
    removed_on_exit,
    volumes_with_data,
)
from backout.compensations.manual import manual
from backout.compensations.recorder import Call
from backout.compensations.shared.arguments import parse
from backout.model.change import Finding

RUN_SWITCHES = (
    "-d --detach --init -i --interactive --no-healthcheck --oom-kill-disable --privileged "
    "-P --publish-all -q --quiet --read-only --rm --sig-proxy -t --tty --use-api-socket "
    "--disable-content-trust"
)


@dataclass(frozen=True)
class DockerCommand:
    call: Call
    engine: DockerEngine
    name: str
    """In its long form: `container run`."""
    args: list[str]

    def adding(self, flag: str, rest: list[str] | None = None) -> list[str]:
        """The whole command line, with a flag put before `rest`, by default all the arguments."""
        at = len(self.call.argv) - len(self.args if rest is None else rest)
        return [*self.call.argv[:at], flag, *self.call.argv[at:]]


def _run(command: DockerCommand) -> CallPlan:
    args = parse(command.args, switches=RUN_SWITCHES, interspersed=False)
    writable = {}
    for spec in args.values("-v", "--volume"):
        source, *rest = spec.split(":")
        if rest and not source.startswith(("/", ".")):
            writable[source] = "ro" not in rest[-1].split(",")
    for fields in csv.reader(args.values("--mount")):
        keys = {key: value for key, _, value in (field.partition("=") for field in fields)}
        name = keys.get("source") or keys.get("src")
        if name and keys.get("type", "volume") == "volume":
            writable[name] = keys.get("readonly", keys.get("ro", "0")) in ("0", "false")

    own = [os.path.join(command.call.cwd, path) for path in args.values("--cidfile")[-1:] if path]
    id_file = own[0] if own else os.path.join(command.call.folder, "container-id")
    watch = Watchlist(
        effects=["create", "update"] if "always" in args.values("--pull") else ["create"],
        volumes=list(writable),
        tags=[tags.normal(image) for image in args.words[:1]],
        # The client refuses a file that exists, and the id in it is someone else's.
        id_file="" if os.path.exists(id_file) else id_file,
    )
    plan = CallPlan(watch, argv=None if own else command.adding(f"--cidfile={id_file}"))
    if args.on("--rm") and command.name == "container run":
        older = command.engine.volumes([name for name in writable if writable[name]])
        why = "Backout keeps no copy of a volume's data."
        plan.also = [manual(f"ran a container that could write to volume {n}", why) for n in older]
    return plan


def _change_state(command: DockerCommand) -> CallPlan:
    valued = "-s --signal -t --time --timeout --detach-keys --checkpoint --checkpoint-dir"
    names = parse(command.args, valued=valued).words
    found = containers.read(command.engine, names[:1] if "rename" in command.name else names)
    doomed = removed_on_exit(found) if command.name.endswith(("stop", "kill")) else {}
    watch = Watchlist(effects=["update", "delete"], containers=found)
    return CallPlan(watch, older_containers(command.engine, doomed))


def _remove_containers(command: DockerCommand) -> CallPlan:
    args = parse(command.args)
    found = containers.read(command.engine, args.words)
    volumes = anonymous_volumes(found) if args.on("-v", "--volumes") else []
    watch = Watchlist(effects=["delete"], containers=found, volumes=volumes)
    return CallPlan(watch, older_containers(command.engine, found) + volumes_with_data(volumes))


def _create_volume(command: DockerCommand) -> CallPlan:
    args = parse(command.args, switches="--help")
    name = [*args.words, *args.values("--name"), ""][0]
    return CallPlan(Watchlist(effects=["create"], prints="volume", expects=name))


def _remove_volumes(command: DockerCommand) -> CallPlan:
    names = list(command.engine.volumes(parse(command.args).words))
    return CallPlan(Watchlist(effects=["delete"], volumes=names), volumes_with_data(names))


def _create_network(command: DockerCommand) -> CallPlan:
    switches = "--attachable --config-only --ingress --internal --ipv4 --ipv6"
    name = parse(command.args, switches=switches).word(0)
    return CallPlan(Watchlist(effects=["create"], prints="network", expects=name))


def _remove_networks(command: DockerCommand) -> CallPlan:
    found = command.engine.inspect("network", parse(command.args).words)
    return CallPlan(Watchlist(effects=["delete"], networks=[each["Name"] for each in found]))


def _tagging(references: list[str]) -> CallPlan:
    watched = list(map(tags.normal, references))
    return CallPlan(Watchlist(effects=["create", "update"], tags=watched))


def _tag(command: DockerCommand) -> CallPlan:
    """`tag`, `commit` and `import` name the new tag second."""
    valued = "-a --author -c --change -m --message --platform"
    return _tagging(parse(command.args, valued=valued).words[1:2])


def _pull(command: DockerCommand) -> CallPlan:
    args = parse(command.args, valued="--platform")
    plan = _tagging(args.words[:1])
    if args.on("-a", "--all-tags"):
        why = "Which tags it added or moved is not recorded."
        plan.also = [manual(f"pulled every tag of {name}", why) for name in args.words[:1]]
    return plan


def _build(command: DockerCommand) -> CallPlan:
    args = parse(command.args, valued="-t --tag -f --file -o --output -m -c")
    names = args.values("-t", "--tag")
    plan = _tagging(names)
    outputs = ",".join(args.values("-o", "--output")).split(",")
    if args.on("--push") or {"push=true", "type=registry"} & set(outputs):
        plan.also = [pushed(" ".join(names) or "an image")]
    return plan


def pushed(what: str) -> Finding:
    why = "Others may have pulled it, and what the tag pointed at before is not recorded."
    return manual(f"pushed {what} to its registry", why, reversibility="irreversible")


def _load(command: DockerCommand) -> CallPlan:
    return CallPlan(Watchlist(effects=["create", "update"], prints="tags"))


def _remove_images(command: DockerCommand) -> CallPlan:
    return removing_images(command.engine, parse(command.args, valued="--platform").words)


def removing_images(engine: DockerEngine, named: list[str]) -> CallPlan:
    references = set(map(tags.normal, named))
    watched: list[str] = []
    gate = []
    for image in engine.inspect("image", named):
        own = image["RepoTags"] or [image["Id"]]
        going = [tag for tag in own if tag in references] or own
        watched += going
        made = any(engine.context.made(engine.id_of("image-tag", tag)) for tag in going)
        if going == own and not image["RepoDigests"] and not made:
            gate.append(
                f"image {own[0]}, which this task did not make and no registry is known for"
            )
    return CallPlan(Watchlist(effects=["delete"], tags=watched), gate)


def _prune(command: DockerCommand) -> CallPlan:
    engine, noun = command.engine, command.name.split()[0]
    args = parse(command.args, valued="--filter")
    stopped, volumes, networks, images, gate = {}, [], [], [], []
    if noun in ("container", "system"):
        idle = engine.containers("status=created", "status=exited", "status=dead")
        stopped = containers.read(engine, idle)
        gate += older_containers(engine, stopped)
    if noun == "volume" or args.on("--volumes"):
        volumes = engine.names("volume")
        # Containers go first, and may leave more volumes unused.
        freed = [name for each in stopped.values() for name in containers.volumes_of(each)]
        unused = [*engine.names("volume", "dangling=true"), *freed]
        gate += [f"unused {each}" for each in volumes_with_data(unused)]
    if noun in ("network", "system"):
        networks = engine.names("network", "type=custom")
    if noun in ("image", "system"):
        images = list(tags.read(engine))
        if args.on("-a", "--all"):
            gate.append("every image that no container uses")
    watch = Watchlist(
        effects=["delete"], containers=stopped, volumes=volumes, networks=networks, tags=images
    )
    return CallPlan(watch, gate)


_STATE_VERBS = ("start", "stop", "kill", "restart", "pause", "unpause", "rename")
PLANS: dict[str, Callable[[DockerCommand], CallPlan]] = {
    "container run": _run,
    "container create": _run,
    **{f"container {verb}": _change_state for verb in _STATE_VERBS},
    "container rm": _remove_containers,
    "container commit": _tag,
    "volume create": _create_volume,
    "volume rm": _remove_volumes,
    "network create": _create_network,
    "network rm": _remove_networks,
    "image tag": _tag,
    "image import": _tag,
    "image pull": _pull,
    "image build": _build,
    "image load": _load,
    "image rm": _remove_images,
    **{f"{noun} prune": _prune for noun in ("container", "volume", "network", "image", "system")},
}
