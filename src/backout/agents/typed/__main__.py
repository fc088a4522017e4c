"""Started by a hook: the command as JSON on stdin, and the text to show on stdout."""

import asyncio
import sys

from backout.agents.typed.commands import Commands, Typed
from backout.client.api import connect
from backout.model.errors import BackoutError
from backout.model.text import printable


async def _answer(typed: Typed) -> list[str]:
    try:
        async with connect(notice=lambda _text: None) as client:
            return await Commands(client, typed).answer()
    except BackoutError as error:
        return [f"Backout: {error}"]


if __name__ == "__main__":
    lines = asyncio.run(_answer(Typed.model_validate_json(sys.stdin.buffer.read())))
    sys.stdout.buffer.write(printable("\n".join(map(str.rstrip, lines))).encode())
