"""Runs a command in a process forked from one that has already imported the CLI.

Imports are most of a command's time, and the tests run thousands of commands to read a ledger.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["backout.cli.group", *(f"backout.cli.commands.{name}" for name in ("log", "rollback"))]
)


def run_forked(arguments, env, cwd, timeout):
    """The exit code, the output and the error output."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        process = _CONTEXT.Process(target=_command, args=(arguments, env, cwd, out, err))
        process.start()
        try:
            process.join(timeout)
            assert process.exitcode is not None, f"backout {arguments} did not end"
        finally:
            process.kill()
        return process.exitcode, out.read_text(errors="replace"), err.read_text(errors="replace")


def _command(arguments, env, cwd, out, err):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for number, path, mode in ((0, os.devnull, "r"), (1, out, "w"), (2, err, "w")):
        with open(path, mode) as stream:
            os.dup2(stream.fileno(), number)
    from backout.cli.entry import main

    sys.argv[1:] = arguments
    main()
