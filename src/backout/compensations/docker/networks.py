"""Networks: a created one is removed, and a removed one is made again from its settings."""

from collections.abc import Sequence

from backout.compensations.base import Reversal
from backout.compensations.context import Context
from backout.compensations.docker.compensation import (
    GONE,
    DockerCompensation,
    UndoCommands,
    engine_of,
    listing,
    unselected,
)
from backout.compensations.docker.engine import DockerEngine, Json
from backout.compensations.shared.drift import Several, judge_drift
from backout.compensations.shared.renewed_ids import RenewedIds
from backout.model.change import Finding
from backout.model.errors import BackoutError, FirmConflict

_SWITCHES = {
    "Internal": "--internal",
    "Attachable": "--attachable",
    "Ingress": "--ingress",
    "EnableIPv6": "--ipv6",
    "ConfigOnly": "--config-only",
}
_RANGES = {"Subnet": "--subnet", "IPRange": "--ip-range", "Gateway": "--gateway"}


def created(engine: DockerEngine, network: Json) -> Finding:
    name = network["Name"]
    return engine.finding(
        ["network", "rm", network["Id"]],
        kind=Network.kind,
        id=engine.id_of("network", name),
        effect="create",
        label=f"created network {name}",
        reverse=f"remove network {name}",
        data={"after": network},
    )


def removed(engine: DockerEngine, network: Json) -> Finding:
    name = network["Name"]
    return engine.finding(
        _create_command(network),
        kind=Network.kind,
        id=engine.id_of("network", name),
        effect="delete",
        label=f"removed network {name}",
        reverse=f"create network {name} again",
        lost=("It gets a new id, so stopped containers that used it must be connected again.",),
        data={"before": network},
    )


def _create_command(network: Json) -> list[str]:
    def pairs(flag: str, values: Json | None) -> list[str]:
        return [f"{flag}={key}={value}" for key, value in sorted((values or {}).items())]

    flags = [flag for key, flag in _SWITCHES.items() if network.get(key)]
    flags += pairs("--label", network["Labels"])
    if not network.get("ConfigOnly"):
        flags += [f"--driver={network['Driver']}", f"--scope={network['Scope']}"]
    if source := (network.get("ConfigFrom") or {}).get("Network"):
        return ["network", "create", *flags, f"--config-from={source}", network["Name"]]
    if network.get("EnableIPv4") is False:
        flags.append("--ipv4=false")
    ipam = network["IPAM"]
    flags += [f"--ipam-driver={ipam['Driver']}", *pairs("--ipam-opt", ipam["Options"])]
    for block in ipam["Config"] or []:
        flags += [f"{flag}={block[key]}" for key, flag in _RANGES.items() if block.get(key)]
        flags += pairs("--aux-address", block.get("AuxiliaryAddresses"))
    return ["network", "create", *flags, *pairs("--opt", network["Options"]), network["Name"]]


def _ids(context: Context) -> RenewedIds:
    return RenewedIds(context.blobs, "docker:network:")


class Network(DockerCompensation):
    kind = "docker:network"

    def reversal(self, change: Finding, engine: DockerEngine, force: bool) -> Reversal:
        then = change.data.get("after") or change.data["before"]
        named = engine.networks([then["Name"]])
        same = [named[key] for key in named if _ids(engine.context).same(key, then["Id"])]
        if change.effect == "create":
            return self._removal(engine, same[0], force) if same else GONE
        if not named:
            return Reversal(change.reverse, data=UndoCommands([_create_command(then)]))
        if same or _create_command(then) in map(_create_command, named.values()):
            return Reversal("already there", done=True)
        raise FirmConflict(
            f"Another network named {then['Name']} was made since the step, with other settings. "
            "Remove it first if the earlier one should come back."
        )

    def _removal(self, engine: DockerEngine, network: Json, force: bool) -> Reversal:
        name, key = network["Name"], network["Id"]
        users = engine.containers(f"network={name}", f"network={key}")
        others = unselected(engine, users)
        problem = (
            f"network {name} is used by {listing(others)}, which this rollback leaves in place"
        )
        override = judge_drift([problem] if others else [], Several(others), force=force)
        notes = [f"First disconnects {listing(others)}."] if others else []
        disconnect = [["network", "disconnect", name, each] for each in others]
        return override.reversal(
            f"remove network {name}",
            *notes,
            redo=[removed(engine, network)],
            data=UndoCommands(
                [*disconnect, ["network", "rm", key]],
                {each: users[each] for each in users if each not in others},
            ),
        )

    def undo(
        self, change: Finding, reversal: Reversal, context: Context
    ) -> Sequence[Finding] | None:
        if change.effect == "create":
            return super().undo(change, reversal, context)
        engine = engine_of(change, context)
        key = engine.run(*reversal.data.commands[0]).strip()
        _ids(context).link(key, change.data["before"]["Id"])
        return [created(engine, network) for network in engine.inspect("network", [key])]

    def verify(self, change: Finding, reversal: Reversal, context: Context) -> None:
        if change.effect == "create":
            super().verify(change, reversal, context)
            return
        # `check` would take the network on trust, since the undo made it.
        then = change.data["before"]
        named = engine_of(change, context).networks([then["Name"]])
        if _create_command(then) not in map(_create_command, named.values()):
            raise BackoutError(f"Network {then['Name']} does not read back with its old settings.")
