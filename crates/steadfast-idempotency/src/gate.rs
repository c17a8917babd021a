//! Lets one of a process's duplicates at a time through to the store, so that a crowd of them holds no connections.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

/// One entry for each operation under way.
#[derive(Debug, Default)]
pub(crate) struct Gates(Arc<Mutex<HashMap<[u8; 32], watch::Sender<()>>>>);

/// Dropping it wakes those that wait.
#[derive(Debug)]
pub(crate) struct Pass {
    gates: Gates,
    id: [u8; 32],
}

impl Gates {
    /// The pass, or else what changes when its holder is done.
    pub(crate) fn enter(&self, id: [u8; 32]) -> Result<Pass, watch::Receiver<()>> {
        let mut gates = self.0.lock();
        if let Some(holder) = gates.get(&id) {
            return Err(holder.subscribe());
        }
        gates.insert(id, watch::Sender::new(()));
        Ok(Pass { gates: Gates(self.0.clone()), id })
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.gates.0.lock().remove(&self.id);
    }
}
