//! Tells the loader where DuckDB's library is. Cargo does not pass that on from the crate that finds it.

use std::env;
use std::path::PathBuf;

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    // Neither is set where DuckDB is compiled in.
    let library = env::var_os("DEP_OPENIVM_DUCKDB_LIBRARY").map(PathBuf::from);
    library.iter().for_each(|library| println!("cargo:library={}", library.display()));
    for path in env::var_os("DEP_OPENIVM_DUCKDB_LOADER_PATHS").iter().flat_map(env::split_paths) {
        println!("cargo:rustc-link-arg=-Wl,-rpath,{}", path.display());
    }
}
