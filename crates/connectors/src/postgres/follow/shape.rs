//! What PostgreSQL's catalog says of a table. The log does not tell when a table is altered or rewritten, or gains or
//! loses a partition, so each intake compares this with what the table's copy was made from.

use compiler::sql::{list, literal, qualified};
use db::{DbError, DbResult};
use engine::error::{Error, Result};
use serde::{Deserialize, Serialize};

/// It takes the publication, the schema, and the names of the tables. It gives a row for each that exists.
pub const PREPARE: &str = "PREPARE shapes (name, name, name[]) AS
WITH published AS MATERIALIZED (
    SELECT format('%I.%I', schemaname, tablename) AS name, to_jsonb(own) AS all_of_it
    FROM pg_publication_tables AS own WHERE pubname = $1
)
SELECT json_build_object('name', c.relname, 'oid', c.oid::int8, 'kind', c.relkind,
    'has_heirs', c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
    'primary_key', (SELECT json_agg(attname ORDER BY attnum) FROM pg_index JOIN pg_attribute ON attrelid = indrelid
        WHERE indrelid = c.oid AND indisprimary AND indimmediate AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1])),
    'columns', (SELECT coalesce(json_agg(json_build_object('name', attname, 'number', attnum,
            'declared', json_build_array(atttypid::int8, atttypmod), 'is_generated', attgenerated <> '',
            'base', base::int8, 'modifier', modifier,
            'dimensions', CASE arrays WHEN 0 THEN 0 WHEN 1 THEN greatest(attndims, 1) END,
            'labels', (SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = base),
            'fields', (SELECT string_agg(field.attnum::text, ' ' ORDER BY field.attnum) FROM pg_type AS own
                JOIN pg_attribute AS field ON field.attrelid = typrelid WHERE own.oid = base AND NOT field.attisdropped)
        ) ORDER BY attnum), '[]')
        FROM pg_attribute, LATERAL (
            WITH RECURSIVE step (base, modifier, arrays, depth) AS (
                SELECT atttypid, atttypmod, 0, 0
                UNION ALL
                SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, greatest(modifier, typtypmod),
                    arrays + CASE WHEN typtype = 'd' THEN 0 WHEN typdelim = ',' THEN 1 ELSE 2 END, depth + 1
                FROM step, LATERAL (SELECT * FROM pg_type WHERE oid = base OFFSET 0) AS own
                WHERE typtype = 'd' OR typinput = 'array_in'::regproc
            ) SELECT * FROM step ORDER BY depth DESC LIMIT 1
        ) AS last
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
    'parts', (SELECT coalesce(json_agg(json_build_object('oid', part.oid::int8, 'name', part.oid::regclass,
            'is_logged', relkind = 'r' AND relpersistence = 'p', 'sends_whole_rows', relreplident = 'f',
            'identity', (SELECT json_agg(attname ORDER BY attname) FROM pg_index JOIN pg_attribute ON attrelid = indrelid
                WHERE indrelid = part.oid AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]) AND indimmediate AND indisvalid
                AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END),
            'listing', (SELECT json_build_object('columns', all_of_it -> 'attnames', 'filter', all_of_it -> 'rowfilter',
                    'is_by_name', by_name IS NOT NULL, 'is_via_root', pubviaroot,
                    'since', CASE WHEN pubinsert AND pubupdate AND pubdelete AND pubtruncate THEN concat(own.xmin, ' ', coalesce(by_name, (
                        SELECT string_agg(xmin::text, ' ' ORDER BY classid, objid) FROM pg_depend
                        WHERE (refobjid = own.oid AND classid::regclass::text = 'pg_publication_namespace')
                            OR (classid = 'pg_class'::regclass AND objid IN (c.oid, part.oid) AND refclassid = 'pg_namespace'::regclass)))) END)
                FROM published, pg_publication AS own, LATERAL (SELECT string_agg(oid::text, ' ' ORDER BY oid) AS by_name
                    FROM pg_publication_rel WHERE prpubid = own.oid AND prrelid IN (c.oid, part.oid)) AS entries
                WHERE pubname = $1 AND name IN (c.oid::regclass::text, part.oid::regclass::text) LIMIT 1)
        ) ORDER BY part.oid), '[]') FROM pg_class AS part WHERE part.oid = ANY (leaves)),
    'storage', json_build_object(
        'files', (SELECT string_agg(relfilenode::text, ' ' ORDER BY oid) FROM pg_class WHERE oid = ANY (leaves)),
        'attached', (SELECT string_agg(xmin::text, ' ' ORDER BY inhrelid) FROM pg_inherits WHERE inhrelid = ANY (all_of_them)),
        'columns', (SELECT string_agg(xmin::text, ' ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)))
FROM pg_class AS c, LATERAL (
    WITH RECURSIVE tree (oid, kind) AS (
        SELECT c.oid, c.relkind
        UNION ALL
        SELECT inhrelid, (SELECT relkind FROM pg_class WHERE oid = inhrelid) FROM tree JOIN pg_inherits ON inhparent = tree.oid
        WHERE kind = 'p'
    ) SELECT array_agg(oid) FILTER (WHERE kind <> 'p') AS leaves, array_agg(oid) AS all_of_them FROM tree
) AS tree
WHERE c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $2) AND c.relname = ANY ($3)";

/// It and its parts are part of the format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub name: String,
    pub oid: u32,
    kind: char,
    has_heirs: bool,
    primary_key: Option<Vec<String>>,
    pub columns: Vec<Column>,
    /// The table itself, or those of its partitions that hold rows.
    pub parts: Vec<Part>,
    storage: Storage,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    number: i16,
    pub declared: (u32, i32),
    pub is_generated: bool,
    /// Its type beneath any domains and arrays, and that type's modifier.
    pub base: u32,
    pub modifier: i32,
    /// `None` for an array that is not spelled as most are.
    pub dimensions: Option<u8>,
    pub labels: Option<Vec<String>>,
    /// The numbers of a composite type's fields.
    fields: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub oid: u32,
    /// As SQL.
    pub name: String,
    is_logged: bool,
    sends_whole_rows: bool,
    identity: Option<Vec<String>>,
    pub listing: Option<Listing>,
}

/// How the publication has a table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    columns: Option<Vec<String>>,
    filter: Option<String>,
    /// It differs once the table was out of the publication. `None` if that leaves out a kind of change.
    since: Option<String>,
    /// Otherwise it is there with its schema, or with all tables.
    is_by_name: bool,
    is_via_root: bool,
}

