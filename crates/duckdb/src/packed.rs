//! A chunk of rows as bytes, for another process on this machine that has the same DuckDB.
//!
//! Each vector is a byte for each row that says whether it has a value, and then the values as DuckDB lays them out. So
//! every type arrives as it was, which is not so through Arrow. Only a `VARIANT`, which the C API cannot take apart, goes
//! as its JSON.

use std::ptr::null_mut;

use libduckdb_sys::v2 as c;
use libduckdb_sys::v2::DUCKDB_V2_LOGICAL_TYPE_ID::*;

use super::cells::at;
use super::error::{DbError, DbResult, ErrorClass};
use super::handle::{Chunk, Factory, Type, Vector, call, is_valid, output};
use super::text::{LONGEST_INLINED, bytes_at};

enum Layout {
    /// So many bytes for each row.
    Fixed(usize),
    Bytes,
    List,
    /// So many items for each row.
    Array(usize),
    /// So many vectors with a value for each row.
    Fields(usize),
    Variant,
}

fn layout(vector: Vector, ty: Type) -> DbResult<Layout> {
    let by_limits = |size: usize, limits: &[usize], narrowest: usize| {
        Layout::Fixed(narrowest << limits.iter().filter(|limit| size > **limit).count())
    };
    Ok(match ty.id()? {
        DUCKDB_V2_LOGICAL_TYPE_ID_LIST | DUCKDB_V2_LOGICAL_TYPE_ID_MAP => Layout::List,
        DUCKDB_V2_LOGICAL_TYPE_ID_ARRAY => Layout::Array(ty.number(1)?),
        DUCKDB_V2_LOGICAL_TYPE_ID_STRUCT | DUCKDB_V2_LOGICAL_TYPE_ID_TUPLE | DUCKDB_V2_LOGICAL_TYPE_ID_UNION => {
            // SAFETY: the vector is live.
            let count = output(0, |out, error| unsafe { c::duckdb_v2_vector_get_child_count(vector.raw, out, error) });
            Layout::Fields(count? as usize)
        }
        DUCKDB_V2_LOGICAL_TYPE_ID_VARIANT => Layout::Variant,
        DUCKDB_V2_LOGICAL_TYPE_ID_DECIMAL => by_limits(ty.number(0)?, &[4, 9, 18], 2),
        DUCKDB_V2_LOGICAL_TYPE_ID_ENUM => by_limits(ty.parameter_count()? as usize, &[0xff, 0xffff], 1),
        DUCKDB_V2_LOGICAL_TYPE_ID_VARCHAR | DUCKDB_V2_LOGICAL_TYPE_ID_BLOB | DUCKDB_V2_LOGICAL_TYPE_ID_GEOMETRY => {
            Layout::Bytes
        }
        _ => match ty.name()?.trim_matches('"') {
            "BOOLEAN" | "TINYINT" | "UTINYINT" => Layout::Fixed(1),
            "SMALLINT" | "USMALLINT" => Layout::Fixed(2),
            "INTEGER" | "UINTEGER" | "FLOAT" | "DATE" | "NULL" => Layout::Fixed(4),
            "BIGINT" | "UBIGINT" | "DOUBLE" => Layout::Fixed(8),
            name if name.starts_with("TIME") => Layout::Fixed(8),
            "HUGEINT" | "UHUGEINT" | "UUID" | "INTERVAL" => Layout::Fixed(16),
            "BIT" | "BIGNUM" | "TYPE" => Layout::Bytes,
            name => {
                let message = format!("a value of type {name} cannot be sent through the server: cast it to VARCHAR");
                return Err(DbError::new(ErrorClass::NotImplemented, message));
            }
        },
    })
}

fn json_chunk(factory: Factory) -> DbResult<Chunk> {
    Chunk::with_types(factory, &[factory.type_named("JSON")?.borrow()])
}

pub(super) fn pack(factory: Factory, chunk: &Chunk, width: usize) -> DbResult<Vec<u8>> {
    let rows: Vec<Option<usize>> = (0..chunk.rows()?).map(Some).collect();
    let mut bytes = (rows.len() as u32).to_ne_bytes().to_vec();
    (0..width).try_for_each(|column| pack_vector(factory, chunk.vector(column)?, &rows, &mut bytes)).map(|()| bytes)
}

