"""`backout gc`."""

import click

from backout.cli.common import home, json_option, print_json
from backout.cli.screen import first, line
from backout.client.approver import approver
from backout.engine.maintenance import GcRequest, collect
from backout.local.home import settings_path
from backout.model.text import count, one_line
from backout.store.gc import Collected

_WHY = {"age": "too old", "quota": "over the quota", "free_space": "the disk is nearly full"}


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@click.option(
    "--older-than",
    metavar="DAYS",
    type=click.FloatRange(min=0),
    help="The age limit for this run. Default: store.max_age_days.",
)
@json_option
def command(dry_run: bool, older_than: float | None, as_json: bool) -> int:
    """Free space in the store. Changes that expire can no longer be undone.

    It drops copies that nothing names, and expires finished and aborted tasks: those past the age
    limit, and then the oldest until the quota and the free-space floor hold. Ledgers stay, and so
    does whatever a running task or a waiting rollback needs. It exits 1 if a limit cannot be met.
    """
    if older_than is not None and not dry_run:
        approver(None)
    collected = collect(home(), GcRequest(dry_run=dry_run, older_than_days=older_than))
    if as_json:
        print_json(collected.model_dump(mode="json"))
    else:
        _show(collected)
    return 1 if collected.unmet else 0


def _show(done: Collected) -> None:
    expired, dropped, freed = (
        ("Would expire", "Would drop", "Would free")
        if done.dry_run
        else ("Expired", "Dropped", "Freed")
    )
    for sentences in (
        [f"{expired} task {each.name}: {_WHY[each.why]}." for each in done.tasks],
        [f"{dropped} the index of {each.name}: {_WHY[each.why]}." for each in done.workspaces],
        [f"Kept task {each.name}: {each.why}." for each in done.kept],
    ):
        for sentence in first(sentences, 20, "And {} more; --json lists them all."):
            line(one_line(sentence))
    for note in done.notes:
        line(note)
    line(
        f"{freed} {done.freed_bytes / 1e6:,.1f} MB: {done.copies:,} saved "
        f"{'copy' if done.copies == 1 else 'copies'} and {count(done.leftovers, 'leftover')}. "
        f"That leaves {done.used_bytes / 1e6:,.1f} MB in the store."
    )
    if done.storage_freed_bytes is not None:
        line(f"Deleted {done.storage_freed_bytes / 1e6:,.1f} MB of old objects from the storage.")
    for setting in done.unmet:
        advice = (
            f"{setting} cannot be met by expiring tasks that have ended, so none was expired for "
            'it. End others with "backout finish --task ID", free disk space, or change it in '
            f"{settings_path(str(home()))}."
        )
        line(advice, style="red")
