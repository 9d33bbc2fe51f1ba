//! Changes that are kept in memory.

#[derive(Clone, Default)]
pub struct Held;

impl Held {
    pub fn keep_only(&mut self, _: Option<&String>) {}
    pub fn has_unlogged(&self) -> bool {
        false
    }
}

impl crate::source::Tracker<'_> {
    pub fn log_held_rows(&mut self, _: &[crate::catalog::Id], _: bool) -> db::DbResult<()> {
        Ok(())
    }
}
