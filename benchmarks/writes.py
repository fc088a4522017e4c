"""The rows that time a write to infrastructure through a shim."""

import shutil
import subprocess
from contextlib import contextmanager

from benchmarks.bench import Home
from benchmarks.measure import Row, interleave
from tests.support.gcloud import google
from tests.support.kubernetes import control_plane
from tests.support.product import BACKOUT


@contextmanager
def _open_step(home, workspace):
    """The environment of a step that stays open meanwhile."""
    command = [BACKOUT, "run", "--", "sh", "-c", "env -0; echo; read -r _ || true"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=workspace, env=home.env, **pipes) as step:
        variables = step.stdout.readline().split("\0")[:-1]
        yield Home(home.folder, dict(each.split("=", 1) for each in variables))


async def _compare(bench, env, tool, arguments, rounds):
    """`arguments` takes a number that no other call has had."""
    home, workspace = Home((await bench.home("commands")).folder, env), bench.tree(1).root
    real, calls = shutil.which(tool, path=env["PATH"]), iter(range(1, 1000))
    with _open_step(home, workspace) as step:
        times = await interleave(
            rounds,
            lambda _: step.run(tool, *arguments(next(calls)), cwd=workspace),
            lambda _: home.run(real, *arguments(next(calls)), cwd=workspace),
            warm_up=1,
        )
    if (found := home.changes(workspace)) <= rounds:
        raise RuntimeError(f"Backout recorded {found} changes in {rounds + 1} calls of {tool}")
    return times


async def kubectl(bench):
    with control_plane() as plane:
        path = f"{plane.prefix / 'bin'}:{bench.env['PATH']}"
        env = {**bench.env, "PATH": path, "KUBECONFIG": str(plane.kubeconfig)}
        make = ["kubectl", "create", "deployment", "web", "--image=nginx"]
        subprocess.run(make, env=env, check=True, capture_output=True)

        def scale(number):
            return "scale", "deployment/web", f"--replicas={number % 5 + 2}"

        ours, real = await _compare(bench, env, "kubectl", scale, bench.sizes.rounds)
    return [Row("`kubectl scale` through a shim", ours, "the real tool", real, 2.0)]


async def gcloud(bench):
    def create(number):
        return "pubsub", "topics", "create", f"topic-{number}"

    with google() as cloud:
        env, rounds = cloud.env(bench.env), bench.sizes.applies
        ours, real = await _compare(bench, env, "gcloud", create, rounds)
    return [Row("`gcloud pubsub topics create` through a shim", ours, "the real tool", real, 3.0)]
