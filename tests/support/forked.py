"""Runs a command in a process forked from one that has already imported the CLI.

Imports are most of a command's time, and the tests run thousands of commands to read a ledger.
"""

import multiprocessing.forkserver
import os
import sys
import tempfile
import time
from contextlib import chdir
from functools import cache
from pathlib import Path


@cache
def _context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.preloaded"])
    # The server imports from its working folder, and a test's may have a `tests` of its own.
    with chdir(Path(__file__).parents[2]):
        multiprocessing.forkserver.ensure_running()
    return context


def run_forked(arguments, env, cwd, timeout):
    """The exit code, the output and the error output."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        process = _context().Process(target=_command, args=(arguments, env, cwd, out, err))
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
    time.tzset()
    os.chdir(cwd)
    for number, path, mode in ((0, os.devnull, "r"), (1, out, "w"), (2, err, "w")):
        with open(path, mode) as stream:
            os.dup2(stream.fileno(), number)
    from backout.cli.entry import main

    sys.argv[1:] = arguments
    main()
