"""Queries that only notice a change: of things that cannot be made again, and of anything."""

from backout.compensations.postgres.catalog_sql import FIRST_OID, OURS, THIS_DATABASE, things

_OTHER_CATALOGS = """pg_am pg_cast pg_conversion pg_default_acl
    pg_event_trigger pg_foreign_data_wrapper pg_foreign_server pg_language pg_opclass pg_operator
    pg_opfamily pg_publication pg_publication_rel pg_transform pg_ts_config pg_ts_dict
    pg_ts_parser pg_ts_template""".split()  # noqa: SIM905
_KNOWN_CATALOGS = """pg_attrdef pg_class pg_collation pg_constraint pg_enum pg_extension
    pg_policy pg_proc pg_rewrite pg_statistic_ext pg_trigger pg_type""".split()  # noqa: SIM905


def _other_catalogs(version: int) -> list[str]:
    return _OTHER_CATALOGS + ["pg_publication_namespace"] * (version >= 15)


def _digest(row: str, source: str) -> str:
    return f"(SELECT sum(hashtextextended({row}::text, 0)) FROM {source})"


def others(version: int) -> str:
    """Things that are only noticed: `kind` is "other", and the definition is a digest."""
    parts = {
        "pg_ts_config": _digest("y", "pg_ts_config_map y WHERE mapcfg = x.oid"),
        "pg_opfamily": _digest("y", "pg_amop y WHERE amopfamily = x.oid")
        + f", {_digest('y', 'pg_amproc y WHERE amprocfamily = x.oid')}",
        "pg_foreign_server": _digest("y", "pg_user_mappings y WHERE srvid = x.oid"),
    }
    rows = [
        f"SELECT tableoid, oid, concat(x, {parts.get(name, 'NULL')}) FROM {name} x"
        f" WHERE oid >= {FIRST_OID}"
        for name in _other_catalogs(version)
    ] + [
        f"""SELECT tableoid, oid, concat(x, {_digest("y", "pg_aggregate y WHERE aggfnoid = x.oid")})
            FROM pg_proc x WHERE oid >= {FIRST_OID} AND pronamespace IN {OURS}""",
        f"""SELECT tableoid, oid, x::text FROM pg_type x WHERE oid >= {FIRST_OID}
            AND typnamespace IN {OURS} AND typtype NOT IN ('c', 'd', 'e') AND typelem = 0""",
        f"""SELECT c.tableoid, oid, concat(f, relname, relnamespace, relowner, relacl, relpartbound,
            {_digest("y", "pg_attribute y WHERE attrelid = c.oid")})
            FROM pg_foreign_table f JOIN pg_class c ON c.oid = ftrelid""",
        f"""SELECT 'pg_subscription'::regclass::oid, oid, concat(subname, subowner, subenabled,
            subpublications) FROM pg_subscription WHERE subdbid = {THIS_DATABASE}""",
    ]
    named = things(
        f"({' UNION ALL '.join(rows)}) x(class, oid, state), pg_identify_object(class, oid, 0) o",
        "class::regclass || ':' || oid", "'other'", "''", "o.identity",
        definition="md5(state)", hints="'noun', o.type",
    )  # fmt: skip
    wholes = things(
        f"""(VALUES ('large objects', {_digest("x", "pg_largeobject_metadata x")}),
            ('security labels', {_digest("x", "pg_seclabel x")})) x(name, state)
            WHERE state IS NOT NULL""",
        "name", "'other'", "''", "name", definition="state::text", hints="'noun', 'the set of'",
    )  # fmt: skip
    return f"{named} UNION ALL {wholes}"


def stamp(version: int) -> str:
    """Writing a catalog's row gives it a new `xmin` or a new place."""
    keys = dict.fromkeys(_KNOWN_CATALOGS + _other_catalogs(version), "oid") | {
        "pg_aggregate": "aggfnoid::oid",
        "pg_amop": "oid",
        "pg_amproc": "oid",
        "pg_attribute": "attrelid",
        "pg_depend": "objid",
        "pg_description": "objoid",
        "pg_foreign_table": "ftrelid",
        "pg_index": "indexrelid",
        "pg_inherits": "inhrelid",
        "pg_sequence": "seqrelid",
        "pg_ts_config_map": "mapcfg",
    }
    written = [f"{name} WHERE {key} >= {FIRST_OID}" for name, key in keys.items()] + [
        "pg_description WHERE (objoid, classoid) = (2200, 'pg_namespace'::regclass)",
        "pg_largeobject_metadata",
        "pg_namespace",
        "pg_seclabel",
        f"pg_database WHERE oid = {THIS_DATABASE}",
        f"pg_db_role_setting WHERE setdatabase = {THIS_DATABASE}",
        f"pg_shdescription WHERE objoid = {THIS_DATABASE}",
    ]
    sums = [_digest("(xmin, ctid)", source) for source in written] + [
        _digest("(oid, rolname)", "pg_roles"),
        _digest("x", "pg_user_mappings x"),
        _digest("(oid, subname, subowner, subenabled, subpublications)", "pg_subscription"),
    ]
    return f"SELECT md5(ARRAY[{', '.join(sums)}]::text)"
