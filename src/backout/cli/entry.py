"""The entry point. What runs before every step gets by without loading the rest of the CLI."""

import os
import sys


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] == ["run"] and "--" in arguments[:-1]:
        split = arguments.index("--")
        options = dict(zip(arguments[1:split:2], arguments[2:split:2], strict=False))
        if split == 1 + 2 * len(options) and options.keys() <= {"--task", "--irreversible"}:
            from backout.local.run import run

            # Tearing the interpreter down takes a tenth of the step.
            os._exit(
                run(arguments[split + 1 :], options.get("--task"), options.get("--irreversible"))
            )

    if arguments[:1] == ["hook"] and len(arguments) == 2:
        from backout.local.agents import AGENTS

        if arguments[1] in AGENTS:
            from backout.local.home import find_home
            from backout.local.hook import hook

            os._exit(hook(find_home(), arguments[1]))

    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # It was closed, so this gets its number.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    from backout.local.warm import answered

    if (code := answered(arguments)) is not None:
        os._exit(code)

    import atexit
    import gc

    # Searching the imports for cycles, at the start and at the end, takes a fifth of a command.
    if arguments[:1] not in (["worker"], ["mcp"]):  # These live long, and must free their cycles.
        gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from backout.cli.group import run_command

    sys.exit(run_command(arguments))
