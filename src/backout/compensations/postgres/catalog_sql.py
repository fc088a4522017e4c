"""The queries that read a schema. Any role may run them, on PostgreSQL 14 to 18.

A column that only some versions have is read from the row as JSON.
"""

FIRST_OID = 16384
"""Lower ones are `initdb`'s."""
OURS = "(SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema')"
_RELATION = f"c.oid >= {FIRST_OID} AND c.relnamespace IN {OURS}"
_COLUMNS = (
    "pg_attribute a JOIN pg_class c ON c.oid = a.attrelid AND a.attnum > 0"
    f" AND NOT a.attisdropped AND {_RELATION}"
    " LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)"
    " JOIN pg_type t ON t.oid = a.atttypid"
)
_COLUMN_ID = "format('pg_class:%s:%s', a.attrelid, a.attnum)"
_SEQUENCE_OPTIONS = (
    "format('INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s %sCYCLE', seqincrement,"
    " seqmin, seqmax, seqstart, seqcache, CASE WHEN NOT seqcycle THEN 'NO ' END)"
)
THIS_DATABASE = "(SELECT oid FROM pg_database WHERE datname = current_database())"


def things(source: str, id: str, kind: str, parent: str, name: str, **more: str) -> str:
    """A query for `Thing`s as JSON. An empty fact or hint is left out."""
    for key in ("facts", "hints"):
        more[key] = f"json_build_object({more.get(key, '')})"
    fields = "".join(f", '{key}', {value}" for key, value in more.items())
    return (
        f"SELECT json_strip_nulls(json_build_object('id', {id}, 'kind', {kind},"
        f" 'parent', {parent}, 'name', {name}{fields})) FROM {source}"
    )


def _owned(owner: str, acl: str, kind: str) -> str:
    """The owner and any grants but the default ones. A grantee of '' is whoever owns it."""
    return f"'owner', pg_get_userbyid({owner}), " + _grants(
        owner, f"nullif({acl}, acldefault('{kind}', {owner}))"
    )


def _grants(owner: str, acl: str) -> str:
    entries = f"aclexplode(nullif({acl}, '{{}}'))"
    return f"""'grants', CASE WHEN {acl} IS NOT NULL THEN (
        SELECT coalesce(json_agg(json_build_array(CASE grantee WHEN {owner} THEN ''
            WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END,
            privilege_type, is_grantable))::text, '[]') FROM {entries}) END,
        'grantors', CASE WHEN {acl} IS NOT NULL THEN (
            SELECT string_agg(pg_get_userbyid(grantor), ',') FROM {entries}
            WHERE grantor <> {owner}) END"""


def _shape(row: str, *but: str) -> str:
    return f"md5((to_jsonb({row}) - '{{{','.join(but)}}}'::text[])::text)"


def _column_ids(table: str, numbers: str) -> str:
    id = f"format('pg_class:%s:%s', {table}, n)"
    return f"ARRAY(SELECT {id} FROM unnest({numbers}) n WHERE n > 0)"


def _collation(own: str, usual: str) -> str:
    return f"CASE WHEN {own} <> {usual} THEN ' COLLATE ' || {own}::regcollation END"


def _storage(c: str) -> str:
    return f"""'options', (SELECT json_agg(o ORDER BY o)::text FROM (SELECT unnest({c}.reloptions)
            UNION SELECT 'toast.' || unnest(x.reloptions) FROM pg_class x
            WHERE x.oid = {c}.reltoastrelid) options(o)),
        'tablespace', (SELECT spcname FROM pg_tablespace WHERE oid = {c}.reltablespace)"""


def _flag(condition: str) -> str:
    return f"CASE WHEN {condition} THEN 'yes' END"


_INDEX_FACTS = f"""'clustered', {_flag("i.indisclustered")},
    'replica index', {_flag("i.indisreplident")},
    'statistics targets', (SELECT string_agg(attnum || '=' || attstattarget, ',' ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = i.indexrelid AND attstattarget >= 0)"""
