//! SQL as text: splitting scripts, normalising and routing statements, and parsing those that are ours.
//!
//! Routing reads tokens and no more, because DuckDB's grammar is wider than any other parser's.

mod attach;
mod clauses;
mod create;
mod cursor;
mod lexer;
mod name;
mod order;
mod parameters;
mod paths;
mod pipeline;
mod references;
mod scan;
mod secret;
pub mod spark;
mod split;
mod statement;
mod template;
mod view;
mod write;

pub use attach::{Attach, attach_of_type, detached_name};
pub use clauses::IfExists;
pub use create::{Body, CreateObject};
pub use cursor::{Cursor, SyntaxError};
pub use lexer::{
    Token, TokenKind, is_common_name, is_keyword, lex, mentioned_names, normalise, number_parameters, replace_tokens,
    tokens,
};
pub use name::Name;
pub use order::{HOOKS_TABLE, in_dependency_order, pieces_of};
pub use parameters::{
    execute_arguments, insert_of_parameters, insert_of_rows, number_named_parameters, prepared_text, with_arguments,
};
pub use paths::{PathPlace, PathUse, paths_in};
pub use pipeline::{CreateTrigger, Occasion, Pipeline, Quoted, Timing, Verb};
pub use references::{Objects, Role, references, replace_ranges, tables_read};
pub use scan::{Scan, ScanKind, has_alias, scans, table_names, table_references};
pub use secret::may_hold_secret;
pub use split::{Piece, Splitter, line_breaks};
pub use statement::{Alteration, CreateView, SchemaChange, Statement, has_write, route, route_in};
pub use template::{FillError, Filling, Template, quoted_if_needed};
pub use view::{CreateIndex, ViewChange};
pub use write::{Filter, Inserted, Reach, Target, Write};
