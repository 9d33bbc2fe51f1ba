//! Rows that one statement leaves for later ones. DuckDB holds them, and spills them if it must.
//!
//! A temporary table would do the same for three more statements: to create it, to look at it, and to drop it.

use std::sync::Arc;

use libduckdb_sys::v2 as c;
use libduckdb_sys::v2::DUCKDB_V2_LOGICAL_TYPE_ID::*;

use twox_hash::XxHash3_64;

use super::connection::Connection;
use super::error::DbResult;
use super::handle::{Borrowed, Chunk, Factory, Owned, Schema, Statement, Type, call, is_valid, output};
use super::instance::Instance;
use super::link::Link;
use super::result::Results;
use super::text::bytes_at;
use super::types::Field;

pub struct Collection<'a> {
    handle: Owned<'a, c::_duckdb_v2_column_data_collection>,
    factory: Factory<'a>,
    types: Vec<Owned<'a, c::_duckdb_v2_logical_type>>,
    pub(super) fields: Arc<[Field]>,
    pub rows: u64,
}

impl<'a> Collection<'a> {
    fn empty(factory: Factory<'a>, types: &[Type], fields: Arc<[Field]>) -> DbResult<Self> {
        let raw: Vec<_> = types.iter().map(|ty| ty.raw).collect();
        // SAFETY: the factory and the types are live, and DuckDB copies the types.
        unsafe {
            let handle = Owned::new(c::duckdb_v2_column_data_collection_destroy, |out, error| {
                c::duckdb_v2_column_data_collection_create(factory.raw, raw.as_ptr(), raw.len() as u64, out, error)
            })?;
            let copy = |ty: &Type| {
                Owned::new(c::duckdb_v2_logical_type_destroy, |out, error| {
                    c::duckdb_v2_logical_type_copy(ty.raw, out, error)
                })
            };
            Ok(Self { handle, factory, types: types.iter().map(copy).collect::<DbResult<_>>()?, fields, rows: 0 })
        }
    }

