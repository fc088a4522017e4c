"""`backout run`: one step, with the caller's terminal, environment and signals."""

import os

from backout.local.child import Child
from backout.local.home import find_home, without_store_secrets
from backout.local.shim_folder import step_variables
from backout.local.wire import WorkerError, ask, new_id, retire_first_release, say

NOT_RUN = 125


def run(argv: list[str], task: str | None = None, irreversible: str | None = None) -> int:
    home, ticket, child = find_home(), new_id(), Child()
    try:
        request = {
            "op": "step.begin",
            "ticket": ticket,
            "task": task or os.environ.get("BACKOUT_TASK"),
            "typed": bool(task),
            "cwd": _folder(),
            "argv": argv,
            "irreversible": irreversible,
            "pid": os.getpid(),
            "child": child.pid,
            "terminal": os.isatty(2),
            "env": dict(os.environ),
        }
        retire_first_release(home)
        begun = ask(home, request, meanwhile=child.get_ready)
        added = step_variables(home, os.environ, ticket)
    except (WorkerError, OSError, KeyboardInterrupt) as error:
        child.dismiss()
        say(str(error) or "Interrupted. The command did not run.")
        return NOT_RUN
    child.start(argv, without_store_secrets({**os.environ, **added, "BACKOUT_TASK": begun["task"]}))
    code = child.wait()
    try:
        ending = {"ticket": ticket, "exit_code": code, "env": dict(os.environ)}
        result = ask(home, {"op": "step.end", **ending})
    except WorkerError as error:
        say(f"The command ran, but step {begun['step']} is not closed yet. {error}")
        return code
    if result["violations"]:
        say(result["detail"])
        return NOT_RUN
    return code


def _folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise WorkerError("This folder has been deleted. Go to another, and try again.") from None
