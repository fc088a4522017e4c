"""The rows about large files and large steps. Each has a home of its own."""

import json
import random
import shutil
from functools import partial

from benchmarks.measure import Row, timed
from benchmarks.trees import FIRST_LINE

EDITS = 10


def _log(chance, size):
    """A web server's, in which every line has its own time, address and request id."""
    paths = [f"/api/v1/{name}" for name in ("orders", "users", "cart", "search", "items", "login")]
    lines, second = bytearray(), 0.0
    while len(lines) < size:
        second += chance.expovariate(50)
        lines += (
            f"2025-03-04T{second // 3600:02.0f}:{second // 60 % 60:02.0f}:{second % 60:06.3f}Z "
            f"INFO server.access 10.0.{chance.randrange(4)}.{chance.randrange(256)} "
            f'"GET {chance.choice(paths)}/{chance.randrange(100_000)} HTTP/1.1" '
            f"{chance.choice([200] * 8 + [404, 500])} bytes={chance.randrange(20_000)} "
            f"ms={chance.lognormvariate(3, 1):.1f} request={chance.getrandbits(64):016x}\n"
        ).encode()
    return bytes(lines[:size])


async def _stored(bench, content, script):
    """All that the store grew by, with the first copy. The steps are then undone."""
    home, folder = await bench.home(bench.name("copies")), bench.tree(1).root
    (folder / "large").write_bytes(content)
    before = home.store_bytes()
    for number in range(EDITS):
        home.backout("run", "--", "sh", "-ec", script.format(number), cwd=folder)
    grown = home.store_bytes() - before
    _undo_all(home, folder)
    if (folder / "large").read_bytes() != content:
        raise RuntimeError("The rollback did not restore the large file")
    home.backout("down")
    return [grown / 1e6]


def _undo_all(home, folder):
    planned = json.loads(home.backout("rollback", "all", "--json", cwd=folder))
    home.backout("confirm", planned["rollback"], "--plan", planned["plan"], cwd=folder)


async def appends(bench):
    size, chance = max(bench.sizes.large_file_mb // 20, 2), random.Random(0)
    log, noise = _log(chance, size * 10**6), chance.randbytes(size * 10**6)
    append, insert = "echo line {} >> large", "sed -i '1i line {}' large"
    cases = (
        (f"Stored for ten appends to a {size} MB log", log, append, 25),
        ("The same for ten inserts at its start", log, insert, 25),
        ("The same for ten appends to random bytes", noise, append, None),
    )
    return [
        Row(work, await _stored(bench, content, script), limit=limit, unit="MB")
        for work, content, script, limit in cases
    ]


async def large_undo(bench):
    home, tree = await bench.home(bench.name("copies")), bench.tree(bench.sizes.trees[-1] // 2)
    script = "find . -name '*.py' -exec sed -i '1s/0/1/' {} +"
    home.backout("run", "--", "sh", "-ec", script, cwd=tree.root)
    if tree.file(0).read_text().startswith(FIRST_LINE):
        raise RuntimeError("The step changed nothing")
    home.reset_peak_memory()
    worker = home.endpoint()["worker"]
    took = await timed(partial(_undo_all, home, tree.root))
    peak = home.memory_mb("VmHWM")
    if home.endpoint()["worker"] != worker:
        raise RuntimeError("The worker was replaced, so its peak is not known")
    if not all(tree.file(n).read_text().startswith(FIRST_LINE) for n in range(tree.size)):
        raise RuntimeError("The rollback did not restore every file")
    home.backout("down")
    shutil.rmtree(tree.root)
    return [
        Row(f"Worker's peak, undoing a step of {tree.size:,} files", [peak], limit=250, unit="MB"),
        Row("The time of that undo", [took]),
    ]
