"""`kill -9` of the caller, the worker and the server, in steps and undos on every system.

`make soak` runs this. Several homes share one moto and one API server, so that their waits overlap.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path

from tests.chaos.systems import NOTING_KUBECTL, SYSTEMS
from tests.support.aws import moto_server
from tests.support.homes import own_home
from tests.support.isolation import RefusingProxy
from tests.support.kubernetes import control_plane
from tests.support.tools import need

VICTIMS = ("caller", "worker", "server")
CASES = [
    (system, work, victim)
    for system in SYSTEMS
    for work, victims in (
        ("run", VICTIMS),
        ("submit", VICTIMS[1:]),
        ("boto3", VICTIMS[1:] if system == "aws" else ()),
        ("rollback", VICTIMS),
    )
    for victim in victims
]
"""A system, a kind of work, and who is killed in it."""


def soak(cases, seed, lanes, proxy, moto, plane, tell=lambda _result: None):
    """One kill for each case, and what came of each. It goes on after a failure."""
    kills = list(enumerate(cases))
    random.Random(seed).shuffle(kills)
    shared = {"seed": seed, "moto": moto.url}
    shared["plane"] = (str(plane.folder), plane.port, plane.tokens)

    def drive(mine):
        with own_home(proxy) as product:
            kubectl = product.home.parent / "bin" / "kubectl"
            kubectl.parent.mkdir()
            kubectl.write_text(NOTING_KUBECTL.format(real=plane.prefix / "bin/kubectl"))
            kubectl.chmod(0o755)
            env = product.using(kubectl.parents[1], aws, KUBECONFIG=str(plane.kubeconfig)).env
            orders = {**shared, "kills": mine, "workspace": str(product.workspace)}
            with subprocess.Popen(
                [sys.executable, "-m", "tests.chaos.lane"],
                cwd=Path(__file__).parents[2],
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            ) as lane:
                started.append(lane)
                with lane.stdin:
                    json.dump(orders, lane.stdin)
                for line in lane.stdout:
                    results.append(result := json.loads(line))
                    tell(result)

    aws, results, started = need("aws2"), [], []
    with ThreadPoolExecutor(lanes) as pool:
        try:
            list(pool.map(drive, (kills[first::lanes] for first in range(lanes))))
        finally:
            for lane in started:
                lane.kill()
    return results


def summary(results):
    landed = Counter(tuple(result["case"]) for result in results if result["landed"])
    rows = [("", *VICTIMS, "in all")]
    for kind in dict.fromkeys(case[:2] for case in CASES):
        counts = [landed[*kind, victim] for victim in VICTIMS]
        rows.append((" ".join(kind), *counts, sum(counts)))
    rows.append(("in all", *map(sum, zip(*(row[1:] for row in rows[1:]), strict=True))))
    lines = [f"{name:20}" + "".join(f"{n:>8}" for n in counts) for name, *counts in rows]
    met = Counter(each for result in results for each in set(result["met"]))
    return "\n".join(lines + [f"{number:,} left {what}" for what, number in met.most_common()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--lanes", type=int, required=True, help="how many homes run at once")
    parser.add_argument("--only", default="", help='words that a case must have: "aws worker"')
    given = parser.parse_args()
    chosen = [case for case in CASES if set(given.only.split()) <= set(case)]
    if not chosen:
        parser.error(f"no case has all of these words: {given.only}")
    began, seen = time.monotonic(), []

    def tell(result):
        seen.append(result)
        if result["failure"]:
            print(f"FAILED {' '.join(result['case'])}, {result['failure']}\n", flush=True)
        if len(seen) % 50 == 0:
            print(f"{len(seen):,} kills in {time.monotonic() - began:.0f} s", flush=True)

    cases, proxy = list(islice(cycle(chosen), given.kills)), RefusingProxy()
    with ExitStack() as servers:
        moto, plane = servers.enter_context(moto_server()), servers.enter_context(control_plane())
        results = soak(cases, given.seed, given.lanes, proxy, moto, plane, tell)
    failed = sum(bool(result["failure"]) for result in results) + len(cases) - len(results)
    print(summary(results))
    print(f"Seed {given.seed}: {failed:,} failed, in {time.monotonic() - began:.0f} s.")
    if proxy.requests:
        print(f"Something tried to leave loopback: {proxy.requests}")
    sys.exit(bool(failed or proxy.requests))


if __name__ == "__main__":
    main()
