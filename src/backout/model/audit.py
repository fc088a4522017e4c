"""What the web UI's pages need to know, and the queries that a home answers for approvers."""

from typing import Annotated

from pydantic import Field, NonNegativeInt

from backout.model.base import Input, Payload
from backout.model.change import Change, ItemNumber
from backout.model.rollback import Item
from backout.model.signals import Items


class Site(Payload):
    """How a reader of the web UI reaches the workflow, and what the page may hold."""

    address: str
    namespace: str
    task_queue: str
    codec_endpoint: str | None = None
    contents: bool = False
    approvers: tuple[str, ...] = ()
    """Whose signatures the worker takes. With none, it needs no signature."""
    max_bytes: int
    """Of the page once it is percent-encoded, since the UI sends it in an address."""


class ItemsWanted(Input):
    skip: NonNegativeInt = 0


class Page(Payload):
    refusal: str | None = None
    """Why there is no answer. A query that failed would look like a worker in trouble."""
    bad_input: bool = False


class ItemsPage(Page):
    """The answer to a rollback's `items` query."""

    plan: str | None = None
    items: tuple[Item, ...] = ()
    total: int | None = None
    next: ItemsWanted | None = None
    """The input that gets the rest. It repeats the question if the home is still reading."""


class DiffsWanted(Input):
    items: Annotated[Items, Field(max_length=10_000)] | None = None
    """Temporal's CLI prints an empty list as null, and `next` must work as it is printed."""
    start: ItemNumber | None = None
    offset: NonNegativeInt = 0
    """How many characters of the first diff an earlier page had."""


class Diffed(Change):
    diff: str


class DiffsPage(Page):
    """The answer to the `diff` query."""

    changes: tuple[Diffed, ...] = ()
    next: DiffsWanted | None = None
    """As for `ItemsPage`."""
