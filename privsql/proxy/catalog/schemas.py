"""The columns of the catalog's tables, as in PostgreSQL 15. A table that nothing fills stays empty."""

import re

from privsql.engines.protocol import Schema

INFORMATION = "information_schema."
"""Before the name of one of its views. The other tables are pg_catalog's."""

_TYPES = {
    **{"": "VARCHAR", "b": "BOOLEAN", "s": "SMALLINT", "i": "INTEGER", "l": "BIGINT", "f": "FLOAT"},
    **{"o": "UINTEGER", "T": "VARCHAR[]", "S": "SMALLINT[]", "O": "UINTEGER[]", "m": "TIMESTAMPTZ"},
}
_STATISTICS = """relid:o schemaname relname seq_scan:l seq_tup_read:l idx_scan:l idx_tup_fetch:l n_tup_ins:l
    n_tup_upd:l n_tup_del:l n_live_tup:l n_dead_tup:l last_vacuum:m last_autovacuum:m last_analyze:m
    last_autoanalyze:m"""
_CONSTRAINT = "constraint_catalog constraint_schema constraint_name"
_TABLE = "table_catalog table_schema table_name"
_GRANTS = f"grantor grantee {_TABLE} privilege_type is_grantable with_hierarchy"

_PG_CATALOG = f"""
pg_namespace(oid:o nspname nspowner:o nspacl:T)
pg_class(oid:o relname relnamespace:o reltype:o reloftype:o relowner:o relam:o relfilenode:o reltablespace:o
    relpages:i reltuples:f relallvisible:i reltoastrelid:o relhasindex:b relisshared:b relpersistence relkind
    relnatts:s relchecks:s relhasrules:b relhastriggers:b relhassubclass:b relrowsecurity:b
    relforcerowsecurity:b relispopulated:b relreplident relispartition:b relacl:T reloptions:T relpartbound)
pg_attribute(attrelid:o attname atttypid:o attstattarget:i attlen:s attnum:s attndims:i atttypmod:i attbyval:b
    attalign attstorage attcompression attnotnull:b atthasdef:b atthasmissing:b attidentity attgenerated
    attisdropped:b attislocal:b attinhcount:i attcollation:o attacl:T attoptions:T attfdwoptions:T)
pg_type(oid:o typname typnamespace:o typowner:o typlen:s typbyval:b typtype typcategory typispreferred:b
    typisdefined:b typdelim typrelid:o typelem:o typarray:o typinput:o typoutput:o typreceive:o typsend:o
    typalign typstorage typnotnull:b typbasetype:o typtypmod:i typndims:i typcollation:o typdefaultbin
    typdefault typacl:T)
pg_constraint(oid:o conname connamespace:o contype condeferrable:b condeferred:b convalidated:b conrelid:o
    contypid:o conindid:o conparentid:o confrelid:o confupdtype confdeltype confmatchtype conislocal:b
    coninhcount:i connoinherit:b conkey:S confkey:S conbin)
pg_index(indexrelid:o indrelid:o indnatts:s indnkeyatts:s indisunique:b indnullsnotdistinct:b indisprimary:b
    indisexclusion:b indimmediate:b indisclustered:b indisvalid:b indcheckxmin:b indisready:b indislive:b
    indisreplident:b indkey:S indcollation:O indclass:O indoption:S indexprs indpred)
pg_description(objoid:o classoid:o objsubid:i description)
pg_shdescription(objoid:o classoid:o description)
pg_database(oid:o datname datdba:o encoding:i datlocprovider datistemplate:b datallowconn:b datconnlimit:i
    dattablespace:o datcollate datctype daticulocale datacl:T)
pg_roles(oid:o rolname rolsuper:b rolinherit:b rolcreaterole:b rolcreatedb:b rolcanlogin:b rolreplication:b
    rolconnlimit:i rolpassword rolvaliduntil:m rolbypassrls:b rolconfig:T)
pg_user(usename usesysid:o usecreatedb:b usesuper:b userepl:b usebypassrls:b passwd valuntil:m useconfig:T)
pg_auth_members(roleid:o member:o grantor:o admin_option:b)
pg_settings(name setting unit category short_desc context vartype source min_val max_val boot_val reset_val)
pg_am(oid:o amname amhandler:o amtype)
pg_proc(oid:o proname pronamespace:o proowner:o prolang:o prokind prosecdef:b proisstrict:b proretset:b
    provolatile pronargs:s prorettype:o proargtypes:O proallargtypes:O proargmodes:T proargnames:T prosrc
    proacl:T)
pg_collation(oid:o collname collnamespace:o collowner:o collprovider collencoding:i collcollate collctype)
pg_tablespace(oid:o spcname spcowner:o spcacl:T spcoptions:T)
pg_tables(schemaname tablename tableowner tablespace hasindexes:b hasrules:b hastriggers:b rowsecurity:b)
pg_indexes(schemaname tablename indexname tablespace indexdef)
pg_get_keywords(word catcode catdesc)
pg_views(schemaname viewname viewowner definition)
pg_matviews(schemaname matviewname matviewowner tablespace hasindexes:b ispopulated:b definition)
pg_attrdef(oid:o adrelid:o adnum:s adbin)
pg_depend(classid:o objid:o objsubid:i refclassid:o refobjid:o refobjsubid:i deptype)
pg_enum(oid:o enumtypid:o enumsortorder:f enumlabel)
pg_extension(oid:o extname extowner:o extnamespace:o extrelocatable:b extversion)
pg_foreign_server(oid:o srvname srvowner:o srvfdw:o srvoptions:T)
pg_foreign_table(ftrelid:o ftserver:o ftoptions:T)
pg_inherits(inhrelid:o inhparent:o inhseqno:i inhdetachpending:b)
pg_language(oid:o lanname lanowner:o lanispl:b lanpltrusted:b)
pg_opclass(oid:o opcmethod:o opcname opcnamespace:o opcintype:o opcdefault:b)
pg_partitioned_table(partrelid:o partstrat partnatts:s partattrs:S)
pg_policy(oid:o polname polrelid:o polcmd polpermissive:b polroles:O polqual polwithcheck)
pg_publication(oid:o pubname pubowner:o puballtables:b)
pg_publication_namespace(oid:o pnpubid:o pnnspid:o)
pg_publication_rel(oid:o prpubid:o prrelid:o prqual prattrs:S)
pg_range(rngtypid:o rngsubtype:o rngmultitypid:o rngcollation:o)
pg_rewrite(oid:o rulename ev_class:o ev_type ev_enabled is_instead:b)
pg_sequence(seqrelid:o seqtypid:o seqstart:l seqincrement:l seqmax:l seqmin:l seqcache:l seqcycle:b)
pg_statistic_ext(oid:o stxrelid:o stxname stxnamespace:o stxowner:o stxstattarget:i stxkeys:S stxkind:T)
pg_trigger(oid:o tgrelid:o tgparentid:o tgname tgfoid:o tgtype:s tgenabled tgisinternal:b tgconstraint:o)
pg_stats(schemaname tablename attname null_frac:f avg_width:i n_distinct:f most_common_vals histogram_bounds)
pg_cursors(name statement is_holdable:b is_binary:b is_scrollable:b)
pg_stat_activity(datname pid:i usename application_name state query)
pg_stat_user_tables({_STATISTICS})
pg_stat_all_tables({_STATISTICS})
"""

