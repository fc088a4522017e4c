"""What a command's text says about effects that no capture sees."""

import os
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from backout.compensations.manual import (
    containers,
    databases,
    git,
    machine,
    manual,
    network,
    packages,
    scripts,
    unseen,
)
from backout.compensations.manual.inputs import Place, WaitingInput
from backout.compensations.manual.rules import ProgramUse, SideEffect
from backout.local.shell_syntax import Command, Script
from backout.local.shell_text import parse
from backout.model.change import Finding
from backout.model.text import command_line, redact, shorten
from backout.planning.safe.commands import safe_command
from backout.planning.safe.prose import names_in, safe_words
from backout.store.tickets import Ticket

MAX_ITEMS = 50

_BY_NAMES = {**packages.RULES, **machine.RULES, **databases.RULES, **network.RULES}
_RULES = {name: rule for names, rule in _BY_NAMES.items() for name in names.split()}
_IN_CONTAINERS = frozenset(" ".join([*databases.RULES, "curl wget http https xh ssh"]).split())
"""The programs whose harm reaches past a container's own files."""
_TASK_RUNNERS = frozenset({"npm", "yarn", "pnpm", "bun", "make", "just"})
_UNREAD = SideEffect(
    "part of a command was not reviewed",
    "It is too long or too deeply nested, or has too many effects to list. Read it yourself.",
)


def gate_for(
    command: str,
    cwd: str | None = None,
    workspace: str | None = None,
    captured: Collection[int] = (),
) -> str | None:
    """Why a person must approve the command before it runs, if they must.

    `captured` has the positions of the commands that reach only databases with a copy.
    """
    effects = _effects(parse(command), Place(cwd, workspace or cwd), captured=captured)
    gates = (effect.gate for _, effect in effects if effect.gate)
    return "; ".join(list(dict.fromkeys(map(_public, gates)))[:5]) or None


def gate_for_call(argv: Sequence[str], cwd: str, pid: int | None, ticket: Ticket) -> str | None:
    """The same for what a shim's call runs in a container, unless its step was asked about it."""
    step, captured = ticket.order, (ticket.before or {}).get("captured", ())
    if step.irreversible or not argv:
        return None
    command = Command("")
    command.words = list(argv)
    fed = (WaitingInput(pid),) if pid else ()
    if not (effect := _gated_inside(ProgramUse.of(command, Place(cwd, fed=fed)), 0)):
        return None
    text = step.command or ""
    place = Place(step.cwd or cwd)
    asked = (typed for typed, its in _effects(parse(text), place, captured=captured) if its.gate)
    return None if any(_may_be(typed, argv) for typed in asked) else _public(effect.gate or "")


def _may_be(typed: Command, argv: Sequence[str]) -> bool:
    """Whether a command that waited could have led to these arguments."""
    if ProgramUse.of(typed).name in _TASK_RUNNERS:
        return True
    if os.path.basename(typed.words[0]) != os.path.basename(argv[0]):
        return False
    rest = iter(argv[1:])
    fixed = (word for word in typed.words[1:] if not set(word) & set("$`*?~{"))
    return all(word in rest for word in fixed)


def review(
    command: str,
    cwd: str,
    seen: Collection[str],
    workspace: str | None = None,
    captured: Collection[int] = (),
) -> list[Finding]:
    """The manual changes for a command that ran. `seen` names the tools whose calls a shim saw."""
    script = parse(command)
    scripts.note_python_path(command, script)
    place = Place(cwd, workspace or cwd)
    found: dict[str, Finding] = {}
    for source, effect in [
        *_effects(script, place, cwd, seen, captured=captured),
        *_left_running(script),
    ]:
        if len(found) == MAX_ITEMS:
            script.cut = True
            break
        if effect.label not in found or effect.irreversible:
            found[effect.label] = _finding(effect, source.words)
    return [*found.values(), *([_finding(_UNREAD, [])] if script.cut else [])]


