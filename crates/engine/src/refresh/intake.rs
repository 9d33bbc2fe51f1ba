//! Takes in the remote sources of the views that are being refreshed.

use crate::catalog::View;
use crate::error::Result;
use crate::sink;
use crate::transaction::Writer;

/// Outside a run, as when a view is verified, it keeps to the rows that its tables have.
pub fn take_in_for(tx: &mut Writer, view: &View) -> Result<()> {
    if tx.client.taken_in.is_none() {
        return Ok(());
    }
    sink::of(tx.catalog()?, view).iter().try_for_each(|sink| sink.before_refresh(tx, view))?;
    for source in tx.catalog()?.remote_sources_of(view)? {
        match tx.client.taken_in.iter().flatten().find(|(known, _)| known.is_taken_in_with(&*source)) {
            Some((_, outcome)) => outcome.clone()?,
            None => {
                let outcome = source.take_in(tx);
                tx.client.taken_in.iter_mut().for_each(|all| all.push((source.clone(), outcome.clone())));
                outcome?
            }
        }
        source.check(tx)?;
    }
    Ok(())
}
