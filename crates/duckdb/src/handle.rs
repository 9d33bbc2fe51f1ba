//! Ownership and error handling for the C API's handles.

use std::ffi::c_char;
use std::marker::PhantomData;
use std::ptr::null_mut;

use libduckdb_sys::v2 as c;

use super::error::{DbError, DbResult};

pub type ErrorSlot = *mut c::duckdb_v2_error_info_handle;
type Destroy<T> = unsafe extern "C" fn(*mut *mut T) -> c::DUCKDB_V2_ERROR;

/// A handle that is destroyed when dropped. It is null where DuckDB signals an end that way.
///
/// `'a` is the life of whatever the handle points into, such as its connection.
pub struct Owned<'a, T> {
    pub raw: *mut T,
    destroy: Destroy<T>,
    parent: PhantomData<&'a ()>,
}

/// A handle that something else owns for `'a`.
pub struct Borrowed<'a, T> {
    pub raw: *mut T,
    owner: PhantomData<&'a ()>,
}

impl<T> Clone for Borrowed<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Borrowed<'_, T> {}

pub type Factory<'a> = Borrowed<'a, c::_duckdb_v2_factory>;
pub type Type<'a> = Borrowed<'a, c::_duckdb_v2_logical_type>;
pub type Vector<'a> = Borrowed<'a, c::_duckdb_v2_vector>;
pub type Chunk<'a> = Owned<'a, c::_duckdb_v2_data_chunk>;
pub type Prepared<'a> = Owned<'a, c::_duckdb_v2_prepared_statement>;
pub type Schema<'a> = Owned<'a, c::_duckdb_v2_schema>;
pub type Statement<'a> = Owned<'a, c::_duckdb_v2_sql_statement>;
pub type ValueHandle<'a> = Owned<'a, c::_duckdb_v2_value>;

impl<T> Owned<'_, T> {
    /// Takes the handle that `make` writes to its first argument.
    pub fn new(destroy: Destroy<T>, make: impl FnOnce(*mut *mut T, ErrorSlot) -> c::DUCKDB_V2_ERROR) -> DbResult<Self> {
        let mut owned = Self { raw: null_mut(), destroy, parent: PhantomData };
        call(|error| make(&mut owned.raw, error))?;
        Ok(owned)
    }

    pub fn borrow(&self) -> Borrowed<'_, T> {
        Borrowed { raw: self.raw, owner: PhantomData }
    }
}

impl<T> Borrowed<'_, T> {
    /// For a handle that DuckDB passes to a callback.
    pub fn of(raw: *mut T) -> Self {
        Self { raw, owner: PhantomData }
    }

    /// Takes the handle that `get` writes to its first argument. The caller's signature says who owns it.
    pub fn new(get: impl FnOnce(*mut *mut T, ErrorSlot) -> c::DUCKDB_V2_ERROR) -> DbResult<Self> {
        Ok(Self { raw: output(null_mut(), get)?, owner: PhantomData })
    }
}

impl<T> Drop for Owned<'_, T> {
    fn drop(&mut self) {
        // SAFETY: the handle is ours alone, and every destructor accepts null.
        unsafe { (self.destroy)(&mut self.raw) };
    }
}

/// Makes one C call, and turns its status into a result.
pub fn call(function: impl FnOnce(ErrorSlot) -> c::DUCKDB_V2_ERROR) -> DbResult<()> {
    let mut info = Owned { raw: null_mut(), destroy: c::duckdb_v2_error_info_destroy, parent: PhantomData };
    match function(&mut info.raw) {
        c::DUCKDB_V2_ERROR::DUCKDB_V2_ERROR_NONE => Ok(()),
        c::DUCKDB_V2_ERROR::DUCKDB_V2_ERROR_RUNTIME_INTERRUPT => Err(DbError::interrupted()),
        _ => {
            let mut text = c::duckdb_v2_str::default();
            // SAFETY: `text` borrows from `info`, which outlives the copy.
            unsafe {
                c::duckdb_v2_error_info_get_text(info.raw, &mut text);
                Err(DbError::parse(&copy_text(text)))
            }
        }
    }
}

/// Hands the outcome of a callback to DuckDB.
///
/// # Safety
/// `failure` must be the slot that DuckDB passed to the running callback.
pub unsafe fn report(outcome: DbResult<()>, failure: ErrorSlot) {
    if let Err(error) = outcome {
        // SAFETY: as the caller promises, and DuckDB copies the text.
        unsafe {
            c::duckdb_v2_error_info_set_code(*failure, c::DUCKDB_V2_ERROR::DUCKDB_V2_ERROR_INPUT_INVALID);
            c::duckdb_v2_error_info_set_text(*failure, &error.message.as_str().into());
        }
    }
}