/// Each differs once the rows were written to new files, a partition was attached, or a column was altered in any way.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Storage {
    files: Option<String>,
    attached: Option<String>,
    columns: Option<String>,
}

pub fn statement<'a>([publication, schema]: [&str; 2], names: impl IntoIterator<Item = &'a str>) -> String {
    format!("EXECUTE shapes({}, {}, ARRAY[{}]::name[])", literal(publication), literal(schema), list(names, literal))
}

/// Takes the rows of [`statement`].
pub fn parsed(rows: impl IntoIterator<Item = Vec<Option<String>>>) -> DbResult<Vec<Shape>> {
    let shapes = rows.into_iter().flatten().flatten().map(|json| serde_json::from_str(&json));
    shapes
        .collect::<serde_json::Result<_>>()
        .map_err(|error| DbError::other(format!("cannot read PostgreSQL's catalog: {error}")))
}

impl Part {
    /// Without one, PostgreSQL refuses to update or delete the rows of a published table.
    pub fn has_identity(&self) -> bool {
        self.sends_whole_rows || self.identity.is_some()
    }
}

impl Shape {
    pub fn is_partitioned(&self) -> bool {
        self.kind == 'p'
    }

    pub fn has_relation(&self, oid: u32) -> bool {
        self.oid == oid || self.parts.iter().any(|part| part.oid == oid)
    }

    /// The columns by which the log names a row. `None` where that takes them all, and rows may repeat.
    pub fn key(&self) -> Option<&[String]> {
        self.parts.iter().find_map(|part| part.identity.as_deref()).or(self.primary_key.as_deref())
    }

    fn listing(&self) -> Option<&Listing> {
        self.parts.first()?.listing.as_ref()
    }

    /// The condition for the rows that are published.
    pub fn filter(&self) -> Option<&str> {
        self.listing()?.filter.as_deref()
    }

    pub fn sent_columns(&self) -> impl Iterator<Item = &Column> {
        let listed = self.listing().and_then(|listing| listing.columns.as_ref());
        self.columns.iter().filter(move |own| !own.is_generated && listed.is_none_or(|names| names.contains(&own.name)))
    }

    pub fn is_same_but_for_listing(&self, other: &Self) -> bool {
        let unlisted = |own: &Self| own.parts.iter().map(|part| Part { listing: None, ..part.clone() }).collect();
        Self { parts: unlisted(self), ..self.clone() } == Self { parts: unlisted(other), ..other.clone() }
    }

