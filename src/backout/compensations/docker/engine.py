"""One Docker engine, reached through the user's own client with a pinned connection."""

import json
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from backout.compensations.context import Context
from backout.compensations.recorder import Call
from backout.compensations.shared.arguments import Arguments
from backout.model.change import Finding, Target
from backout.model.errors import BackoutError, TargetUnavailable
from backout.model.text import command_line, redact

Json = dict[str, Any]

_MISSING = re.compile(r"no such (container|volume|network|image|object)|network .* not found", re.I)
_REFUSED = re.compile(r"permission denied|certificate|unauthorized|\btls:", re.I)
_CERTIFICATES = {"--tlscacert": "ca.pem", "--tlscert": "cert.pem", "--tlskey": "key.pem"}
_CONNECTION = ("HOST", "CONTEXT", "CONFIG", "CERT_PATH", "TLS", "TLS_VERIFY")


@dataclass(frozen=True)
class DockerEngine:
    target: Target
    """Its source is `program`, and the client's flags that make the connection."""
    context: Context

    @classmethod
    def of(cls, call: Call, options: Arguments, context: Context) -> "DockerEngine":
        """The engine that this call will reach. `options` are the client's global flags."""
        done = context.run([call.argv[0], *options.without(()), "context", "inspect"], cwd=call.cwd)
        if done.returncode:
            raise BackoutError(f"Cannot tell which Docker engine this is: {done.stderr.strip()}")
        current = json.loads(done.stdout)[0]
        host = current["Endpoints"]["docker"]["Host"]
        source = _source(call, options, context, current["Name"], host)
        unpinned = Target(label=f"Docker engine at {redact(host)}", source=source)
        identity = {"engine": cls(unpinned, context).info()["ID"]}
        return cls(unpinned.model_copy(update={"identity": identity}), context)

    @classmethod
    def pinned(cls, target: Target, context: Context) -> "DockerEngine":
        """The recorded engine. Raises `TargetUnavailable` if its address leads elsewhere."""
        engine = cls(target, context)
        try:
            found = engine.info()["ID"]
        except BackoutError as error:
            cause = "missing credentials for" if _REFUSED.search(str(error)) else "cannot reach"
            raise TargetUnavailable(f"{cause} {target.label}: {error}") from None
        if found != target.identity["engine"]:
            raise TargetUnavailable(
                f"{target.label} is now engine {found}, not the recorded "
                f"{target.identity['engine']}. Point it at that engine and roll back again."
            )
        return engine

    def id_of(self, noun: str, name: str) -> str:
        """A change's id. Names repeat between engines, so it ends with this one's."""
        engine = self.target.identity["engine"].replace(":", "")[:8].lower()
        return f"docker:{noun}:{name}:{engine}"

    def by_hand(self, *commands: Sequence[str]) -> str:
        return " && ".join(command_line(["docker", *self._flags, *each]) for each in commands)

    def finding(self, *commands: Sequence[str], lost: Sequence[str] = (), **fields: Any) -> Finding:
        """A change that these commands undo, but for what is `lost`."""
        undo: Json = {"reversibility": "lossy" if lost else "exact", "notes": lost}
        return Finding(target=self.target, manual_command=self.by_hand(*commands), **undo | fields)

    def run(self, *args: str, missing_ok: bool = False, timeout: float = 60) -> str:
        program = self.context.program(self.target.source["program"], "docker")
        env = self.context.env.items()
        rest = {k: v for k, v in env if k not in [f"DOCKER_{name}" for name in _CONNECTION]}
        done = self.context.run([program, *self._flags, *args], env=rest, cwd="/", timeout=timeout)
        errors = done.stderr.strip().splitlines()
        if done.returncode and not (missing_ok and errors and all(map(_MISSING.search, errors))):
            raise BackoutError(redact(done.stderr.strip()) or f"docker exited {done.returncode}")
        return done.stdout

    def rows(self, *args: str) -> list[Json]:
        return [json.loads(line) for line in self.run(*args, "--format={{json .}}").splitlines()]

    def info(self) -> Json:
        (info,) = self.rows("info")
        # Older clients exit 0 when the engine is down.
        if not info.get("ID"):
            raise BackoutError("; ".join(info.get("ServerErrors") or ["the engine gave no id"]))
        return info

    def inspect(self, noun: str, names: Iterable[str]) -> list[Json]:
        """Those that exist."""
        wanted = [name for name in dict.fromkeys(names) if name]
        if not wanted:
            return []
        return list(json.loads(self.run(noun, "inspect", "--", *wanted, missing_ok=True) or "[]"))

    def volumes(self, names: Iterable[str]) -> dict[str, Json]:
        """Those that exist, by name."""
        return {each["Name"]: each for each in self.inspect("volume", names)}

    def networks(self, names: Collection[str]) -> dict[str, Json]:
        """Those with exactly these names, by id: older engines let two networks share a name."""
        listed = self.rows("network", "ls", "--no-trunc") if names else []
        found = self.inspect("network", [row["ID"] for row in listed if row["Name"] in names])
        return {each["Id"]: each for each in found}

    def names(self, noun: str, *filters: str) -> list[str]:
        """The names of volumes or networks."""
        return self.run(noun, "ls", "--format={{.Name}}", *_filters(filters)).split()

    def containers(self, *filters: str) -> dict[str, str]:
        """The name of each container, by id, running or not."""
        listed = self.run(
            "ps", "-a", "--no-trunc", "--format={{.ID}} {{.Names}}", *_filters(filters)
        )
        return {line.split()[0]: line.split()[-1] for line in listed.splitlines()}

    @property
    def _flags(self) -> list[str]:
        return [f"{name}={value}" for name, value in self.target.source.items() if name[0] == "-"]


def _filters(filters: Iterable[str]) -> list[str]:
    return [f"--filter={each}" for each in filters]


def _source(call: Call, options: Arguments, context: Context, name: str, host: str) -> Json:
    env = context.env

    def path(flag: str, default: str) -> str:
        return os.path.join(call.cwd, [default, *options.values(flag)][-1])

    config = path("--config", env.get("DOCKER_CONFIG") or f"{env.get('HOME', '')}/.docker")
    source = {"program": call.argv[0], "--config": config}
    if name != "default":
        return {**source, "--context": name}
    source["--host"] = host
    verify = options.values("--tlsverify") or (["true"] if env.get("DOCKER_TLS_VERIFY") else [])
    if verify or options.on("--tls") or env.get("DOCKER_TLS"):
        source |= {"--tlsverify": verify[-1]} if verify else {"--tls": "true"}
        for flag, file in _CERTIFICATES.items():
            found = path(flag, os.path.join(env.get("DOCKER_CERT_PATH") or config, file))
            if os.path.exists(found):
                source[flag] = found
    return source
