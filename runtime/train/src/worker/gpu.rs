//! Sets up a worker's GPU.

use std::sync::Arc;

use candle_core::{Device, Result, Tensor};
use kale_cuda::nccl::{Group, Nccl};

use super::Worker;
use super::route::{Library, Link};
use crate::failure;

/// If this variable is `off`, gradients are summed through the host even where NCCL is usable.
const NCCL_VARIABLE: &str = "KALE_NCCL";

impl Worker {
    /// This call is collective.
    pub(crate) fn use_gpu(&mut self) -> Result<()> {
        let (device, card) = kale_cuda::open(self.local_rank)?;
        if self.settings.bf16 && !card.has_bf16 {
            return Err(failure(
                "`.bf16(true)` needs a GPU and a `cuda_capability` of 8.0 or more: use `.bf16(false)`",
            ));
        }
        println!("computing on GPU {}: {}", card.ordinal, card.name);
        // Seeds candle's own random operations, differently on each rank.
        device.set_seed(self.seed().wrapping_add(self.rank() as u64))?;
        self.device = device.clone();
        let library = match std::env::var(NCCL_VARIABLE).as_deref() {
            Ok("off") => Err(format!("{NCCL_VARIABLE} is off")),
            _ => Nccl::get().map(|nccl| (nccl, device)),
        };
        let route = self.choose_route(&card.id, library)?;
        route.iter().filter(|_| self.rank() == 0).for_each(|words| println!("{words}"));
        Ok(())
    }
}

impl Library for (&'static Nccl, Device) {
    fn new_id(&self) -> Result<Vec<u8>> {
        self.0.new_id()
    }

    fn join(&self, id: &[u8], rank: usize, size: usize) -> Result<Arc<dyn Link>> {
        Ok(Arc::new(self.0.join(id, rank, size, &self.1)?))
    }
}

impl Link for Group {
    fn sum(&self, values: &Tensor) -> Result<()> {
        Group::sum(self, values)
    }

    fn abort(&self) {
        Group::abort(self);
    }
}