/// Makes a C call that fills in one plain value.
pub fn output<T>(mut value: T, function: impl FnOnce(*mut T, ErrorSlot) -> c::DUCKDB_V2_ERROR) -> DbResult<T> {
    call(|error| function(&mut value, error))?;
    Ok(value)
}

/// Makes a C call that renders text into the caller's buffer, once to size it and once to fill it.
pub fn rendered(function: impl Fn(*mut c_char, u64, *mut u64, ErrorSlot) -> c::DUCKDB_V2_ERROR) -> DbResult<String> {
    let length = output(0, |length, error| function(null_mut(), 0, length, error))?;
    let mut buffer = vec![0u8; length as usize + 1];
    output(0, |written, error| function(buffer.as_mut_ptr().cast(), length + 1, written, error))?;
    Ok(String::from_utf8_lossy(&buffer[..length as usize]).into_owned())
}

/// # Safety
/// `bytes` must be empty, or point to live bytes.
pub unsafe fn copy_bytes(bytes: c::duckdb_v2_str) -> Vec<u8> {
    match bytes.len {
        0 => Vec::new(),
        // SAFETY: the caller promises that the bytes are live.
        length => unsafe { std::slice::from_raw_parts(bytes.ptr.cast(), length as usize) }.to_vec(),
    }
}

/// # Safety
/// As for [`copy_bytes`].
pub unsafe fn copy_text(text: c::duckdb_v2_str) -> String {
    // SAFETY: the caller promises that the text is live.
    String::from_utf8_lossy(&unsafe { copy_bytes(text) }).into_owned()
}

/// As DuckDB spells it.
pub fn value_text(value: &ValueHandle) -> DbResult<String> {
    // SAFETY: the value is live, and `rendered` owns the buffer.
    rendered(|text, capacity, length, error| unsafe {
        c::duckdb_v2_value_to_string(value.raw, text, capacity, length, error)
    })
}

impl Chunk<'_> {
    pub fn with_types(factory: Factory, types: &[Type]) -> DbResult<Self> {
        let types: Vec<_> = types.iter().map(|ty| ty.raw).collect();
        // SAFETY: the factory and the types are borrowed, so live, and DuckDB copies the types.
        Self::new(c::duckdb_v2_data_chunk_destroy, |out, error| unsafe {
            c::duckdb_v2_data_chunk_create(factory.raw, types.as_ptr(), types.len() as u64, out, error)
        })
    }

    pub fn rows(&self) -> DbResult<usize> {
        // SAFETY: the chunk is live.
        Ok(output(0, |out, error| unsafe { c::duckdb_v2_data_chunk_get_size(self.raw, out, error) })? as usize)
    }

    pub fn vector(&self, column: usize) -> DbResult<Vector<'_>> {
        // SAFETY: the chunk is live, and DuckDB checks the column's number.
        Borrowed::new(|out, error| unsafe { c::duckdb_v2_data_chunk_get_vector(self.raw, column as u64, out, error) })
    }
}

impl Vector<'_> {
    /// Its values, which may have to be looked up through a selection. The view points into the vector's chunk.
    pub fn view(self) -> DbResult<c::duckdb_v2_vector_view> {
        // SAFETY: the vector is live, and a view of all zeros is a valid one to overwrite.
        let as_it_is =
            unsafe { output(std::mem::zeroed(), |view, error| c::duckdb_v2_vector_get_view(self.raw, view, error)) };
        as_it_is.or_else(|_| self.flat_view())
    }

    pub fn cast_into(self, factory: Factory, target: Vector) -> DbResult<()> {
        let mode = c::DUCKDB_V2_CAST_MODE::DUCKDB_V2_CAST_MODE_NORMAL;
        // SAFETY: the factory and both vectors are live, and the two outputs that we pass no place for are optional.
        call(|error| unsafe {
            c::duckdb_v2_vector_cast(factory.raw, self.raw, target.raw, mode, null_mut(), null_mut(), error)
        })
    }

    /// Its values side by side. The view points into the vector's chunk.
    pub fn flat_view(self) -> DbResult<c::duckdb_v2_vector_view> {
        // SAFETY: the vector is live, and a view of all zeros is a valid one to overwrite.
        unsafe {
            call(|error| c::duckdb_v2_vector_flatten(self.raw, error))?;
            output(std::mem::zeroed(), |view, error| c::duckdb_v2_vector_get_view(self.raw, view, error))
        }
    }
}

/// Whether a value is not NULL.
///
/// # Safety
/// `view` must be of a live, flat vector that has this row.
pub unsafe fn is_valid(view: &c::duckdb_v2_vector_view, row: usize) -> bool {
    // SAFETY: such a vector has a bit for each row, unless it has no mask at all.
    view.validity.is_null() || unsafe { *view.validity.add(row / 64) } & (1 << (row % 64)) != 0
}
