//! What we keep in PostgreSQL: a slot, and a publication unless an administrator made one.

use std::time::Duration;

use compiler::sql::{identifier, list, literal, qualified};
use db::{DbError, DbResult};
use engine::error::{Error, Result};

use super::log::Position;
use super::shape::Shape;
use super::state::Origin;
use super::wire::{Meanwhile, PATIENCE, Wire};

const PREFIX: &str = "openivm_";

pub fn new_name() -> String {
    format!("{PREFIX}{:016x}", fastrand::u64(..))
}

/// Runs queries that each give a cause and the command that removes it, if something is amiss.
fn check(wire: &mut Wire, queries: &[String], meanwhile: Meanwhile) -> Result<()> {
    match wire.query(&queries.join(";"), meanwhile)?.first().map(Vec::as_slice) {
        Some([Some(cause), Some(command)]) => Err(Error::new(cause.clone()).with_hint(command.clone())),
        _ => Ok(()),
    }
}

pub fn check_room_for_slot(wire: &mut Wire, meanwhile: Meanwhile) -> Result<()> {
    let query = "SELECT 'PostgreSQL has no free replication slot',
        format('drop a slot that is not used, or run in PostgreSQL: ALTER SYSTEM SET max_replication_slots = %s, and restart it', count(*) + 10)
        FROM pg_replication_slots HAVING count(*) >= current_setting('max_replication_slots')::int";
    check(wire, &[query.to_owned()], meanwhile)
}

/// PostgreSQL may take any reader of its log for a synchronous standby, and have each commit wait for it.
pub fn check_is_not_waited_for(wire: &mut Wire, meanwhile: Meanwhile) -> DbResult<()> {
    let query = r"SELECT 1 FROM regexp_split_to_table(lower(current_setting('synchronous_standby_names')), '[\s,()]+') AS name
        WHERE trim(name, chr(34)) IN ('*', lower(current_setting('application_name')))";
    match wire.value(query, meanwhile)? {
        None => Ok(()),
        Some(_) => Err(DbError::other(
            "PostgreSQL's commits could wait for openivm, as for a synchronous standby. Name the real ones there: \
             ALTER SYSTEM SET synchronous_standby_names = '...'",
        )),
    }
}

/// All that can be known before a table is named.
pub fn check_server(wire: &mut Wire, origin: &Origin, meanwhile: Meanwhile) -> Result<()> {
    let schema = literal(&origin.schema);
    let mut queries = [
        "SELECT 'PostgreSQL is older than version 13', 'upgrade it' WHERE current_setting('server_version_num')::int < 130000",
        "SELECT 'the PostgreSQL server is a standby', 'attach its primary' WHERE pg_is_in_recovery()",
        "SELECT format('PostgreSQL''s wal_level is %s, so its log does not have the rows that change', current_setting('wal_level')),
            'run in PostgreSQL: ALTER SYSTEM SET wal_level = logical, and restart it' WHERE current_setting('wal_level') <> 'logical'",
        "SELECT 'PostgreSQL takes no replication connections', 'run in PostgreSQL: ALTER SYSTEM SET max_wal_senders = 10, and restart it'
            WHERE current_setting('max_wal_senders')::int < 2",
        // Hosted services give the right by a role of their own.
        "SELECT format('the user %s may not read PostgreSQL''s log', rolname), format('run in PostgreSQL: ALTER ROLE %I REPLICATION', rolname)
            FROM pg_roles WHERE rolname = current_user AND NOT rolsuper AND NOT rolreplication
            AND NOT EXISTS (SELECT FROM pg_roles WHERE rolname LIKE '%\\_replication' AND pg_has_role(oid, 'member'))",
    ]
    .map(String::from)
    .to_vec();
    queries.push(format!(
        "SELECT format('PostgreSQL has no schema %s in the database %s', {schema}, current_database()), 'name another with SCHEMA'
         WHERE NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = {schema})"
    ));
    queries.push(match origin.given_publication.as_deref().map(literal) {
        Some(name) => format!(
            "SELECT format('PostgreSQL has no publication %s', {name}), format('run in PostgreSQL: CREATE PUBLICATION %I FOR TABLE ...', {name})
             WHERE NOT EXISTS (SELECT FROM pg_publication WHERE pubname = {name})"
        ),
        None => "SELECT format('the user %s may not create a publication', current_user),
            format('run in PostgreSQL: GRANT CREATE ON DATABASE %I TO %I, or attach with the PUBLICATION of an administrator', current_database(), current_user)
            WHERE NOT has_database_privilege(current_database(), 'CREATE')".to_owned(),
    });
    check_is_not_waited_for(wire, meanwhile)?;
    check(wire, &queries, meanwhile).and_then(|()| check_room_for_slot(wire, meanwhile))
}

