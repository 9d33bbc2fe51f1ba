//! What sessions need not look up again. All of it holds for one version of the database.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use compiler::delta::Profile;
use compiler::ir::SharedId;

use super::names::Place;
use crate::bind::Schema;
use crate::catalog::{Catalog, Id};
use crate::execute::{Sizes, Surveyed};
use crate::source::Known;
use crate::source::table::Held;

/// A cache with more entries than this starts again.
const MOST_ENTRIES: usize = 20_000;

/// The database as of one commit. Sessions share its parts, and copy one before they change it.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub version: u64,
    /// `None` until it is read.
    pub catalog: Option<Arc<Catalog>>,
    pub caches: Caches,
    pub writes: Arc<Writes>,
    pub held: Held,
}

/// Counts the writes to tracked tables and views.
#[derive(Clone, Default)]
pub struct Writes {
    pub total: u64,
    pub last: HashMap<Id, LastWrite>,
}

/// What [`Writes::total`] was at a table's last write, and at the last that updated or deleted rows.
#[derive(Clone, Copy, Default)]
pub struct LastWrite {
    pub any: u64,
    pub of_old_rows: u64,
}

impl Snapshot {
    pub fn revision(&self) -> Option<u64> {
        self.catalog.as_ref().map(|catalog| catalog.revision)
    }
}

#[derive(Clone, Default)]
pub struct Caches {
    pub schema: Schema,
    /// Differs between any two listings that may differ, other than in temporary objects.
    pub schema_version: u64,
    pub findings: Arc<Findings>,
}

/// What was found out about views and their sources.
#[derive(Clone, Default)]
pub struct Findings {
    /// The views and tracked tables that the audit found sound.
    pub audited: HashSet<Id>,
    /// The views that nothing has made stale since they answered a query.
    pub fresh: HashSet<Id>,
    /// The views whose own inputs were not written since their last refresh.
    pub current: HashSet<Id>,
    /// The same for views whose refresh on change failed, and which wait for a write or for their retry.
    pub failing: HashSet<Id>,
    /// The tracked tables that have row ids, each with the version of the schema in which it did.
    pub with_row_ids: HashMap<Id, u64>,
    /// The unique keys of tables, by their places, each with the version of the schema that they hold for.
    pub unique_keys: HashMap<Place, (u64, Vec<Vec<String>>)>,
    /// The same for the functions that tables call in their defaults, generated columns and checks.
    pub called_by_tables: HashMap<Place, (u64, Vec<String>)>,
    /// The stages that are to be put in order when no writer waits, with their views.
    pub to_recluster: HashSet<(Id, SharedId)>,
    /// Where each attached lake stood when it was last looked at. `None` until the lakes are listed.
    pub lakes: Option<Vec<(String, [u64; 2])>>,
    pub tables: Known,
    pub sizes: Sizes,
    pub statistics: Statistics,
}

/// By tracked table.
#[derive(Clone, Default)]
pub struct Statistics {
    /// Its selective columns, with its size at the time.
    pub selective: HashMap<Id, (u64, Vec<String>)>,
    /// With the number of changes, and the stamp of the table, that it holds for.
    pub signs: HashMap<Id, ([u64; 2], Profile)>,
    pub surveyed: Surveyed,
}

impl Findings {
    pub fn forget_freshness(&mut self) {
        (self.fresh, self.current, self.failing) = Default::default();
    }
}

impl Caches {
    /// After a table or a view came, changed or went.
    pub fn forget_relations(&mut self) {
        static LAST: AtomicU64 = AtomicU64::new(0);
        self.schema.forget_relations();
        self.schema_version = LAST.fetch_add(1, Ordering::Relaxed) + 1;
    }

    /// The same for any object.
    pub fn forget_schema(&mut self) {
        self.forget_relations();
        self.schema = Schema::default();
    }

    /// After anything that may have written any table.
    pub fn forget_rows(&mut self) {
        let findings = Arc::make_mut(&mut self.findings);
        findings.tables = Known::default();
        findings.forget_freshness();
    }

    /// Takes the listing of `other` if that is of the same objects, and else none. This keeps the listing of a session
    /// that has temporary objects apart from the shared one.
    pub fn take_schema_of(&mut self, other: &Self) {
        self.schema =
            if self.schema_version == other.schema_version { other.schema.clone() } else { Schema::default() };
    }

    pub fn trim(&mut self) {
        let Findings { audited, sizes, statistics, .. } = &*self.findings;
        if audited.len().max(sizes.len()).max(statistics.signs.len()) > MOST_ENTRIES {
            self.findings = Arc::default();
        }
    }
}