_INFORMATION_SCHEMA = f"""
schemata(catalog_name schema_name schema_owner default_character_set_name)
tables({_TABLE} table_type self_referencing_column_name reference_generation user_defined_type_catalog
    user_defined_type_schema user_defined_type_name is_insertable_into is_typed commit_action)
columns({_TABLE} column_name ordinal_position:i column_default is_nullable data_type
    character_maximum_length:i character_octet_length:i numeric_precision:i numeric_precision_radix:i
    numeric_scale:i datetime_precision:i interval_type interval_precision:i character_set_name collation_name
    domain_catalog domain_schema domain_name udt_catalog udt_schema udt_name dtd_identifier is_identity
    identity_generation is_generated generation_expression is_updatable)
table_constraints({_CONSTRAINT} {_TABLE} constraint_type is_deferrable initially_deferred enforced)
key_column_usage({_CONSTRAINT} {_TABLE} column_name ordinal_position:i position_in_unique_constraint:i)
constraint_column_usage({_TABLE} column_name {_CONSTRAINT})
referential_constraints({_CONSTRAINT} unique_constraint_catalog unique_constraint_schema unique_constraint_name
    match_option update_rule delete_rule)
table_privileges({_GRANTS})
role_table_grants({_GRANTS})
character_sets(character_set_catalog character_set_schema character_set_name character_repertoire form_of_use)
check_constraints({_CONSTRAINT} check_clause)
views({_TABLE} view_definition check_option is_updatable is_insertable_into)
routines(specific_catalog specific_schema specific_name routine_catalog routine_schema routine_name routine_type
    data_type routine_definition)
parameters(specific_catalog specific_schema specific_name ordinal_position:i parameter_mode parameter_name
    data_type)
sequences(sequence_catalog sequence_schema sequence_name data_type)
triggers(trigger_catalog trigger_schema trigger_name event_manipulation event_object_schema event_object_table)
"""


def _read(text: str, prefix: str = "") -> dict[str, Schema]:
    return {
        prefix + table: {name: _TYPES[code] for name, code in re.findall(r"(\w+):?(\w?)", columns)}
        for table, columns in re.findall(r"(\w+)\(([^)]*)\)", text)
    }


SCHEMAS = _read(_PG_CATALOG) | _read(_INFORMATION_SCHEMA, INFORMATION)
