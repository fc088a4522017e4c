"""The picker's pages in their order: choose, read the plan, undo, read the report."""

import asyncio
from collections.abc import Awaitable, Coroutine
from functools import partial
from typing import Any, ClassVar, Literal, TypeVar

from textual.app import App
from textual.binding import Binding

from backout.cli import merge_tool
from backout.cli.picker.choosing import Choosing
from backout.cli.picker.deciding import Plan, Progress, Report, Waiting
from backout.cli.picker.outline import Outline, packed
from backout.cli.picker.reading import read_diffs
from backout.cli.picker.settling import Settling
from backout.cli.picker.widgets import Page
from backout.cli.rollback_view import confirm
from backout.client.rollback import Rollback
from backout.compensations.files.sides import Sides
from backout.connection.history import read_ledger
from backout.model.errors import BackoutError, BadInput, Refused
from backout.model.rollback import WAITING, Item, RollbackState
from backout.model.signals import Select
from backout.model.text import one_line

Ending = Literal["cancel", "elsewhere", "sign", "over"]
_Result = TypeVar("_Result")


class _Ended(Exception):
    def __init__(self, how: Ending) -> None:
        self.how = how


class Picker(App[Ending | Exception]):
    """It starts at the page for the state's phase, and leaves the last that it saw in `state`.

    With `signs` it ends in `sign` where it would confirm, since a passphrase needs the terminal.
    """

    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar = [
        Binding("ctrl+c", "quit", priority=True),
        Binding("ctrl+z", "suspend_process", priority=True),
    ]
    CSS = """
    #heading, #status, #keys {
        height: 1; padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis;
    }
    #heading { padding: 0; text-overflow: clip; }
    Pane {
        height: 1fr; overflow-x: hidden; overflow-y: auto; scrollbar-gutter: stable;
        scrollbar-size-vertical: 1; scrollbar-color: ansi_bright_black;
        scrollbar-background: ansi_default;
    }
    Lines { padding-left: 1; }
    #status { height: 2; border-top: solid ansi_bright_black; }
    .narrow Tree { height: auto; min-height: 3; max-height: 50%; }
    .narrow #panes Lines { border-top: solid ansi_bright_black; }
    .wide #panes { layout: horizontal; }
    .wide #panes Pane { width: 1fr; }
    .wide #panes Lines { border-left: solid ansi_bright_black; }
    .reading Tree { display: none; }
    Page.reading #panes Lines { border: none; }
    """

    def __init__(
        self,
        rollback: Rollback,
        state: RollbackState,
        by: str | None = None,
        *,
        footnote: str = "",
        remark: str = "",
        signs: bool = False,
        ticked: bool = True,
    ) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"  # The terminal's own colours, on a light background too.
        self.rollback, self.state, self._by = rollback, state, by
        self._footnote, self._remark, self._signs = footnote, remark, signs
        self._selection = _selection_of(state) if ticked or state.plan else Select(items=[])
        self._choosing: Choosing | None = None

    def on_mount(self) -> None:
        self.push_screen(Page(""))
        self.run_worker(self._run())

    async def _run(self) -> None:
        try:
            if self.state.phase in WAITING:
                await self._until_confirmed()
            if self.state.phase == "running":
                await self._follow()
            if self.state.phase == "done":
                await self._ask(Report(self.state))
            self.exit("over")
        except _Ended as ended:
            self.exit(ended.how)
        except Exception as error:  # Textual would print it with its local variables.
            self.exit(error)

    async def _until_confirmed(self) -> None:
        answer = "change" if self.state.phase == "selecting" else ""
        while answer != "confirm":
            if answer == "change":
                await self._choose()
            if self.state.phase != "confirming":
                return
            page = Plan(self.state, self._footnote, self._remark, back=self._choosing is not None)
            answer, self._remark = await self._ask_while_it_waits(page), ""
            if answer in ("force", "keep theirs", "leave out"):
                answer = await self._amend(page.troubled.item, answer)
            elif answer == "settle":
                await self._settle(page.troubled)
        if self._signs:
            raise _Ended("sign")
        self.state = await self._wait("Starting", confirm(self.rollback, self.state, self._by))

    async def _choose(self) -> None:
        if self._choosing is None:
            self._choosing = await self._wait("Reading the task", self._offer())
            self.install_screen(self._choosing, "choosing")
        page = self._choosing
        page.outline.tick(self._selection)
        page.remark = self._remark
        page.show_status()
        while True:
            await self._ask_while_it_waits(page)
            try:
                ticked = page.outline.selection()
                keeping = {*self._selection.keep_theirs} & {*ticked.items} - {*ticked.force}
                return await self._plan(ticked.model_copy(update={"keep_theirs": sorted(keeping)}))
            except BadInput as error:
                page.remark = str(error)
                page.show_status()

    async def _offer(self) -> Choosing:
        state, session = self.state, self.rollback._session
        ledger, read = (
            await read_ledger(session, state.task),
            partial(read_diffs, session, state.task),
        )
        outline = Outline(state.items, ledger)
        for row in outline.changes:
            if row.item and row.item.hunks:  # Its ticks are on rows that come with its diff.
                outline.learn(row, *(await read([row.item]))[0])
        title = one_line(ledger.header.title or state.task)
        unlisted = f" ({state.omitted:,} more are not listed)" if state.omitted else ""
        return Choosing(f"Undo which changes?  {title}{unlisted}", outline, read)

    async def _amend(self, item: str, remedy: str) -> str:
        """Plan again with that remedy for that item. Returns `change` if nothing is left."""
        now = self._selection
        its = {name for name in now.items if name.partition("@")[0] == item}

        def amended(names: list[str], *, has_it: bool) -> list[str]:
            return sorted({*names} | its if has_it else {*names} - its)

        selection = Select(
            items=amended(now.items, has_it=remedy != "leave out"),
            force=amended(now.force, has_it=remedy == "force"),
            keep_theirs=amended(now.keep_theirs, has_it=remedy == "keep theirs"),
        )
        if not selection.items:
            self._selection = selection
            return "change"
        await self._plan(selection)
        return ""

    async def _settle(self, item: Item) -> None:
        try:
            sides = await self._wait("Reading the conflict", self.rollback.conflict(item.item))
            if (content := await self._settled_content(item, sides)) is not None:
                planning = self.rollback.settle(item.item, content, seen=sides)
                with merge_tool.saying_where(sides):
                    self.state = await self._wait("Working out the plan", planning)
        except (BadInput, Refused) as error:
            self._remark = str(error)
            self.state = await self._wait("Reading the plan", self.rollback.state())

    async def _settled_content(self, item: Item, sides: Sides) -> bytes | None:
        page = Settling(item, sides, merge_tool.earlier_work(sides))
        while (answer := await self._ask_while_it_waits(page)) == "merge tool":
            # The loop stands still meanwhile, so nothing is drawn over the tool.
            with self.suspend():
                try:
                    content, said = merge_tool.run(sides), "The merge tool saved nothing."
                except (BackoutError, OSError) as error:
                    content, said = None, one_line(str(error))
            if content is not None:
                return content
            page.tell(said)
        return sides.taking(page.taken) if answer == "take" else None

    async def _plan(self, selection: Select) -> None:
        planning = self.rollback.select(
            *map(packed, (selection.items, selection.force, selection.keep_theirs))
        )
        self.state = await self._wait("Working out the plan", planning)
        self._selection = selection

    async def _follow(self) -> None:
        page = Progress()
        page.show(self.state)

        async def stop_if_asked() -> None:
            await self._ask(page)
            page.stopping()
            await stop(self.rollback, self._by)
            await asyncio.Future()

        async def wait() -> None:
            self.state = await self.rollback.wait(page.show)

        await _first(wait(), stop_if_asked())

    async def _ask(self, page: Page) -> str:
        answer = page.answer()
        # Shielded, so that a page which is outrun is not left half on the screen.
        await asyncio.shield(self.switch_screen(page))
        return await answer

    async def _ask_while_it_waits(self, page: Page) -> str:
        async def watch() -> str:
            while await self.rollback.is_waiting():
                await asyncio.sleep(1)
            raise _Ended("elsewhere")

        if (answer := await _first(self._ask(page), watch())) == "cancel":
            raise _Ended("cancel")
        return answer

    async def _wait(self, heading: str, work: Coroutine[Any, Any, _Result]) -> _Result:
        async def unless_cancelled() -> _Result:
            await self._ask(Waiting(f"{heading}…"))
            raise _Ended("cancel")

        return await _first(work, unless_cancelled())


async def stop(rollback: Rollback, by: str | None) -> RollbackState:
    """Cancel it, unless it has just ended."""
    try:
        return await rollback.cancel(by)
    except Refused:
        return await rollback.state()


def _selection_of(state: RollbackState) -> Select:
    chosen = [item for item in state.items if item.selected]
    return Select(
        items=[name for item in chosen for name in item.names],
        force=[name for item in chosen if item.forced for name in item.names],
        keep_theirs=[item.item for item in chosen if item.keeps_theirs],
    )


async def _first(*rivals: Awaitable[_Result]) -> _Result:
    """The outcome of the first to end. The others are cancelled."""
    tasks = [asyncio.ensure_future(each) for each in rivals]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
