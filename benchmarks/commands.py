"""The rows that time whole processes: `backout run`, hooks and shims."""

import json
import os
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import jsonschema

from benchmarks.bench import Home, once
from benchmarks.measure import Row, interleave, less, timed
from tests.support.kubernetes import control_plane

GIT = "shadow `git add` + `commit`"
SMALL, MIDDLE, LARGE = range(3)


async def _first_capture(home, tree):
    """Backout's time and git's. Each starts with nothing left to write to disk."""
    times = []
    for act in (partial(home.backout, "run", "--", "true", cwd=tree.root), tree.checkpoint):
        times.append(await timed(act))
        os.sync()
    return times


@once
async def _workspace(bench, size):
    """A tree that both have captured. The large one has a home to itself, to see its memory."""
    home = await bench.home("large" if size == LARGE else "commands")
    tree = bench.tree(bench.sizes.trees[size])
    return home, tree, await _first_capture(home, tree)


def append(path):
    return "sh", "-c", 'echo "# one more line" >> "$0"', str(path)


async def _runs(bench, *sizes):
    """For each size, Backout's overhead and git's, all in the same rounds."""
    return await runs_in(bench, [(await _workspace(bench, size))[:2] for size in sizes])


async def runs_in(bench, places):
    contenders = []
    for home, tree in places:

        def bare(number, home=home, tree=tree):
            home.run(*append(tree.file(3 * number)), cwd=tree.root)

        def ours(number, home=home, tree=tree):
            home.backout("run", "--", *append(tree.file(3 * number)), cwd=tree.root)

        def git(number, bare=bare, tree=tree):
            bare(number)
            tree.checkpoint()

        contenders += [bare, ours, git]
    times = await interleave(bench.sizes.rounds, *contenders)
    for home, tree in places:
        _expect_changes(home, tree, bench.sizes.rounds)
    return [
        (less(times[at + 1], times[at]), less(times[at + 2], times[at]))
        for at in range(0, len(times), 3)
    ]


def _expect_changes(home, tree, rounds):
    if (found := home.changes(tree.root)) < rounds:
        raise RuntimeError(f"Backout recorded {found} changes in {rounds} rounds")


def _run_row(bench, size, ours, git, limit):
    work = f"`backout run` of a one-file change, {bench.sizes.trees[size]:,} files"
    return Row(work, ours, GIT, git, limit)


async def run(bench):
    ((ours, git),) = await _runs(bench, MIDDLE)
    return [_run_row(bench, MIDDLE, ours, git, 0.9)]


async def run_large(bench):
    small, large = await _runs(bench, SMALL, LARGE)
    row, own = _run_row(bench, LARGE, *large, 0.2), f"Backout at {bench.sizes.trees[SMALL]:,} files"
    return [_run_row(bench, SMALL, *small, None), row, Row(row.work, row.ours, own, small[0], 1.25)]


async def hook(bench):
    home, tree, _ = await _workspace(bench, MIDDLE)
    agent = Home(home.folder, {**home.env, "CLAUDECODE": "1", "CLAUDE_PROJECT_DIR": str(tree.root)})
    home.backout("install", "claude-code", cwd=tree.root)
    hooks = json.loads(Path(home.env["HOME"], ".claude/settings.json").read_text())["hooks"]

    def fire(name, **fields):
        """As Claude Code does: the installed command, through a shell."""
        event = {"hook_event_name": name, "session_id": "bench", "cwd": str(tree.root), **fields}
        command = hooks[name][0]["hooks"][0]["command"]
        agent.run("sh", "-c", command, cwd=tree.root, stdin=json.dumps(event).encode())

    def edit(number):
        with tree.file(number).open("a") as stream:
            stream.write("# one more line\n")

    def both(number):
        given = {"file_path": str(tree.file(number)), "old_string": "a", "new_string": "b"}
        call = {"tool_name": "Edit", "tool_input": given, "tool_use_id": bench.name("call")}
        fire("PreToolUse", **call, prompt_id="turn")
        edit(number)
        fire("PostToolUse", **call, prompt_id="turn", tool_response={})
        return call

    def all_three(number):
        fire("PostToolBatch", tool_calls=[both(number)], prompt_id="turn")

    def git(number):
        edit(number)
        tree.checkpoint()

    fire("SessionStart", source="startup")
    fire("UserPromptSubmit", prompt="edit some files", prompt_id="turn")
    bare, *times = await interleave(bench.sizes.rounds, edit, both, all_three, git)
    _expect_changes(home, tree, 2 * bench.sizes.rounds)
    two, three, checkpoint = (less(each, bare) for each in times)
    return [
        Row(f"A hooked edit (all three hooks), {tree.size:,} files", three, GIT, checkpoint, 1.0),
        Row("The same, without the hook after a batch of calls", two, GIT, checkpoint),
    ]


