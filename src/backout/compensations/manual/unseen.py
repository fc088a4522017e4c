"""Calls to a shimmed tool that write, and that no shim saw."""

import re
from collections.abc import Collection

from backout.compensations.manual.rules import ProgramUse, SideEffect
from backout.compensations.registry import tools
from backout.local.tools import Tool

_VALUED = (
    "--profile --region --endpoint-url --output --query --ca-bundle -n --namespace --context "
    "--kubeconfig --kube-context --cluster --user -s --server --token --as -H --host --config -f "
    "--file -p --project-name --env-file --project --account --configuration --subscription -o"
)
_READ = re.compile(
    r"(?:describe|list|get|head|show|search|lookup|validate|batch-get|filter|print)(?:-.*)?"
    r"|ls|ps|status|history|inspect|logs?|wait|scan|query|tail|presign|version|help|exists|view"
    r"|can-i|whoami|info|read|cat|top|config|configure|login"
)
_LOCAL = frozenset(
    {"init", "fmt", "providers", "config", "configure", "login", "auth", "repo", "dependency"}
)
"""First words that change only files or the tool's own settings."""
_GROUPS = re.compile(
    r"rollout|state|workspace|compose|container|image|volume|network|system|context|buildx|plugin"
)
_WRITE = re.compile(r"(?:create|delete|update|set|add|remove|deploy|start|stop|rm|cp|mv)(?:-.*)?")
_DESTROYS = re.compile(r"(?:delete|terminate|purge)(?:-.*)?|destroy|uninstall|prune|rm|rb")


def tool_of(use: ProgramUse) -> Tool | None:
    named = (tool for tool in tools().values() if use.name in (tool.name, *tool.aliases.split()))
    return next(named, None)


def avoids_shim(use: ProgramUse) -> bool:
    """Whether the text itself shows that the shims on PATH are not used."""
    command = use.command
    return command.words[0] not in tools() or bool(
        {"sudo", "doas", "env -i", "uvx", "pipx run"} & set(command.wrappers)
    )


def effect(use: ProgramUse, tool: Tool, seen: Collection[str]) -> SideEffect | None:
    avoids = avoids_shim(use)
    if tool.name in seen and not avoids and "PATH" not in use.command.assigned:
        return None
    words = use.operands(_VALUED)
    if use.name.startswith(f"{tool.name}-"):  # A subcommand, as a program of its own.
        words.insert(0, use.name.removeprefix(f"{tool.name}-"))
    verb = _writing_verb(tool, words)
    if not verb or any(re.fullmatch(r"--dry-?run(?:=(?!none|false).*)?", arg) for arg in use.args):
        return None
    call = " ".join([tool.name, *verb])
    mails = bool(re.fullmatch(r"ses(?:v2)? send-.*email", " ".join(verb)))
    destroys = (
        any(map(_DESTROYS.fullmatch, verb))
        or use.has("-destroy --delete")
        or (verb[-1] == "down" and use.has("-v --volumes"))
    )
    gate = (
        f"{call} {'sends mail' if mails else 'deletes'}, and this way of calling it is not recorded"
    )
    return SideEffect(
        f"{call} was not recorded",
        f"No shim saw this call, so it has no undo. Call {tool.name} by its bare name to record it."
        if avoids
        else "No shim saw this call. Either it did not run, or PATH was changed before it.",
        irreversible=mails,
        gate=gate if avoids and (mails or destroys) else None,
    )


def _writing_verb(tool: Tool, words: list[str]) -> list[str]:
    """The words that name the operation, or none if it only reads."""
    if not words or words[0] in tool.read_verbs or words[0] in _LOCAL:
        return []
    length = max(tool.verb_words, 2 if _GROUPS.fullmatch(words[0]) else 1)
    if not tool.verb_words:
        verbs = (i for i, w in enumerate(words[:6]) if _READ.fullmatch(w) or _WRITE.fullmatch(w))
        length = next(verbs, 2) + 1
    verb = words[:length]
    if _READ.fullmatch(verb[-1]) or verb[-1] in tool.read_verbs or verb == ["state", "pull"]:
        return []
    return [] if verb == ["workspace", "select"] else [word[:60] for word in verb]
