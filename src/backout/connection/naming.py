"""The task that a person means by the start of an id, or by a title."""

import re

from backout.connection.endpoint import Link
from backout.model.errors import BadInput
from backout.model.text import listed, one_line, shorten

_COUNTER = re.compile(r"(?<![0-9a-z])[0-9]{1,5}$")


async def task_named(link: Link, name: str, *, reading: bool = False) -> str:
    """An id. A name that fits no task comes back as it is, for the caller to report."""
    name, store = one_line(name), link.store
    if store is None or store.tasks.has(name):
        return name
    titles = dict.fromkeys(store.tasks.ids(), "")
    titles |= {record.id: record.header.title for record in store.tasks.records()}
    wanted = name.casefold()
    sure = [t for t, title in titles.items() if _starts(t, name) or title.casefold() == wanted]
    loose = [t for t, title in titles.items() if t.startswith(name) or wanted in title.casefold()]
    # On a shared cluster it may be the whole id of another home's task.
    if not loose or await link.describe(name):
        return name
    found = sure or loose
    rivals = [each for each in loose if each in found or each.startswith(name)]
    if len(rivals) == 1 and (sure or reading):
        return rivals[0]
    why = f"fits {len(rivals):,} tasks" if len(rivals) > 1 else "is too loose for this command"
    rows = (f"{each}  {shorten(one_line(titles[each]), 100)}".rstrip() for each in rivals)
    raise BadInput(f'"{name}" {why}. Give --task an id:\n  ' + listed(rows, 10, "\n  "))


def _starts(task: str, name: str) -> bool:
    """`job-1` is more likely a task that does not exist than the start of `job-12`."""
    counter = _COUNTER.search(task)
    return task.startswith(name) and not (counter and counter.start() < len(name))