    /// Why the log does not lead from a copy of the table as it was `before` to the table as it is now.
    pub fn break_since(&self, before: &Self) -> Option<&'static str> {
        let oids = |shape: &Self| shape.parts.iter().map(|part| part.oid).collect::<Vec<u32>>();
        let listings = |shape: &Self| shape.parts.iter().map(|part| part.listing.clone()).collect::<Vec<_>>();
        let may_have_been_unlogged = self.listing().is_some_and(|listing| !listing.is_by_name);
        // A TRUNCATE of the whole table is in the log, and a VACUUM changes no row.
        let is_rewritten = self.storage.files != before.storage.files
            && (self.is_partitioned() || may_have_been_unlogged || self.storage.columns != before.storage.columns);
        let causes = [
            (self.oid != before.oid || self.has_heirs, "it was replaced"),
            (self.columns != before.columns, "its columns changed"),
            (oids(self) != oids(before) || self.storage.attached != before.storage.attached, "its partitions changed"),
            (self.key() != before.key() || !self.parts.iter().all(Part::has_identity), "its key changed"),
            (listings(self) != listings(before), "its publication changed"),
            (is_rewritten, "it was rewritten"),
        ];
        causes.into_iter().find_map(|(is_so, cause)| is_so.then_some(cause))
    }

    /// `name` is ours for it.
    pub fn check_can_be_published(&self, name: &str) -> Result<()> {
        let refusal = |cause: String| Error::new(format!("cannot follow {name}, because {cause}"));
        if !['r', 'p'].contains(&self.kind) {
            return Err(refusal("it is no table in PostgreSQL".into()).with_hint("name the tables that it reads"));
        }
        if self.has_heirs {
            return Err(refusal("other tables inherit from it".into()));
        }
        let key = self.key().map(|key| key.iter().collect::<std::collections::BTreeSet<_>>());
        for part @ Part { name, .. } in &self.parts {
            if !part.is_logged {
                return Err(refusal(format!("the changes of {name} are not in PostgreSQL's log"))
                    .with_hint(format!("run in PostgreSQL: ALTER TABLE {name} SET LOGGED")));
            }
            // The index of one partition does not make a key unique among all.
            let is_key = |identity: &Vec<String>| {
                Some(identity.iter().collect()) == key
                    && (!self.is_partitioned() || self.primary_key.as_ref().map(|own| own.iter().collect()) == key)
                    && self.sent_columns().filter(|column| identity.contains(&column.name)).count() == identity.len()
            };
            if !part.sends_whole_rows && !part.identity.as_ref().is_some_and(is_key) {
                return Err(refusal(format!(
                    "{name} has no primary key, or other replica identity, that names its rows"
                ))
                .with_hint(format!(
                    "add a primary key, or run in PostgreSQL: ALTER TABLE {name} REPLICA IDENTITY FULL"
                )));
            }
        }
        let mut names: Vec<String> = self.sent_columns().map(|column| column.name.to_ascii_lowercase()).collect();
        names.sort();
        match names.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(refusal(format!("DuckDB cannot tell apart its two columns called {}", pair[0]))),
            None if key.is_none() && names.iter().any(|name| name == "rowid") => Err(refusal(
                "it has no key, and its column rowid hides the one by which DuckDB tells rows apart".into(),
            )),
            None if names.is_empty() => Err(refusal("it has no columns".into())),
            None => Ok(()),
        }
    }

    pub fn check_is_published(&self, name: &str, [publication, schema]: [&str; 2]) -> Result<()> {
        let (quoted, table) = (qualified(&[publication]), qualified(&[schema, &self.name]));
        let refusal = |cause: &str, command: String| {
            Err(Error::new(format!("cannot follow {name}, because the publication {publication} {cause}"))
                .with_hint(format!("run in PostgreSQL: ALTER PUBLICATION {quoted} {command}")))
        };
        for part in &self.parts {
            match &part.listing {
                None => return refusal("does not have it", format!("ADD TABLE {table}")),
                Some(Listing { since: None, .. }) => {
                    return refusal("leaves out changes", "SET (publish = 'insert, update, delete, truncate')".into());
                }
                // The rows of a partition that came and went between two intakes would stay.
                Some(Listing { is_via_root: true, .. }) if self.is_partitioned() => {
                    return refusal(
                        "does not tell its partitions apart",
                        "SET (publish_via_partition_root = false)".into(),
                    );
                }
                Some(own)
                    if (own.filter.as_deref(), &own.columns)
                        != (self.filter(), &self.listing().and_then(|first| first.columns.clone())) =>
                {
                    return refusal("has other rows or columns of each partition", format!("SET TABLE {table}, ..."));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}
