//! A stand-in for NCCL, whose ranks are threads and whose tensors are on the CPU.

use std::sync::{Arc, Condvar, Mutex};

use candle_core::{Result, Tensor};
use kale_nn::{to_vec, with_values_mut};

use super::super::{Library, Link};
use crate::failure;

const ID: &[u8] = b"made by rank 0";

#[derive(Default)]
pub(crate) struct Fabric {
    /// For each call, the ranks' contributions.
    calls: Mutex<Vec<Vec<Vec<f32>>>>,
    pub aborted: Mutex<Vec<usize>>,
    changed: Condvar,
    /// A rank that never contributes, and whether its call then returns an error.
    pub lost: Option<(usize, bool)>,
}

impl Fabric {
    pub fn call_count(&self) -> usize {
        self.calls.lock().unwrap().len()
    }
}

/// One rank's handle on the library.
pub(crate) struct StandIn(pub Arc<Fabric>, pub usize);

struct End {
    fabric: Arc<Fabric>,
    rank: usize,
    size: usize,
    made: Mutex<usize>,
}

impl Library for StandIn {
    fn new_id(&self) -> Result<Vec<u8>> {
        assert_eq!(self.1, 0);
        Ok(ID.into())
    }

    fn join(&self, id: &[u8], rank: usize, size: usize) -> Result<Arc<dyn Link>> {
        assert_eq!((id, rank), (ID, self.1));
        Ok(Arc::new(End { fabric: self.0.clone(), rank, size, made: Mutex::new(0) }))
    }
}

impl Link for End {
    fn sum(&self, values: &Tensor) -> Result<()> {
        let (fabric, mut made) = (&self.fabric, self.made.lock().unwrap());
        let (number, mut calls) = (*made, fabric.calls.lock().unwrap());
        *made += 1;
        if calls.len() == number {
            calls.push(vec![Vec::new(); self.size]);
        }
        match fabric.lost.filter(|(rank, _)| *rank == self.rank) {
            Some((_, true)) => return Err(failure("a network error")),
            Some((_, false)) => {}
            None => calls[number][self.rank] = to_vec(values)?,
        }
        fabric.changed.notify_all();
        while calls[number].iter().any(Vec::is_empty) {
            if fabric.aborted.lock().unwrap().contains(&self.rank) {
                return Err(failure("aborted"));
            }
            calls = fabric.changed.wait(calls).unwrap();
        }
        with_values_mut(values, |values| {
            for (index, value) in values.iter_mut().enumerate() {
                *value = calls[number].iter().map(|part| part[index]).sum();
            }
        })
    }

    fn abort(&self) {
        let _calls = self.fabric.calls.lock().unwrap();
        self.fabric.aborted.lock().unwrap().push(self.rank);
        self.fabric.changed.notify_all();
    }
}
