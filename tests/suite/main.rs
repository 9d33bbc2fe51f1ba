//! Tests of the library and of the real binary, in one executable so that it links once.

mod answers;
mod clock;
mod commands;
mod constructs;
mod docs;
mod duckdb_facts;
mod faults;
mod files;
mod layers;
mod library;
mod macros;
mod model;
mod pipelines;
mod postgres;
mod queries;
mod random_query;
mod recomputed;
mod released;
mod spark;
mod spark_input;
mod standalone;
mod support;
mod terminal;
mod threads;
mod verify;
mod work;
