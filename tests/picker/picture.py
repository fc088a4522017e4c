"""Runs the picker's tests, and turns the screens that they pass through into pictures.

`python -m tests.picker.picture` renews the README's. With a folder, it saves every screen there.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.browser import browser

HERE = Path(__file__).parent


def main(folder=None):
    with tempfile.TemporaryDirectory() as shots:
        only = [] if folder else ["-k", "django and size1"]
        command = [sys.executable, "-m", "pytest", "-q", HERE, *only]
        subprocess.run(command, env={**os.environ, "SCREENSHOTS": shots}, check=True)
        if folder:
            draw({svg: Path(folder, f"{svg.stem}.png") for svg in Path(shots).iterdir()})
        else:
            draw({Path(shots, "hunk-140.svg"): HERE.parents[1] / "docs/images/picker.png"})


def draw(pictures):
    with browser(2100, 1000) as page:
        for svg, png in pictures.items():
            local = re.sub(r"@font-face \{.*?\}", "", svg.read_text(), flags=re.S)
            page.set_content(local.replace("Fira Code", "DejaVu Sans Mono"))
            page.locator("svg").screenshot(path=png, omit_background=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
