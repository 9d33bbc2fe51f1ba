//! Rows as DuckDB itself spells them, for output.

use libduckdb_sys::v2 as c;

use super::error::DbResult;
use super::handle::{Chunk, Factory, Type, is_valid};

pub(super) const LONGEST_INLINED: usize = 12;

/// Up to a few thousand rows of text.
pub struct TextBatch<'a> {
    rows: usize,
    columns: Vec<c::duckdb_v2_vector_view>,
    /// The views point into the cast chunk, which may share strings with the original.
    chunks: Vec<Chunk<'a>>,
}

impl<'a> TextBatch<'a> {
    pub(super) fn cast(factory: Factory<'a>, source: Chunk<'a>, width: usize, as_json: &[bool]) -> DbResult<Self> {
        let mut batch = Self::of_columns(factory, &source, 0..width, as_json)?;
        batch.chunks.push(source);
        Ok(batch)
    }

    /// `source` must outlive the batch.
    pub(super) fn of_columns(
        factory: Factory<'a>,
        source: &Chunk,
        wanted: std::ops::Range<usize>,
        as_json: &[bool],
    ) -> DbResult<Self> {
        let width = wanted.len();
        let varchar = factory.simple_type(c::DUCKDB_V2_LOGICAL_TYPE_ID::DUCKDB_V2_LOGICAL_TYPE_ID_VARCHAR)?;
        let json = as_json.contains(&true).then(|| factory.type_named("JSON")).transpose()?;
        let target_type = |column: usize| json.as_ref().filter(|_| as_json[column]).unwrap_or(&varchar).borrow();
        let target = Chunk::with_types(factory, &(0..width).map(target_type).collect::<Vec<Type>>())?;
        let mut columns = Vec::with_capacity(width);
        for column in 0..width {
            let (from, to) = (source.vector(wanted.start + column)?, target.vector(column)?);
            from.cast_into(factory, to)?;
            columns.push(to.flat_view()?);
        }
        Ok(Self { rows: source.rows()?, columns, chunks: vec![target] })
    }

    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn row(&self, row: usize) -> Vec<Option<String>> {
        (0..self.columns.len()).map(|column| self.get(row, column).map(String::from)).collect()
    }

    /// A cell's text; `None` for NULL, and outside the batch.
    pub fn get(&self, row: usize, column: usize) -> Option<&str> {
        let view = self.columns.get(column).filter(|_| row < self.rows)?;
        // SAFETY: the view is of a flat VARCHAR vector of `self.rows` rows, which `self` keeps alive.
        let bytes = unsafe { is_valid(view, row).then(|| bytes_at(view, row))? };
        Some(std::str::from_utf8(bytes).unwrap_or("\u{fffd}"))
    }
}

/// # Safety
///
/// `view` must be of a live, flat vector of texts or blobs, in which `row` has a value.
pub(super) unsafe fn bytes_at(view: &c::duckdb_v2_vector_view, row: usize) -> &[u8] {
    // SAFETY: as the caller promises.
    unsafe {
        let text = &(*view.data.cast::<c::duckdb_v2_bytes>().add(row)).value;
        let length = text.inlined.length as usize;
        let start = if length <= LONGEST_INLINED { text.inlined.inlined.as_ptr() } else { text.pointer.ptr };
        std::slice::from_raw_parts(start.cast::<u8>(), length)
    }
}