/// Whether the user may copy a table, and add it to our own publication.
pub fn check_rights(wire: &mut Wire, origin: &Origin, shape: &Shape, meanwhile: Meanwhile) -> Result<()> {
    let (oid, columns) = (shape.oid, list(shape.sent_columns(), |column| literal(&column.name)));
    let unlisted = shape.parts.iter().filter(|part| part.listing.is_none() && origin.given_publication.is_none());
    let queries = [
        format!(
            "SELECT format('the user %s may not read %s', current_user, {oid}::oid::regclass),
                format('run in PostgreSQL: GRANT USAGE ON SCHEMA %s TO %I; GRANT SELECT ON %s TO %2$I', relnamespace::regnamespace, current_user, oid::regclass)
             FROM pg_class, unnest(ARRAY[{columns}]) AS name
             WHERE oid = {oid} AND NOT (has_column_privilege(oid, name, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'))"
        ),
        format!(
            "SELECT format('a policy hides rows of %s from the user %s, and the log has them all', {oid}::oid::regclass, current_user),
                format('run in PostgreSQL: ALTER ROLE %I BYPASSRLS', current_user) WHERE row_security_active({oid}::oid)"
        ),
        format!(
            "SELECT format('only the owner of %s can add it to a publication', oid::regclass),
                CASE WHEN (SELECT rolsuper FROM pg_roles WHERE pg_roles.oid = relowner)
                THEN format('run in PostgreSQL: CREATE PUBLICATION followed FOR TABLE %s, and ATTACH OR REPLACE with PUBLICATION ''followed''', {oid}::oid::regclass)
                ELSE format('run in PostgreSQL: GRANT %s TO %I, or attach with the PUBLICATION of an administrator', relowner::regrole, current_user) END
             FROM pg_class WHERE oid = ANY ('{{{}}}') AND NOT pg_has_role(relowner, 'USAGE')",
            list(unlisted, |part| part.oid.to_string())
        ),
    ];
    check(wire, &queries, meanwhile)
}

/// Makes the slot that `origin` names, and gives its position. It waits until the transactions under way have ended.
pub fn create(wire: &mut Wire, origin: &Origin, meanwhile: Meanwhile) -> DbResult<Position> {
    // A slot cannot read changes from before its publication was made.
    if origin.given_publication.is_none() {
        wire.query(&format!("CREATE PUBLICATION {}", identifier(origin.publication())), meanwhile)?;
    }
    let slot = literal(origin.slot.as_deref().unwrap_or_default());
    wire.patience = Duration::MAX;
    let position =
        wire.value(&format!("SELECT lsn FROM pg_create_logical_replication_slot({slot}, 'pgoutput')"), meanwhile);
    wire.patience = PATIENCE;
    Position::parse(position?.as_deref())
}

/// Drops what is left of the slot that `origin` names, and of its own publication. Whoever uses that slot is cut off:
/// a process that was killed, or a plain copy of the file, which then makes one for itself.
pub fn remove(wire: &mut Wire, origin: &Origin, meanwhile: Meanwhile) -> DbResult<()> {
    // Anyone may have written the file, and named another program's slot in it.
    let Some(slot) = origin.slot.as_ref().filter(|name| name.starts_with(PREFIX)) else { return Ok(()) };
    let ours = format!("FROM pg_replication_slots WHERE slot_name = {}", literal(slot));
    let drop_slot = format!("SELECT pg_drop_replication_slot(slot_name) {ours}");
    for tries_left in (0..50).rev() {
        match wire.query(&drop_slot, meanwhile) {
            Err(_) if wire.state == "55006" && tries_left > 0 => {
                wire.query(&format!("SELECT pg_terminate_backend(active_pid), pg_sleep(0.1) {ours}"), meanwhile)?
            }
            dropped => {
                return dropped
                    .and_then(|_| wire.query(&format!("DROP PUBLICATION IF EXISTS {}", identifier(slot)), meanwhile))
                    .map(drop);
            }
        };
    }
    Ok(())
}

/// Why the slot cannot give all that was committed from our position on.
pub fn loss(wire: &mut Wire, origin: &Origin, meanwhile: Meanwhile) -> DbResult<Option<String>> {
    let Some((slot, position)) = origin.slot.as_ref().filter(|name| name.starts_with(PREFIX)).zip(origin.position)
    else {
        return Ok(Some("it had no slot of its own yet".to_owned()));
    };
    let (name, publication) = (literal(slot), literal(origin.publication()));
    let query = format!(
        "SELECT CASE WHEN slot_name IS NULL THEN 'was dropped'
            WHEN wal_status = 'lost' OR restart_lsn IS NULL OR to_jsonb(slot) ->> 'invalidation_reason' IS NOT NULL THEN 'was invalidated'
            WHEN confirmed_flush_lsn > '{position}' THEN 'was read further by another copy of the file'
            WHEN pg_current_wal_insert_lsn() < '{position}' THEN 'is on a server that has lost commits'
            WHEN NOT EXISTS (SELECT FROM pg_publication WHERE pubname = {publication}) THEN 'has lost its publication' END
         FROM (SELECT) AS one LEFT JOIN pg_replication_slots AS slot ON slot_name = {name} AND database = current_database()"
    );
    Ok(wire.value(&query, meanwhile)?.map(|cause| format!("its slot {slot} {cause}")))
}

/// The bytes of the log that PostgreSQL keeps for the slot.
pub fn held_bytes(origin: &Origin) -> String {
    let slot = literal(origin.slot.as_deref().unwrap_or_default());
    format!(
        "(SELECT (pg_current_wal_insert_lsn() - restart_lsn)::int8 FROM pg_replication_slots WHERE slot_name = {slot})"
    )
}

/// Leaves exactly these tables in our own publication. It has partitions and not their parent, since a partition that
/// is made later may lack a replica identity, and PostgreSQL would then refuse the application's updates of it.
pub fn publish_only<'a>(
    wire: &mut Wire,
    origin: &Origin,
    shapes: impl Iterator<Item = &'a Shape>,
    meanwhile: Meanwhile,
) -> DbResult<()> {
    if origin.given_publication.is_some() {
        return Ok(());
    }
    let oids = list(shapes.flat_map(|shape| &shape.parts), |part| part.oid.to_string());
    let query = format!(
        "SELECT CASE WHEN wanted IS NULL THEN 'DROP' ELSE 'ADD' END || ' TABLE ONLY ' || coalesce(wanted, prrelid)::regclass
         FROM (SELECT DISTINCT unnest('{{{oids}}}'::oid[]) AS wanted) AS own
         FULL JOIN (SELECT prrelid FROM pg_publication_rel JOIN pg_publication AS own ON own.oid = prpubid WHERE pubname = {}) AS listed
         ON prrelid = wanted WHERE wanted IS NULL OR prrelid IS NULL",
        literal(origin.publication())
    );
    for change in wire.query(&query, meanwhile)?.into_iter().flatten().flatten() {
        wire.query(&format!("ALTER PUBLICATION {} {change}", qualified(&[origin.publication()])), meanwhile)?;
    }
    Ok(())
}