def _effects(
    script: Script,
    place: Place,
    cwd: str | None = None,
    seen: Collection[str] = (),
    depth: int = 0,
    captured: Collection[int] = (),
) -> Iterator[tuple[Command, SideEffect]]:
    """Without `cwd`, it leaves out what only the list after a step needs."""
    for position, command in enumerate(script.commands):
        place.note_variables(command)
        if command.words and position not in captured:
            use = ProgramUse.of(command, place)
            applies = place.within != "container" or use.name in _IN_CONTAINERS | _TASK_RUNNERS
            effect = _effect(use, cwd, seen) if applies else None
            if not (effect and effect.gate) and (inner := _gated_inside(use, depth)):
                effect = (
                    replace(inner, label=effect.label) if effect and use.name == "ssh" else inner
                )
            if effect:
                yield command, effect
            if place.within == "here" and (shared := containers.shared_folders(use)):
                place = replace(place, mounts=(*shared, *place.mounts)[:20])
        place.note_writes(command)
    script.cut |= place.budget.nested < 0


def _effect(use: ProgramUse, cwd: str | None, seen: Collection[str]) -> SideEffect | None:
    if use.has("--help -help") or use.args == ["--version"]:
        return None
    if use.name == "git":
        return git.effect(use, cwd)
    # A plugin that records one of these programs does not take away its gates.
    if use.name not in _RULES and (tool := unseen.tool_of(use)):
        return unseen.effect(use, tool, seen)
    if use.name in _TASK_RUNNERS and (effect := databases.scripted_migration(use)):
        return effect
    rule = _RULES.get(use.name)
    found = rule(use) if rule else None
    return found or (scripts.effect(use, cwd) if cwd else None)


def _gated_inside(use: ProgramUse, depth: int) -> SideEffect | None:
    """What would wait here also waits when it runs over ssh or in a container, with no shims."""
    place, outer = use.place, use.command
    if use.name == "ssh":
        host, text = network.remote_command(use)
        where, inside = f"on {host}", replace(place, within="ssh", is_this_machine=False, mounts=())
    elif words := containers.command_in(use):
        text = shlex.join(words)
        if piped := outer.input or (outer.piped_text() or "").replace("\\n", "\n"):
            text += f" <<< {shlex.quote(piped)}"
        own = [*containers.shared_folders(use), place.path(outer, ".")]
        where, inside = (
            "in a container",
            replace(
                place,
                within="container",
                is_this_machine=place.is_this_machine and not containers.is_cluster(use),
                mounts=(*own, *place.mounts) if place.within == "here" else (),
            ),
        )
    else:
        return None
    place.budget.nested -= 1
    if depth > 3 or place.budget.nested < 0:
        return None
    inside = replace(inside, fed=tuple(place.stdin(outer)), variables=dict(place.variables))
    script = parse(text)
    for command in script.commands:
        command.wrappers.append("env -i")
    found = next((each for _, each in _effects(script, inside, depth=depth + 1) if each.gate), None)
    return found and replace(found, gate=f"{where}, {found.gate}")


def _left_running(script: Script) -> Iterator[tuple[Command, SideEffect]]:
    running: list[Command] = []
    for command in script.commands:
        name = command.words[0] if command.words else ""
        if name in ("wait", "kill", "pkill") and not command.background:
            running.clear()
        elif name and name != "cd" and (command.background or "setsid" in command.wrappers):
            running.append(command)
    for command in running:
        name = shorten(os.path.basename(command.words[0]), 60)
        why = "It may still be running, and the files that it changes later are not in this step."
        yield (
            command,
            SideEffect(f"left {name} running in the background", why, ["pgrep", "-fl", name]),
        )


def _finding(effect: SideEffect, words: list[str]) -> Finding:
    suggestion = command_line(effect.suggestion) if effect.suggestion else None
    # A suggestion with an unexpanded variable or a hidden secret would not work when pasted.
    if suggestion and (len(suggestion) > 2000 or {"$", "`"} & set(suggestion)):
        suggestion = None
    label = _public(effect.label)
    finding = manual(
        label,
        effect.why,
        command=suggestion if suggestion and redact(suggestion) == suggestion else None,
        reversibility="irreversible" if effect.irreversible else "manual",
        details=redact(command_line(word[:1000] for word in words[:100])[:2000]),
    )
    # A rule that does not know an option may take its value for a host or a package.
    safe = safe_words(label, names_in(safe_command(command_line(words[:100]))))
    return finding.model_copy(update={"safe_label": safe})


def _public(text: str) -> str:
    return shorten(redact(text[:1000]), 200)
