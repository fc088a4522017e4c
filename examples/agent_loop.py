"""A plain agent loop whose tools are steps. Run it in a scratch folder."""

from collections.abc import Callable, Iterator
from typing import Any

import backout


def model() -> Iterator[tuple[str, dict[str, Any]]]:
    """Stands in for a language model: the tool calls that it would make."""
    yield "write", {"path": "retry.py", "content": "RETRIES = 3\n"}
    yield "edit", {"path": "retry.py", "old": "TIMEOUT", "new": "DEADLINE"}
    yield "shell", {"command": "sed -i.bak s/3/5/ retry.py"}


def main() -> None:
    with backout.connect_sync() as client:
        task = client.start(title="Tune the retries")
        tools: dict[str, Callable[..., backout.Result]] = {
            "write": task.write,
            "edit": task.edit,
            "shell": task.shell,
        }
        for name, arguments in model():
            try:
                result = tools[name](**arguments)
                print(f"step {result.step}: {', '.join(each.label for each in result.changes)}")
            except backout.BackoutError as error:
                print(error)  # A real loop gives this to the model.
        task.finish()
        print(f"To undo: backout rollback --task {task.id}")


if __name__ == "__main__":
    main()
