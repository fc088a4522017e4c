"""The commands of a step's text that change a database, with the databases that each reaches."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from backout.compensations.manual import aims, databases, projects
from backout.compensations.manual.aims import Aim
from backout.compensations.manual.inputs import Place
from backout.compensations.manual.rules import ProgramUse, SideEffect
from backout.compensations.manual.variables import Unsure, Variables
from backout.local.shell_text import parse
from backout.model.text import one_line, redact, shorten

_RULES = {name: rule for names, rule in databases.RULES.items() for name in names.split()}
_UNREAD = "Backout could not read its settings"
_RUNNERS = ("npm", "yarn", "pnpm", "bun")
_PROGRAMS = re.compile("|".join(map(re.escape, [*_RULES, *_RUNNERS])))
_BESIDE_THE_TOOL = re.compile(
    r"(?:echo|true|sleep|rm|mkdir|cd|set|export|source|\.)(?: .*)?"
    r"|(?:prisma|drizzle-kit) generate.*|(?:node|tsx|ts-node|bun) \S*seed\S*"
)


@dataclass(frozen=True)
class DatabaseUse:
    position: int
    """Among the commands of the parsed text."""
    destroys: bool
    aims: list[Aim] | None
    """None if that is in doubt."""
    doubt: str = ""
    """Why it is."""


def database_uses(text: str, cwd: str, workspace: str, env: Mapping[str, str]) -> list[DatabaseUse]:
    """`env` is the step's. An empty one is taken to be unknown."""
    found: list[DatabaseUse] = []
    if not _PROGRAMS.search(text):
        return found
    for position, use, variables in _commands(text, Place(cwd, workspace), Variables(env)):
        if effect := _effect(use):
            try:
                found.append(DatabaseUse(position, bool(effect.gate), _aims(use, variables, 0)))
            except Exception as error:  # Settings may be wrong in any way, and then show nothing.
                why = isinstance(error, Unsure) and str(error)
                doubt = f"which database it reaches is not certain: {why or _UNREAD}"
                doubt = one_line(shorten(redact(doubt), 300))
                found.append(DatabaseUse(position, bool(effect.gate), None, doubt))
    return found


def _commands(
    text: str, place: Place, variables: Variables
) -> Iterator[tuple[int, ProgramUse, Variables]]:
    script = parse(text)
    variables.note_text(text)
    variables.are_known &= not script.cut
    for position, command in enumerate(script.commands):
        place.note_variables(command)
        use = ProgramUse.of(command, place) if command.words else None
        if use:
            yield position, use, variables
        variables.note(use, command.values)
        place.note_writes(command)


def _effect(use: ProgramUse) -> SideEffect | None:
    if use.name in _RUNNERS:
        return databases.scripted_migration(use)
    return _RULES[use.name](use) if use.name in _RULES else None


def _aims(use: ProgramUse, variables: Variables, depth: int) -> list[Aim]:
    inner = variables.within(use)
    if set(use.place.path(use.command, ".")) & set("$`*") or "xargs" in use.command.wrappers:
        raise Unsure("its folder or its arguments are known only once the step runs")
    if use.name in _RUNNERS:
        return _of_script(use, inner, depth)
    if use.name in projects.TOOLS:
        return projects.of_tool(use, inner)
    return aims.of_client(use, variables, inner)


def _of_script(use: ProgramUse, variables: Variables, depth: int) -> list[Aim]:
    """A script of package.json. Each of its commands must be known, and one must be a tool."""
    folder = use.place.path(use.command, ".")
    scripts = json.loads(variables.read(os.path.join(folder, "package.json")))["scripts"]
    name, *rest = use.args[1:] if use.args[0] in ("run", "run-script") else use.args
    # Bun reads .env files of its own choice, and npm takes options that come before `--`.
    if depth > 3 or use.name == "bun" or (use.name == "npm" and rest[:1] not in ([], ["--"])):
        raise Unsure("Backout does not follow how this script is run")
    own = f"{scripts[name]} {shlex.join(word for word in rest if word != '--')}"
    text = "\n".join([scripts.get(f"pre{name}", ""), own, scripts.get(f"post{name}", "")])
    found: list[Aim] = []
    for _, each, seen in _commands(text, replace(use.place, folder=folder), variables):
        if _effect(each) or each.name in _RUNNERS[:3]:
            found += _aims(each, seen, depth + 1)
        elif not _BESIDE_THE_TOOL.fullmatch(" ".join([each.name, *each.args])):
            raise Unsure(f"its script also runs {each.name}")
    if not (found or depth):
        raise Unsure("its script runs no tool that Backout knows")
    return found