    fn types(&self) -> Vec<Type<'_>> {
        self.types.iter().map(Owned::borrow).collect()
    }

    /// Adds the chunks that `feed` passes to its argument, which have the collection's types.
    fn append(&mut self, feed: impl FnOnce(&dyn Fn(&Chunk) -> DbResult<()>) -> DbResult<()>) -> DbResult<()> {
        let handle = self.handle.raw;
        // SAFETY: every handle is live, and the append state is dropped before the collection is read.
        unsafe {
            let state = Owned::new(c::duckdb_v2_column_data_collection_append_state_destroy, |out, error| {
                c::duckdb_v2_column_data_collection_append_state_create(handle, out, error)
            })?;
            feed(&|chunk| {
                call(|error| c::duckdb_v2_column_data_collection_append(handle, state.raw, chunk.raw, error))
            })?;
            drop(state);
            self.rows = output(0, |out, error| c::duckdb_v2_column_data_collection_row_count(handle, out, error))?;
        }
        Ok(())
    }

    /// Takes the chunks that `next` gives, which have the types of `schema`.
    pub(super) fn fill(
        factory: Factory<'a>,
        (schema, fields): (&Schema, Vec<Field>),
        mut next: impl FnMut() -> DbResult<Option<Chunk<'a>>>,
    ) -> DbResult<Self> {
        let mut rows = Self::empty(factory, &schema.types()?, fields.into())?;
        rows.append(|add| std::iter::from_fn(|| next().transpose()).try_for_each(|chunk| add(&chunk?)))?;
        Ok(rows)
    }

    pub fn of(mut results: Results<'a>) -> DbResult<Self> {
        let fields = std::mem::take(&mut results.fields);
        let (factory, schema, next) = results.into_chunks();
        Self::fill(factory, (&schema, fields), next)
    }

    pub(super) fn empty_like<'l>(&self, link: &'l Link) -> DbResult<Collection<'l>> {
        Collection::empty(link.factory()?, &self.types(), self.fields.clone())
    }

    /// A copy in which the columns have other names: each pair has an old one and a new one. `None` if a column is to
    /// have two.
    pub fn renamed<'l>(&self, link: &'l Link, names: &[(&str, String)]) -> DbResult<Option<Collection<'l>>> {
        let mut found = 0;
        let rename = |(position, field): (usize, &Field)| {
            let name = names.iter().find(|(old, _)| *old == field.name).map(|(_, new)| new.clone());
            found += usize::from(name.is_some());
            Field { name: name.unwrap_or_else(|| format!("openivm_unread_{position}")), ..field.clone() }
        };
        let fields = self.fields.iter().enumerate().map(rename).collect();
        if found < names.len() {
            return Ok(None);
        }
        let mut copy = Collection::empty(link.factory()?, &self.types(), fields)?;
        copy.append_all(self).map(|()| Some(copy))
    }

    /// `other` has the same types.
    pub(super) fn append_all(&mut self, other: &Collection) -> DbResult<()> {
        self.append(|add| other.each_chunk(add))
    }

    /// No statement that it was lent to may be running.
    pub(super) fn clear(&mut self) -> DbResult<()> {
        self.rows = 0;
        // SAFETY: the collection is live, and has no append or scan state.
        call(|error| unsafe { c::duckdb_v2_column_data_collection_reset(self.handle.raw, error) })
    }

    /// Its rows times its columns.
    pub fn values(&self) -> u64 {
        self.rows * self.fields.len() as u64
    }

    pub fn width(&self) -> usize {
        self.fields.len()
    }

    fn each_chunk(&self, mut visit: impl FnMut(&Chunk) -> DbResult<()>) -> DbResult<()> {
        let (handle, chunk) = (self.handle.raw, Chunk::with_types(self.factory, &self.types())?);
        // SAFETY: every handle is live, and the chunk has the collection's types.
        unsafe {
            let shared = Owned::new(c::duckdb_v2_column_data_collection_shared_scan_state_destroy, |out, error| {
                c::duckdb_v2_column_data_collection_shared_scan_state_create(handle, out, error)
            })?;
            let own = Owned::new(c::duckdb_v2_column_data_collection_worker_scan_state_destroy, |out, error| {
                c::duckdb_v2_column_data_collection_worker_scan_state_create(handle, out, error)
            })?;
            while output(false, |more, error| {
                c::duckdb_v2_column_data_collection_scan(handle, shared.raw, own.raw, chunk.raw, more, error)
            })? {
                visit(&chunk)?;
            }
        }
        Ok(())
    }

    /// Lets a statement read it as the table `name`.
    pub(super) fn lend_to<'s>(&'s self, statement: &Statement<'s>, name: &str) -> DbResult<()> {
        let columns: Vec<c::duckdb_v2_str> = self.fields.iter().map(|field| field.name.as_str().into()).collect();
        let (name, count) = (name.into(), columns.len() as u64);
        // SAFETY: DuckDB copies the names, and the collection outlives the statement and its results.
        call(|error| unsafe {
            c::duckdb_v2_statement_add_collection(statement.raw, &name, self.handle.raw, columns.as_ptr(), count, error)
        })
    }

    /// Lets it stand in for a table that DuckDB cannot find.
    ///
    /// # Safety
    /// `info` must be that of a running callback, and the collection must outlive the statement and its results.
    pub(super) unsafe fn stand_in(&self, info: c::duckdb_v2_replacement_scan_info_handle) -> DbResult<()> {
        let columns: Vec<c::duckdb_v2_str> = self.fields.iter().map(|field| field.name.as_str().into()).collect();
        // SAFETY: as the caller promises. DuckDB copies the names.
        call(|error| unsafe {
            c::duckdb_v2_replacement_scan_set_collection(
                info,
                self.handle.raw,
                columns.as_ptr(),
                columns.len() as u64,
                error,
            )
        })
    }

    /// Calls `visit` with each value of a column as a number: `None` for NULL. That is the value of a boolean or of a
    /// signed integer of up to 64 bits, the days or microseconds of a time since 1970, the first half of a UUID in the
    /// order in which those sort, and a hash of a text. For any other type it is zero.
    pub fn each_value(&self, column: &str, mut visit: impl FnMut(Option<i64>)) -> DbResult<()> {
        let Some(index) = self.fields.iter().position(|field| field.name == column) else { return Ok(()) };
        self.each_chunk(|chunk| self.values_in(chunk, index, &mut visit))
    }

    /// The same for all its columns, each by its name. Every scan takes time for all of them.
    pub fn each_value_of_all(&self, mut visit: impl FnMut(&str, Option<i64>)) -> DbResult<()> {
        self.each_chunk(|chunk| {
            let mut fields = self.fields.iter().enumerate();
            fields.try_for_each(|(index, field)| self.values_in(chunk, index, |value| visit(&field.name, value)))
        })
    }

    fn values_in(&self, chunk: &Chunk, index: usize, mut visit: impl FnMut(Option<i64>)) -> DbResult<()> {
        let (ty, view) = (self.types[index].borrow().id()?, chunk.vector(index)?.flat_view()?);
        // SAFETY: the view is of a flat vector of `chunk.rows()` values of the type `ty`.
        unsafe {
            let value = |row: usize| match ty {
                DUCKDB_V2_LOGICAL_TYPE_ID_UUID => (*view.data.cast::<[i64; 2]>().add(row))[1],
                DUCKDB_V2_LOGICAL_TYPE_ID_VARCHAR | DUCKDB_V2_LOGICAL_TYPE_ID_BLOB => {
                    XxHash3_64::oneshot(bytes_at(&view, row)) as i64
                }
                DUCKDB_V2_LOGICAL_TYPE_ID_BIGINT
                | DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP
                | DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP_TZ => *view.data.cast::<i64>().add(row),
                DUCKDB_V2_LOGICAL_TYPE_ID_INTEGER | DUCKDB_V2_LOGICAL_TYPE_ID_DATE => {
                    (*view.data.cast::<i32>().add(row)).into()
                }
                DUCKDB_V2_LOGICAL_TYPE_ID_SMALLINT => (*view.data.cast::<i16>().add(row)).into(),
                DUCKDB_V2_LOGICAL_TYPE_ID_TINYINT | DUCKDB_V2_LOGICAL_TYPE_ID_BOOLEAN => {
                    (*view.data.cast::<i8>().add(row)).into()
                }
                _ => 0,
            };
            (0..chunk.rows()?).for_each(|row| visit(is_valid(&view, row).then(|| value(row))));
        }
        Ok(())
    }
}