_AGGREGATE = """format('CREATE OR REPLACE AGGREGATE %s.%I(%s) (%s)', pronamespace::regnamespace,
    proname, pg_get_function_arguments(oid), concat_ws(', ', 'SFUNC = ' || aggtransfn::regproc,
    'STYPE = ' || aggtranstype::regtype, 'SSPACE = ' || nullif(aggtransspace, 0),
    'INITCOND = ' || quote_literal(agginitval), 'FINALFUNC = ' || nullif(aggfinalfn, 0)::regproc,
    CASE WHEN aggfinalextra THEN 'FINALFUNC_EXTRA' END, 'FINALFUNC_MODIFY = ' ||
    CASE aggfinalmodify WHEN 's' THEN 'SHAREABLE' WHEN 'w' THEN 'READ_WRITE' END,
    'COMBINEFUNC = ' || nullif(aggcombinefn, 0)::regproc,
    'PARALLEL = ' || CASE proparallel WHEN 's' THEN 'SAFE' WHEN 'r' THEN 'RESTRICTED' END))"""

THINGS = [
    things(
        "pg_database d, to_jsonb(d) j WHERE datname = current_database()",
        "'database'", "'database'", "''", "datname",
        definition="""concat_ws(' ',
            format('ENCODING %L LC_COLLATE %L LC_CTYPE %L',
                pg_encoding_to_char(encoding), datcollate, datctype),
            'LOCALE_PROVIDER ' || CASE j->>'datlocprovider'
                WHEN 'c' THEN 'libc' WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin' END,
            CASE j->>'datlocprovider' WHEN 'i' THEN 'ICU_LOCALE ' ELSE 'BUILTIN_LOCALE ' END
                || quote_literal(coalesce(j->>'datlocale', j->>'daticulocale')),
            'ICU_RULES ' || quote_literal(j->>'daticurules'))""",
        facts=f"""{_owned("datdba", "datacl", "d")},
            'comment', shobj_description(d.oid, 'pg_database'),
            'connection limit', nullif(datconnlimit, -1)::text,
            'template flag', {_flag("datistemplate")},
            'tablespace', (SELECT spcname FROM pg_tablespace
                WHERE oid = dattablespace AND spcname <> 'pg_default')""",
    ),
    things(
        f"pg_db_role_setting, unnest(setconfig) s WHERE setdatabase = {THIS_DATABASE}",
        "format('setting:%s:%s', setrole, split_part(s, '=', 1))", "'setting'", "'database'",
        "split_part(s, '=', 1)",
        definition="substr(s, strpos(s, '=') + 1)",
        arguments="ARRAY(SELECT rolname FROM pg_roles WHERE oid = setrole)",
    ),
    things(
        f"pg_namespace WHERE oid IN {OURS}",
        "'pg_namespace:' || oid", "'schema'", "''", "nspname",
        facts=_owned("nspowner", "nspacl", "n"),
    ),
    things(
        f"pg_extension e WHERE oid >= {FIRST_OID}",
        "'pg_extension:' || oid", "'extension'",
        f"CASE WHEN extnamespace IN {OURS} THEN 'pg_namespace:' || extnamespace END", "extname",
        facts="'version', extversion",
        hints=f"""'untrusted', {_flag('''current_setting('is_superuser') = 'off' AND NOT EXISTS (
            SELECT FROM pg_available_extension_versions v WHERE (v.name, v.version)
                = (extname, extversion) AND (trusted OR NOT superuser))''')}""",
    ),
    things(
        f"pg_collation c, to_jsonb(c) j WHERE collnamespace IN {OURS}",
        "'pg_collation:' || c.oid", "'collation'", "'pg_namespace:' || collnamespace", "collname",
        definition="""format('(%s)', concat_ws(', ', 'PROVIDER = ' ||
            CASE collprovider WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin' ELSE 'libc' END,
            'DETERMINISTIC = ' || collisdeterministic, CASE collprovider
                WHEN 'c' THEN format('LC_COLLATE = %L, LC_CTYPE = %L', collcollate, collctype)
                ELSE format('LOCALE = %L',
                    coalesce(j->>'colllocale', j->>'colliculocale', collcollate)) END,
            'RULES = ' || quote_literal(j->>'collicurules')))""",
        facts="'owner', pg_get_userbyid(collowner)",
    ),
    things(
        f"""pg_type t WHERE oid >= {FIRST_OID} AND typnamespace IN {OURS} AND (typtype
            IN ('e', 'd') OR typrelid IN (SELECT oid FROM pg_class WHERE relkind = 'c'))""",
        "'pg_type:' || oid",
        "CASE typtype WHEN 'e' THEN 'enum' WHEN 'd' THEN 'domain' ELSE 'type' END",
        "'pg_namespace:' || typnamespace", "typname",
        definition=f"""CASE typtype
            WHEN 'e' THEN (SELECT json_agg(enumlabel ORDER BY enumsortorder)::text
                FROM pg_enum WHERE enumtypid = t.oid)
            WHEN 'd' THEN concat(format_type(typbasetype, typtypmod), (SELECT
                {_collation("t.typcollation", "b.typcollation")}
                FROM pg_type b WHERE b.oid = t.typbasetype))
            ELSE (SELECT string_agg(concat(quote_ident(attname), ' ',
                    format_type(atttypid, atttypmod),
                    {_collation("attcollation", "b.typcollation")}), ', ' ORDER BY attnum)
                FROM pg_attribute JOIN pg_type b ON b.oid = atttypid
                WHERE attrelid = t.typrelid AND NOT attisdropped) END""",
        facts=f"""{_owned("typowner", "typacl", "T")}, 'default', pg_get_expr(typdefaultbin, 0),
            'not null', {_flag("typnotnull")}""",
        shape="""CASE WHEN typtype <> 'e' THEN md5(concat(oid, (SELECT string_agg(
            (attnum, atttypid, atttypmod, attcollation)::text, '' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = typrelid))) END""",
        hints="""'labels', (SELECT json_object_agg(oid, enumlabel)::text
            FROM pg_enum WHERE enumtypid = t.oid)""",
    ),
    things(
        f"pg_class c WHERE {_RELATION} AND relkind IN ('r', 'p', 'v', 'm') ORDER BY oid",
        "'pg_class:' || oid",
        "CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' ELSE 'table' END",
        "'pg_namespace:' || relnamespace", "relname",
        definition="""CASE WHEN relkind IN ('v', 'm') THEN rtrim(pg_get_viewdef(oid), ';')
            WHEN relkind = 'p' THEN 'PARTITION BY ' || pg_get_partkeydef(oid) END""",
        columns=_column_ids(
            "c.oid", "(SELECT partattrs::int2[] FROM pg_partitioned_table WHERE partrelid = c.oid)"
        ),
        shape="""md5(concat(oid, (SELECT ev_action FROM pg_rewrite
            WHERE ev_class = c.oid AND rulename = '_RETURN')))""",
        facts=f"""{_owned("relowner", "relacl", "r")}, {_storage("c")},
            'unlogged', {_flag("relpersistence = 'u'")},
            'row security', {_flag("relrowsecurity")},
            'forced row security', {_flag("relforcerowsecurity")},
            'replica identity', CASE WHEN relkind IN ('r', 'p') THEN
                CASE relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' END END,
            'access method', (SELECT amname FROM pg_am WHERE oid = relam AND amname <> 'heap'),
            'row type', nullif(reloftype, 0)::regtype::text""",
        hints=f"""'populated', {_flag("relkind = 'm' AND relispopulated")},
            'tidy', CASE WHEN relkind IN ('v', 'm') THEN md5(pg_get_viewdef(oid, true)) END""",
    ),
    things(
        f"{_COLUMNS} WHERE relkind IN ('r', 'p', 'v', 'm', 'c') ORDER BY attrelid, attnum",
        _COLUMN_ID, "CASE WHEN relkind IN ('r', 'p') THEN 'column' ELSE 'field' END",
        "CASE relkind WHEN 'c' THEN 'pg_type:' || reltype ELSE 'pg_class:' || c.oid END", "attname",
        definition=f"""CASE WHEN relkind IN ('r', 'p') THEN concat(format_type(atttypid, atttypmod),
            {_collation("attcollation", "typcollation")}, CASE WHEN attgenerated <> '' THEN
            format(' GENERATED ALWAYS AS (%s) %s', pg_get_expr(adbin, adrelid),
                CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END) END) END""",
        shape="""md5((attrelid, attnum, atttypid, atttypmod, attcollation,
            CASE WHEN attgenerated <> '' THEN adbin END)::text)""",
        facts=f"""{_grants("relowner", "attacl")},
            'statistics', nullif(attstattarget, -1)::text, 'options', to_json(attoptions)::text,
            'storage', CASE WHEN relkind <> 'v' THEN nullif(attstorage, typstorage)::text END,
            'compression', CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,
            'inherited', {_flag("attinhcount > 0")}""",
        hints=f"""'type', format_type(atttypid, atttypmod), 'storage', typstorage::text,
            'generated', {_flag("attgenerated <> ''")},
            'local', {_flag("attinhcount > 0 AND attislocal")}""",
    ),
    things(
        f"{_COLUMNS} WHERE d.oid IS NOT NULL AND attgenerated = '' AND relkind <> 'f'",
        "'pg_attrdef:' || d.oid", "'default'", _COLUMN_ID, "''",
        definition="pg_get_expr(adbin, adrelid)", shape="md5(d.oid || adbin::text)",
    ),
    things(
        f"""{_COLUMNS} LEFT JOIN pg_constraint k ON k.conrelid = c.oid AND k.contype = 'n'
            AND k.conkey[1] = attnum WHERE attnotnull AND relkind IN ('r', 'p')""",
        f"'not null:' || {_COLUMN_ID}", "'not null'", _COLUMN_ID, "''",
        facts=f"""'constraint name', conname, 'not valid', {_flag("NOT convalidated")},
            'no inherit', {_flag("connoinherit")},
            'comment', obj_description(k.oid, 'pg_constraint'),
            'inherited', {_flag('''EXISTS (SELECT FROM pg_inherits JOIN pg_attribute p
            ON p.attrelid = inhparent WHERE inhrelid = c.oid AND p.attname = a.attname
            AND p.attnotnull)''')}""",
    ),
    things(
        f"pg_inherits JOIN pg_class c ON c.oid = inhrelid WHERE {_RELATION}"
        " AND relkind IN ('r', 'p') ORDER BY inhrelid, inhseqno",
        "format('pg_inherits:%s:%s', inhrelid, inhparent)",
        "CASE WHEN relispartition THEN 'partition' ELSE 'inheritance' END",
        "'pg_class:' || inhrelid", "''",
        definition="pg_get_expr(relpartbound, c.oid)",
        references="ARRAY['pg_class:' || inhparent]",
    ),
    things(
        f"""pg_sequence JOIN pg_class c ON c.oid = seqrelid AND {_RELATION} LEFT JOIN pg_depend d
            ON (d.classid, d.objid, d.deptype) = ('pg_class'::regclass, c.oid, 'i')
            LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (refobjid, refobjsubid)""",
        "'pg_class:' || c.oid", "CASE WHEN deptype IS NULL THEN 'sequence' ELSE 'identity' END",
        "'pg_namespace:' || relnamespace", "relname",
        definition="concat(CASE WHEN deptype IS NULL THEN format('AS %s ', seqtypid::regtype) END,"
        f" {_SEQUENCE_OPTIONS})",
        references=f"CASE WHEN deptype = 'i' THEN ARRAY[{_COLUMN_ID}] END",
        facts=f"""{_owned("relowner", "relacl", "s")}, 'unlogged', {_flag("relpersistence = 'u'")},
            'generated', CASE attidentity WHEN 'a' THEN 'ALWAYS' WHEN 'd' THEN 'BY DEFAULT' END""",
    ),
    things(
        f"""pg_depend JOIN pg_class c ON c.oid = objid AND relkind = 'S' AND {_RELATION}
            WHERE classid = 'pg_class'::regclass AND refclassid = classid AND deptype = 'a'""",
        "'ownership:' || objid", "'ownership'", "'pg_class:' || objid", "''",
        references="ARRAY[format('pg_class:%s:%s', refobjid, refobjsubid)]",
    ),
    things(
        f"""pg_constraint k LEFT JOIN pg_index i ON indexrelid = conindid AND contype <> 'f'
            LEFT JOIN pg_class x ON x.oid = indexrelid
            WHERE k.oid >= {FIRST_OID} AND connamespace IN {OURS} AND contype NOT IN ('n', 't')
            AND NOT EXISTS (SELECT FROM pg_constraint p
                WHERE p.oid = k.conparentid AND p.conrelid = k.conrelid) ORDER BY k.oid""",
        "'pg_constraint:' || k.oid",
        """CASE contype WHEN 'p' THEN 'primary key' WHEN 'u' THEN 'unique constraint'
            WHEN 'f' THEN 'foreign key' WHEN 'x' THEN 'exclusion constraint' ELSE 'check' END""",
        "CASE conrelid WHEN 0 THEN 'pg_type:' || contypid ELSE 'pg_class:' || conrelid END",
        "conname",
        definition="regexp_replace(pg_get_constraintdef(k.oid), ' NOT VALID$', '')",
        shape=_shape("k", "conname", "connamespace", "convalidated", "conparentid", "conislocal",
            "coninhcount"),
        columns=_column_ids("conrelid", "conkey"), references=_column_ids("confrelid", "confkey"),
        facts=f"""{_storage("x")}, {_INDEX_FACTS}, 'not valid', {_flag("NOT convalidated")},
            'index comment', obj_description(x.oid, 'pg_class'),
            'inherited', {_flag("coninhcount > 0")}""",
        hints="""'tidy', CASE contype WHEN 'c'
            THEN md5(regexp_replace(pg_get_constraintdef(k.oid, true), ' NOT VALID$', '')) END""",
    ),
    things(
        f"""pg_index i JOIN pg_class c ON c.oid = indexrelid WHERE {_RELATION} AND NOT EXISTS (
            SELECT FROM pg_constraint WHERE conrelid = indrelid AND conindid = c.oid
            AND contype <> 'f') ORDER BY c.oid""",
        "'pg_class:' || c.oid", "'index'", "'pg_class:' || indrelid", "relname",
        definition="pg_get_indexdef(c.oid)",
        shape=f"md5(concat(reloptions, {_shape('i', 'indisclustered', 'indisreplident')}))",
        columns=_column_ids("indrelid", "(indkey::int2[])[0:indnkeyatts - 1]"),
        facts=f"""{_INDEX_FACTS}, 'inherited', {_flag("relispartition")},
            'tablespace', (SELECT spcname FROM pg_tablespace WHERE oid = reltablespace)""",
        hints="'tidy', CASE WHEN indpred IS NOT NULL"
        " THEN md5(pg_get_indexdef(c.oid, 0, true)) END, 'unique', "
        + _flag("indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL"),
    ),
    things(
        f"""pg_proc p LEFT JOIN pg_aggregate g ON aggfnoid = oid
            WHERE oid >= {FIRST_OID} AND pronamespace IN {OURS} AND CASE prokind
                WHEN 'a' THEN aggkind = 'n' AND pronargs > 0
                    AND aggmtransfn = 0 AND aggserialfn = 0 AND aggsortop = 0
                ELSE current_setting('is_superuser') = 'on'
                    OR prolang IN (SELECT oid FROM pg_language WHERE lanpltrusted) END
            ORDER BY oid""",
        "'pg_proc:' || oid", "'function'", "'pg_namespace:' || pronamespace", "proname",
        definition=f"CASE prokind WHEN 'a' THEN {_AGGREGATE} ELSE pg_get_functiondef(oid) END",
        shape=f"md5(concat(g, {_shape('p', 'proname', 'pronamespace', 'proowner', 'proacl')}))",
        arguments="ARRAY(SELECT format_type(n, NULL) FROM unnest(proargtypes::oid[]) n)",
        facts=_owned("proowner", "proacl", "f"),
        hints="""'head',
            concat(prokind, pg_get_function_arguments(oid), pg_get_function_result(oid))""",
    ),
    things(
        f"pg_trigger g JOIN pg_class c ON c.oid = tgrelid AND {_RELATION}"
        " WHERE NOT tgisinternal AND tgparentid = 0",
        "'pg_trigger:' || g.oid", "'trigger'", "'pg_class:' || tgrelid", "tgname",
        definition="pg_get_triggerdef(g.oid)", shape=_shape("g", "tgname", "tgenabled"),
        facts="""'enabled', nullif(tgenabled, 'O')::text, 'state in partitions', (
            SELECT string_agg(tgenabled::text, '' ORDER BY tgenabled) FROM pg_trigger x
            WHERE x.tgparentid = g.oid AND x.tgenabled <> g.tgenabled)""",
    ),
    things(
        f"pg_rewrite r JOIN pg_class c ON c.oid = ev_class AND {_RELATION}"
        " WHERE rulename <> '_RETURN'",
        "'pg_rewrite:' || r.oid", "'rule'", "'pg_class:' || ev_class", "rulename",
        definition="rtrim(pg_get_ruledef(r.oid), ';')", shape=_shape("r", "rulename", "ev_enabled"),
        facts="'enabled', nullif(ev_enabled, 'O')::text",
    ),
    things(
        f"pg_policy p JOIN pg_class c ON c.oid = polrelid AND {_RELATION}",
        "'pg_policy:' || p.oid", "'policy'", "'pg_class:' || polrelid", "polname",
        definition="""concat_ws(' ', CASE WHEN NOT polpermissive THEN 'AS RESTRICTIVE' END,
            'FOR', CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
            'TO', (SELECT string_agg(CASE r WHEN 0 THEN 'PUBLIC' ELSE r::regrole::text END, ', ')
                FROM unnest(polroles) r),
            'USING (' || pg_get_expr(polqual, polrelid) || ')',
            'WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')')""",
        shape=_shape("p", "polname"),
    ),
    things(
        f"pg_statistic_ext s WHERE stxnamespace IN {OURS}",
        "'pg_statistic_ext:' || oid", "'statistics'", "'pg_namespace:' || stxnamespace", "stxname",
        definition="pg_get_statisticsobjdef(oid)",
        shape=_shape("s", "stxname", "stxnamespace", "stxowner", "stxstattarget"),
        facts="""'owner', pg_get_userbyid(stxowner),
            'statistics target', nullif(stxstattarget, -1)::text""",
    ),
]  # fmt: skip


def _id(catalog: str, oid: str, part: str) -> str:
    return f"concat({catalog}::regclass, ':', {oid}, ':' || nullif({part}, 0))"


DEPENDENCIES = f"""SELECT {_id("classid", "objid", "objsubid")},
    {_id("refclassid", "refobjid", "refobjsubid")}, deptype::text FROM pg_depend
    WHERE objid >= {FIRST_OID} AND (refobjid >= {FIRST_OID} OR refobjid IN {OURS})"""
COMMENTS = f"""SELECT {_id("classoid", "objoid", "objsubid")}, description FROM pg_description
    WHERE objoid >= {FIRST_OID} OR classoid = 'pg_namespace'::regclass"""
ROLES = """SELECT current_user::text, ARRAY(SELECT rolname::text FROM pg_roles ORDER BY 1),
    ARRAY(SELECT DISTINCT pg_get_userbyid(grantee)::text
        FROM pg_default_acl, aclexplode(nullif(defaclacl, '{}')) WHERE grantee <> 0 ORDER BY 1)"""
