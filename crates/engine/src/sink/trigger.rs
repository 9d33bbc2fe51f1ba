//! The triggers on a view, which want to know only that it changed.

use compiler::sql::list;
use db::DbResult;

use super::{Change, Sink};
use crate::catalog::{Catalog, Store, View};

pub struct TriggerSink;

impl Sink for TriggerSink {
    fn describe(&self, catalog: &Catalog, view: &View) -> Option<String> {
        let triggers = catalog.triggers_on(view);
        (!triggers.is_empty()).then(|| format!("sets off {}", list(triggers, |trigger| trigger.name)))
    }

    fn take(&self, store: &mut Store, view: &View, _: &Change) -> DbResult<()> {
        store.triggers_on(view).into_iter().try_for_each(|trigger| store.save_trigger(trigger.owing_run()))
    }
}
