"""The script that agents' settings call. Its path stays the same when Backout is upgraded."""

import json
import re
from shlex import quote

from backout.local import hook_state as state
from backout.local.agents import AGENTS, agent_named
from backout.local.hook import DEADLINE_SECONDS
from backout.local.hook_shell import AGENT_PID_VARIABLE
from backout.local.shim_folder import bare_python

TIMEOUT_SECONDS = DEADLINE_SECONDS + 20
_OURS = re.compile(r"\[ ! -e (.+/agents/hook'?) \] \|\| exec \1 [\w-]+ \w+", re.S)


def launcher_path(home: str) -> str:
    return state.state_path(home, "hook")


def hook_command(home: str, agent: str, event: str) -> str:
    """With the home deleted no workspace is enabled, so the agent must go on working."""
    script = quote(launcher_path(home))
    return f"[ ! -e {script} ] || exec {script} {agent} {event}"


def is_hook_command(command: object) -> bool:
    """Of any home, since a second one would record every step twice."""
    return isinstance(command, str) and bool(_OURS.fullmatch(command))


def write_launcher(home: str) -> None:
    """If Python cannot even start, the shell denies the tool, in enabled workspaces only.

    A hook with nothing to do starts no Python, but reads its input, or the agent's write may fail.
    """
    python = bare_python("backout.local.hook", home)
    paused = quote(state.state_path(home, "paused"))
    batches = "|".join(
        f"{name}:{event}"
        for name in AGENTS
        for event, kind in agent_named(name).events.items()
        if kind == "batch"
    )
    broken = (
        "Backout itself is broken, so this did not run. Tell the user: reinstalling Backout and "
        'running "backout install" mends it. To go on unrecorded, they run "backout pause" in '
        f"their own terminal, or if that fails too: touch {paused}"
    )
    text = f"""#!/bin/sh
case $1:$2 in {batches})
  [ -e {quote(state.state_path(home, "idle"))} ] && command -p cat >/dev/null && exit 0
esac
{AGENT_PID_VARIABLE}=$PPID {python} "$@" && exit 0
case $1:$2 in
{"".join(_before_a_tool(name, broken) for name in AGENTS)}  *) exit 0 ;;
esac
[ -e {paused} ] && exit 0
here=$(cd "${{project:-.}}" && pwd -P)
records=$(git -C "$here" rev-parse --path-format=absolute --git-common-dir 2>/dev/null)
while IFS= read -r workspace; do
  for place in "$here" "$records"; do
    case $place/ in "$workspace"/*)
      printf '%s\\n' "$answer"; printf '%s\\n' {quote(broken)} >&2; exit 2 ;;
    esac
  done
done < {quote(state.state_path(home))}/"$1"/workspaces
exit 0
"""
    state.write_state(home, "hook", text=text, mode=0o700)


def _before_a_tool(name: str, broken: str) -> str:
    """Some agents show only stderr, and some only their own form of answer."""
    agent = agent_named(name)
    (event,) = (event for event, kind in agent.events.items() if kind == "before")
    markers = "".join(f"${marker}" for marker in agent.hook_markers)
    not_a_stranger = markers and f'[ -n "{markers}" ] || exit 0; '
    project = agent.project_variable and f"${agent.project_variable}"
    answer = quote(json.dumps(agent.answer(event, {"deny": broken})))
    return f"  {name}:{event}) {not_a_stranger}project={project} answer={answer} ;;\n"