def _capture_row(tree, times):
    ours, git = map(list, zip(*times, strict=True))
    return Row(f"First capture, {tree.size:,} files", ours, "git's first checkpoint", git, 0.4)


async def capture(bench):
    home, tree, first = await _workspace(bench, MIDDLE)
    times = [first]
    while len(times) < bench.sizes.first_captures:
        times.append(await _first_capture(home, bench.tree(tree.size)))
    return [_capture_row(tree, times)]


async def capture_large(bench):
    _, tree, first = await _workspace(bench, LARGE)
    return [_capture_row(tree, [first])]


async def memory(bench):
    home, tree, _ = await _workspace(bench, LARGE)
    home.backout("gc")  # The worker's daily one reads the whole index.
    peak, size = home.memory_mb("VmHWM"), bench.sizes.large_file_mb
    (home.folder / "settings.toml").write_text(f"[files]\nmax_file_mb = {2 * size}\n")
    home.backout("run", "--", "true", cwd=tree.root)
    home.reset_peak_memory()
    before, stored = home.memory_mb("VmRSS"), home.store_bytes()
    home.backout("run", "--", "sh", "-c", f"head -c {size}MB /dev/urandom > big", cwd=tree.root)
    if home.store_bytes() - stored < size * 1e6:
        raise RuntimeError("Backout did not copy the large file")
    growth = home.memory_mb("VmHWM") - before
    home.backout("run", "--", "rm", "big", cwd=tree.root)
    return [
        Row(f"Worker's peak memory, {tree.size:,} files", [peak], limit=250, unit="MB"),
        Row(f"Its growth while it copies a {size:,} MB file", [growth], limit=10, unit="MB"),
    ]


async def _in_a_step(bench, workspace, script):
    """A script's times as a step, and by itself. The step's own cost is in the first."""
    home, command = await bench.home("commands"), ("sh", "-ec", script)
    return await interleave(
        bench.sizes.first_captures,
        lambda _: home.backout("run", "--", *command, cwd=workspace),
        lambda _: home.run(*command, cwd=workspace),
        warm_up=1,
    )


async def removes(bench):
    calls = bench.sizes.undone_steps
    script = (
        f"mkdir -p out/obj; for n in $(seq {calls}); do : > out/obj/$n.o; rm out/obj/$n.o; done"
    )
    ours, bare = await _in_a_step(bench, bench.tree(100).root, script)
    added = [each / calls for each in less(ours, bare)]
    return [Row(f"Added to each of a step's {calls:,} calls of `rm`", added, limit=2)]


async def test_run(bench):
    """jsonschema ships its own tests. Those that need its repository or a network are left out."""
    workspace, files = (
        bench.tree(1).root,
        ["cli", "format", "exceptions", "types", "utils", "validators"],
    )
    shutil.copytree(Path(jsonschema.__file__).parent, workspace / "jsonschema")
    named = [
        f"jsonschema/tests/test_{name}.py" for name in files[-bench.sizes.first_captures - 1 :]
    ]
    script = shlex.join([sys.executable, "-m", "pytest", "-q", *named])
    ours, bare = await _in_a_step(bench, workspace, f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {script}")
    return [Row("jsonschema's tests under pytest, as a step", ours, "the same, alone", bare, 1.1)]


async def shim(bench):
    with control_plane() as plane:
        path = f"{plane.prefix / 'bin'}:{bench.env['PATH']}"
        env = {**bench.env, "PATH": path, "KUBECONFIG": str(plane.kubeconfig)}
        home = Home((await bench.home("commands")).folder, env)
        found = home.backout("run", "--", "which", "kubectl", cwd=bench.tree(1).root)
        ours, real = await interleave(
            bench.sizes.rounds,
            lambda _: home.run(found.strip(), "get", "namespaces"),
            lambda _: home.run(shutil.which("kubectl", path=path), "get", "namespaces"),
        )
    return [Row("A read through a shim (`kubectl get`)", ours, "the real tool", real, 1.3)]
