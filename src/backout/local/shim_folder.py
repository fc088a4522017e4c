"""The shims that lead PATH during a step, and the start-up hooks that lie beside them."""

import os
import sys

from backout.local.file_shims import PROGRAMS, shim_text
from backout.local.home import socket_path, without_store_secrets
from backout.local.tools import Tool, all_tools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

MARKER = ".backout-shims"
_PYTHON_HOOKS, _NODE_HOOKS = "python.d", "node.d"
_LARGE_PRIME = 2**64 - 59
"""For a checksum, since `hashlib` is slow to import."""


def real_program(tool: str, path: str) -> str | None:
    for folder in path.split(":"):
        program = os.path.join(folder, tool)
        if os.access(program, os.X_OK) and os.path.isfile(program) and not _holds_shims(folder):
            return os.path.abspath(program)
    return None


def without_shims(env: "Mapping[str, str]") -> dict[str, str]:
    """Also without the storage's secrets, since steps and undos run with what this returns."""
    plain = without_store_secrets(dict(env))
    if "PATH" in plain:
        plain["PATH"] = ":".join(f for f in plain["PATH"].split(":") if not _holds_shims(f))
    if _holds_shims(os.path.dirname(plain.get("BASH_ENV", "/"))):
        del plain["BASH_ENV"]
        if earlier := plain.pop("BACKOUT_BASH_ENV", None):
            plain["BASH_ENV"] = earlier
    if folder := plain.pop("BACKOUT_SHIMS", None):
        for name, (own, gap) in _hook_settings(folder).items():
            if own in plain.get(name, ""):
                plain[name] = plain[name].replace(own + gap, "").replace(own, "")
                if not plain[name]:
                    del plain[name]
    return plain


def step_variables(
    home: str, env: "Mapping[str, str]", ticket: str | None = None
) -> dict[str, str]:
    """What to add to an environment so that its tools are recorded in the ticket's step.

    Ask the worker something first: that brings the list of plugins' tools up to date.
    """
    plain = without_shims(env)
    path = plain.get("PATH", os.defpath)
    folder = shim_folder(home, path)
    added = {
        "PATH": f"{folder}:{path}",
        "BASH_ENV": f"{folder}/env.sh",
        "BACKOUT_HOME": home,
        "BACKOUT_SOCKET": socket_path(home),
        "BACKOUT_SHIMS": folder,
    }
    for name, (own, gap) in _hook_settings(folder).items():
        added[name] = own + (gap + plain[name] if plain.get(name) else "")
    if "BASH_ENV" in plain:
        added["BACKOUT_BASH_ENV"] = plain["BASH_ENV"]
    return added | ({"BACKOUT_STEP": ticket} if ticket else {})


def shim_folder(home: str, path: str) -> str:
    """A folder with a shim for each tool on that PATH, and none for a tool that is missing."""
    tools = [tool for tool in all_tools(home).values() if real_program(tool.name, path)]
    # A reinstalled or upgraded Backout gets new shims, and so does a changed row.
    edition = f"{os.stat(__file__).st_ino:x}-{os.stat(__file__).st_mtime_ns:x}"
    programs = [name for name in PROGRAMS if real_program(name, path)]
    rows = int.from_bytes(repr([*((tool.name, tool.reads) for tool in tools), programs]).encode())
    folder = os.path.join(home, "shims", f"{edition}-{rows % _LARGE_PRIME:x}")
    if not _holds_shims(folder):
        _write_shims(home, folder, tools, programs)
    return folder


def bare_python(module: str, home: str) -> str:
    """A shell command that runs the module's `main`, in a Python that loads nothing else."""
    from shlex import join

    package = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    start = f"import sys; sys.path.append(sys.argv[1]); from {module} import main; main()"
    return join([sys.executable, "-ISc", start, package, home])


def _hook_settings(folder: str) -> dict[str, tuple[str, str]]:
    """For each variable: what goes at its front, and what parts that from the user's value."""
    preload = f"{folder}/{_NODE_HOOKS}/preload.cjs".replace("\\", "\\\\").replace('"', '\\"')
    return {
        "PYTHONPATH": (f"{folder}/{_PYTHON_HOOKS}", ":"),
        "NODE_OPTIONS": (f'--require "{preload}"', " "),
    }


def _holds_shims(folder: str) -> bool:
    return "/shims/" in folder and os.path.exists(os.path.join(folder, MARKER))


def _write_shims(home: str, folder: str, tools: list[Tool], programs: list[str]) -> None:
    import shutil
    import tempfile
    from shlex import quote

    from backout.local import startup
    from backout.local.home import make_private

    make_private(home)
    os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
    python = bare_python("backout.local.shim", home)
    hooks = "".join(
        f'case "${{{name}-}}" in *{quote(own)}*) ;; *) '
        f'export {name}={quote(own)}"${{{name}:+{gap}${name}}}" ;; esac\n'
        for name, (own, gap) in _hook_settings(folder).items()
    )
    files = {
        # A login shell resets PATH, and then reads this.
        "env.sh": f"case $PATH in {quote(folder)}:*) ;; *) PATH={quote(folder)}:$PATH ;; esac\n"
        f"{hooks}"
        'if [ -n "${BACKOUT_BASH_ENV-}" ]; then . "$BACKOUT_BASH_ENV"; fi\n',
        ".ask": f"#!/bin/sh\nexec {bare_python('backout.local.relay', home)}\n",
        MARKER: "",
    }
    keeper = bare_python("backout.local.file_shim", home)
    files |= {name: shim_text(name, home, keeper, MARKER) for name in programs}
    for row in tools:
        tool, reads = row.name, "|".join(map(quote, row.read_verbs))
        files[tool] = (
            f'#!/bin/sh\ncase "${{1-}}" in {reads})\n'
            "  set -f; IFS=:\n  for d in $PATH; do\n"
            f'    [ -x "$d/{tool}" ] && [ -f "$d/{tool}" ] && [ ! -e "$d/{MARKER}" ] &&\n'
            f'      exec "$d/{tool}" "$@"\n  done\nesac\nexec {python} {tool} "$@"\n'
        )
    draft = tempfile.mkdtemp(dir=os.path.dirname(folder))
    for name, text in files.items():
        with open(os.open(f"{draft}/{name}", os.O_CREAT | os.O_WRONLY, 0o700), "wb") as stream:
            stream.write(os.fsencode(text))
    for name in os.listdir(source := startup.__path__[0]):
        place = _PYTHON_HOOKS if name == "sitecustomize.py" else f"{_PYTHON_HOOKS}/{startup.COPY}"
        if name.endswith((".py", ".cjs")):
            place = f"{draft}/{_NODE_HOOKS if name.endswith('.cjs') else place}"
            os.makedirs(place, exist_ok=True)
            shutil.copyfile(f"{source}/{name}", f"{place}/{name}")
    try:
        os.rename(draft, folder)
    except OSError:  # Another step made it first.
        shutil.rmtree(draft)