/// `None` among `rows` stands for one beneath a NULL, which holds garbage.
fn pack_vector(factory: Factory, vector: Vector, rows: &[Option<usize>], out: &mut Vec<u8>) -> DbResult<()> {
    let layout = layout(vector, vector.logical_type()?.borrow())?;
    if matches!(layout, Layout::Variant) {
        let json = json_chunk(factory)?;
        return vector
            .cast_into(factory, json.vector(0)?)
            .and_then(|()| pack_vector(factory, json.vector(0)?, rows, out));
    }
    let view = vector.flat_view()?;
    // SAFETY: the view is of a flat vector of this layout, and only rows that have a value are read.
    unsafe {
        let rows: Vec<Option<usize>> = rows.iter().map(|row| row.filter(|row| is_valid(&view, *row))).collect();
        out.extend(rows.iter().map(|row| u8::from(row.is_some())));
        match layout {
            Layout::Fixed(size) => {
                let value = |row: usize| std::slice::from_raw_parts(view.data.cast::<u8>().add(row * size), size);
                rows.iter().for_each(|row| out.extend_from_slice(row.map_or(&[0; 16][..size], value)));
            }
            Layout::Bytes | Layout::Variant => {
                for value in rows.iter().flatten().map(|row| bytes_at(&view, *row)) {
                    out.extend_from_slice(&(value.len() as u32).to_ne_bytes());
                    out.extend_from_slice(value);
                }
            }
            Layout::List => {
                let mut items = Vec::new();
                for entry in rows.iter().flatten().map(|row| at::<c::duckdb_v2_list_entry>(&view, *row)) {
                    out.extend_from_slice(&(entry.length as u32).to_ne_bytes());
                    items.extend((entry.offset..entry.offset + entry.length).map(|item| Some(item as usize)));
                }
                pack_vector(factory, vector.child(0)?, &items, out)?;
            }
            Layout::Array(length) => {
                let items = rows.iter().flat_map(|row| (0..length).map(move |item| row.map(|row| row * length + item)));
                pack_vector(factory, vector.child(0)?, &items.collect::<Vec<_>>(), out)?;
            }
            Layout::Fields(count) => {
                (0..count).try_for_each(|field| pack_vector(factory, vector.child(field)?, &rows, out))?
            }
        }
    }
    Ok(())
}

struct Unread<'b>(&'b [u8]);

impl<'b> Unread<'b> {
    fn take(&mut self, count: usize) -> DbResult<&'b [u8]> {
        self.0.split_off(..count).ok_or_else(|| DbError::other("the rows that the server sent are damaged"))
    }

    fn length(&mut self) -> DbResult<usize> {
        self.take(4).map(|bytes| u32::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]) as usize)
    }
}

pub(super) fn unpack<'a>(factory: Factory<'a>, types: &[Type], bytes: &[u8]) -> DbResult<Chunk<'a>> {
    let (chunk, mut bytes) = (Chunk::with_types(factory, types)?, Unread(bytes));
    let rows = bytes.length()?;
    for column in 0..types.len() {
        unpack_vector(factory, chunk.vector(column)?, rows, &mut bytes)?;
    }
    Ok(chunk)
}

fn unpack_vector(factory: Factory, vector: Vector, rows: usize, bytes: &mut Unread) -> DbResult<()> {
    let layout = layout(vector, vector.logical_type()?.borrow())?;
    if matches!(layout, Layout::Variant) {
        let json = json_chunk(factory)?;
        return unpack_vector(factory, json.vector(0)?, rows, bytes)
            .and_then(|()| json.vector(0)?.cast_into(factory, vector));
    }
    let (has_value, raw) = (bytes.take(rows)?, vector.raw);
    // SAFETY: the vector is flat and has this layout. It gets room for its rows before any pointer into it is taken.
    unsafe {
        call(|error| c::duckdb_v2_vector_set_size(raw, rows as u64, error))?;
        if has_value.contains(&0) {
            let mask = output(null_mut(), |out, error| c::duckdb_v2_vector_flat_get_validity_mutable(raw, out, error))?;
            (0..rows).filter(|row| has_value[*row] == 0).for_each(|row| *mask.add(row / 64) &= !(1 << (row % 64)));
        }
        let data = || output(null_mut(), |out, error| c::duckdb_v2_vector_get_data_mutable(raw, out, error));
        match layout {
            _ if rows == 0 => {}
            Layout::Fixed(size) => data()?.cast::<u8>().copy_from(bytes.take(rows * size)?.as_ptr(), rows * size),
            Layout::Bytes | Layout::Variant => {
                let arena = output(null_mut(), |out, error| c::duckdb_v2_vector_get_arena(raw, out, error))?;
                let slots = data()?.cast::<[u8; 16]>();
                for (row, has_value) in has_value.iter().enumerate() {
                    let length = if *has_value == 0 { 0 } else { bytes.length()? };
                    let (value, mut slot) = (bytes.take(length)?, [0; 16]);
                    // A slot has the length, and then all of a short value, or the start of a long one and its address.
                    slot[..4].copy_from_slice(&(length as u32).to_ne_bytes());
                    let inlined = if length <= LONGEST_INLINED { length } else { 4 };
                    slot[4..4 + inlined].copy_from_slice(&value[..inlined]);
                    if length > LONGEST_INLINED {
                        let place = output(null_mut(), |out, error| {
                            c::duckdb_v2_arena_allocate(arena, length as u64, out, error)
                        })?;
                        place.copy_from(value.as_ptr(), length);
                        slot[8..].copy_from_slice(&(place.expose_provenance() as u64).to_ne_bytes());
                    }
                    slots.add(row).write(slot);
                }
            }
            Layout::List => {
                let (entries, mut offset) = (data()?.cast::<c::duckdb_v2_list_entry>(), 0);
                for (row, has_value) in has_value.iter().enumerate() {
                    let length = if *has_value == 0 { 0 } else { bytes.length()? as u64 };
                    entries.add(row).write(c::duckdb_v2_list_entry { offset, length });
                    offset += length;
                }
                unpack_vector(factory, vector.child(0)?, offset as usize, bytes)?;
            }
            Layout::Array(length) => unpack_vector(factory, vector.child(0)?, rows * length, bytes)?,
            Layout::Fields(count) => {
                (0..count).try_for_each(|field| unpack_vector(factory, vector.child(field)?, rows, bytes))?
            }
        }
    }
    Ok(())
}
