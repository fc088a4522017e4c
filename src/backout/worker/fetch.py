"""Installs Temporal's CLI from conda-forge, once, when PATH has none."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from backout.local.home import fetched_temporal
from backout.local.launch import installed_temporal, locked
from backout.model.errors import BackoutError

PACKAGE = "temporalio-cli 1.7.*"


def temporal_program() -> str:
    """Fetches it if need be. Run from a thread or before the event loop."""
    prefix = Path(fetched_temporal())
    program = prefix / "bin" / "temporal"
    if found := installed_temporal():
        return found
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with locked(f"{prefix}.lock"):
            if not program.exists():
                print(
                    f"backout: fetching Temporal's CLI (about 50 MB) into {prefix}", file=sys.stderr
                )
                draft = prefix.with_name("temporal-draft")
                for folder in (draft, prefix):
                    shutil.rmtree(folder, ignore_errors=True)
                asyncio.run(_install(draft))
                draft.rename(prefix)
    except Exception as error:
        raise BackoutError(
            f'Cannot fetch Temporal\'s CLI: {error}. Install it and put "temporal" on PATH.'
        ) from None
    return str(program)


async def _install(prefix: Path) -> None:
    import rattler

    cache = prefix.with_name("downloads")
    records = await rattler.solve(
        ["conda-forge"],
        [PACKAGE],
        gateway=rattler.Gateway(cache_dir=cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache, show_progress=sys.stderr.isatty())
    shutil.rmtree(cache, ignore_errors=True)


if __name__ == "__main__":
    code = 0
    try:
        temporal_program()
    except BackoutError as error:
        print(f"backout: {error}", file=sys.stderr, flush=True)
        code = error.exit_code
    # The installer's native threads can crash an ordinary interpreter shutdown.
    os._exit(code)