/// Rows that any connection of an instance can read, on any thread.
pub struct SharedRows {
    // It goes before the instance whose memory it holds.
    rows: Collection<'static>,
    instance: Arc<Instance>,
}

// SAFETY: DuckDB ties no collection to a thread, and these rows are never written once they are shared.
unsafe impl Send for SharedRows {}
// SAFETY: each scan has a state of its own.
unsafe impl Sync for SharedRows {}

impl SharedRows {
    /// No rows, with the column names and collations that `query` has.
    pub fn none_of(connection: &Connection, query: &str) -> DbResult<Self> {
        let schema = connection.schema_of(&connection.prepare(query)?)?;
        Self::empty(connection.instance().clone(), &schema.types()?, schema.fields()?.into())
    }

    pub fn of(connection: &Connection, rows: &Collection) -> DbResult<Self> {
        let mut copy = Self::empty(connection.instance().clone(), &rows.types(), rows.fields.clone())?;
        copy.rows.append_all(rows).map(|()| copy)
    }

    fn empty(instance: Arc<Instance>, types: &[Type], fields: Arc<[Field]>) -> DbResult<Self> {
        // SAFETY: the instance is live, owns its factory, and is kept for as long as the rows are.
        let factory =
            Borrowed::new(|out, error| unsafe { c::duckdb_v2_instance_get_factory(instance.handle.raw, out, error) })?;
        Ok(Self { rows: Collection::empty(factory, types, fields)?, instance })
    }

    pub fn has_types_of(&self, other: &Collection) -> bool {
        let [own, theirs] = [&self.rows.fields, &other.fields].map(|all| all.iter().map(|field| &field.type_name));
        own.eq(theirs)
    }

    /// The rows of `parts` under its own columns. They must have its types.
    pub fn filled_with<'a, 'c: 'a>(&self, parts: impl IntoIterator<Item = &'a Collection<'c>>) -> DbResult<Self> {
        let mut filled = Self::empty(self.instance.clone(), &self.rows.types(), self.rows.fields.clone())?;
        parts.into_iter().try_for_each(|part| filled.rows.append_all(part)).map(|()| filled)
    }

    pub fn get(&self) -> &Collection<'_> {
        &self.rows
    }
}

impl std::fmt::Debug for SharedRows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} rows", self.rows.rows)
    }
}
