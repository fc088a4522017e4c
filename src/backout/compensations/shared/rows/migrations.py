"""The tables in which migration tools note what they have applied."""

import re

from backout.compensations.shared.rows.tables import Table

_LEDGER = re.compile(
    r"(.*[._])?(migrations?(_?(history|versions))?|alembic_version|schema_(version|history)"
    r"|goose_db_version|databasechangelog|sequelizemeta|efmigrationshistory|aerich)",
    re.IGNORECASE,
)


def is_ledger(table: str) -> bool:
    return bool(_LEDGER.fullmatch(table))


def outline(table: Table | None) -> object:
    """What an app's code relies on."""
    return table and (table.name, {(each.id, each.name, each.type) for each in table.columns})
