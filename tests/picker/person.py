"""A person at the picker, by Textual's pilot. `SCREENSHOTS=FOLDER` saves each screen there."""

import asyncio
import os
import re
from contextlib import asynccontextmanager
from pathlib import Path

from backout.cli.picker.app import Picker
from backout.cli.screen import BURST_SECONDS

SCREENSHOTS = os.environ.get("SCREENSHOTS")


class Person:
    def __init__(self, pilot):
        self.pilot, self.app, self.keys = pilot, pilot.app, 0

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def row(self):
        """The one under the cursor."""
        return re.search(r"^>[^│\n]*", self.screen, re.M)[0]

    async def press(self, *keys):
        self.keys += len(keys)
        await self.pilot.press(*keys)

    async def search(self, text):
        await self.press("/")
        await self.pilot.press(*text)
        await self.press("enter")

    async def sees(self, *texts, without="\0"):
        for _ in range(1200):
            assert self.app.return_value is None, self.app.return_value
            if all(text in self.screen for text in texts) and without not in self.screen:
                return self.screen
            await asyncio.sleep(0.05)
        raise AssertionError(f"{texts} did not appear in:\n{self.screen}")

    async def ending(self):
        async with asyncio.timeout(60):
            while self.app.return_value is None:
                await asyncio.sleep(0.05)
        return self.app.return_value

    async def confirms(self):
        """From the plan to the end. Returns the report."""
        await self.sees("Carry out this plan?")
        await asyncio.sleep(BURST_SECONDS)
        await self.press("y")
        report = await self.sees("This report stays in your terminal")
        await self.photograph("report")
        await self.press("enter")
        assert await self.ending() == "over"
        return report

    async def photograph(self, name):
        if SCREENSHOTS:
            await self.pilot.pause()
            svg = self.app.export_screenshot(title="backout rollback")
            Path(SCREENSHOTS, f"{name}-{self.app.size.width}.svg").write_text(svg)


@asynccontextmanager
async def at_the_picker(rollback, size=(80, 24), **options):
    picker = Picker(rollback, await rollback.state(), "sam", **{"ticked": False, **options})
    async with picker.run_test(size=size) as pilot:
        yield Person(pilot)
