//! A storage behind its lock, and what the backward pass must know about writes to it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::OnceLock;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::in_place::History;
use crate::{Layout, Result, Storage, TensorId};

/// Replaces the lock in candle's tensors, and so has that type's parameter and methods.
pub(crate) struct Memory<T = Storage> {
    lock: RwLock<T>,
    written_at: AtomicUsize,
    /// Whether a `Var` owns it.
    pub holds_variable: bool,
    /// Set by the first write that the gradient must follow.
    pub history: OnceLock<History>,
}

impl Memory {
    pub fn new(storage: Storage) -> Memory {
        Memory::of(storage, false)
    }

    pub fn of(storage: Storage, holds_variable: bool) -> Memory {
        let (lock, written_at) = (RwLock::new(storage), AtomicUsize::new(0));
        Memory { lock, written_at, holds_variable, history: OnceLock::new() }
    }

    /// Two views of one storage are locked one after the other, and a writer may queue in between.
    pub fn read(&self) -> RwLockReadGuard<'_, Storage> {
        self.lock.read_recursive()
    }

    pub fn read_recursive(&self) -> RwLockReadGuard<'_, Storage> {
        self.lock.read_recursive()
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Storage> {
        self.written_at.store(TensorId::now(), Ordering::Relaxed);
        self.lock.write()
    }

    /// Whether it has been written to since the tensor `id` was created.
    pub fn has_changed_since(&self, id: TensorId) -> bool {
        self.written_at.load(Ordering::Relaxed) > id.time()
    }

    /// A copy that later writes do not reach.
    pub fn snapshot(&self, layout: &Layout) -> Result<Memory> {
        let copy = Memory::new(self.read_recursive().try_clone(layout)?);
        copy.written_at.store(self.written_at.load(Ordering::Relaxed), Ordering::Relaxed);
        Ok(copy)
    }
}
