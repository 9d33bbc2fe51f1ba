//! One running DuckDB with its main database attached.

use std::sync::atomic::AtomicU64;

use libduckdb_sys::v2 as c;

use super::error::{DbError, DbResult};
use super::handle::{Owned, call, copy_text, output};

/// DuckDB may change its second C API and its serialised plans in any release, so each is checked before it is
/// listed here: compare the signatures of the functions that `db/` calls, and run the tests.
const RELEASES: [&str; 2] = ["v2.0.0", "v2.0.1"];

pub struct Instance {
    pub(super) is_first_release: bool,
    pub(super) has_own_functions: std::sync::atomic::AtomicBool,
    /// Grows when a statement may have changed a catalog. Only speed depends on it.
    pub(super) catalog_changes: AtomicU64,
    /// See [`Link::as_one_commit`](super::Link::as_one_commit).
    pub(super) commits: std::sync::RwLock<()>,
    // Fields drop in order, and the environment must go last.
    pub(super) handle: Owned<'static, c::_duckdb_v2_instance>,
    _environment: Owned<'static, c::_duckdb_v2_environment>,
}

// SAFETY: DuckDB ties neither handle to the thread that made it.
unsafe impl Send for Instance {}
// SAFETY: a shared instance is only used to make connections, which DuckDB allows from any thread.
unsafe impl Sync for Instance {}

pub fn library_version() -> String {
    // SAFETY: the version is static text.
    unsafe {
        let version = output(c::duckdb_v2_str::default(), |text, error| c::duckdb_v2_library_version(text, error));
        version.map(|text| copy_text(text)).unwrap_or_default()
    }
}

impl Instance {
    /// Opens `path`, or a database in memory if that is `:memory:`. `options` are DuckDB's settings.
    pub fn open(path: &str, read_only: bool, options: &[(String, String)]) -> DbResult<Self> {
        let version = library_version();
        if !RELEASES.contains(&version.as_str()) {
            return Err(DbError::other(format!(
                "openivm needs DuckDB {}, but the library is {version}",
                RELEASES.join(" or ")
            )));
        }
        let access = ("access_mode", if read_only { "read_only" } else { "automatic" });
        let options = options.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain([access]);
        let (names, values): (Vec<c::duckdb_v2_str>, Vec<c::duckdb_v2_str>) =
            options.map(|(name, value)| (c::duckdb_v2_str::from(name), c::duckdb_v2_str::from(value))).unzip();
        // SAFETY: every handle passed is live, and every string outlives its call.
        unsafe {
            let environment =
                Owned::new(c::duckdb_v2_environment_destroy, |out, error| c::duckdb_v2_environment_create(out, error))?;
            let handle = Owned::new(c::duckdb_v2_instance_destroy, |out, error| {
                c::duckdb_v2_instance_create_with_options(
                    environment.raw,
                    names.as_ptr(),
                    values.as_ptr(),
                    names.len() as u64,
                    out,
                    error,
                )
            })?;
            let (name, options) = (std::ptr::null(), std::ptr::null_mut());
            call(|error| c::duckdb_v2_instance_attach(handle.raw, name, &path.into(), options, true, error))?;
            Ok(Self {
                is_first_release: version == RELEASES[0],
                has_own_functions: false.into(),
                catalog_changes: AtomicU64::default(),
                commits: Default::default(),
                handle,
                _environment: environment,
            })
        }
    }
}
