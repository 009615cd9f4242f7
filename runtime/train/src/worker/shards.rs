//! The exchange of weights after a step in which each worker has updated only its own shard.

use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, Var};

use super::Worker;
use super::buckets::{self, Parameters};
use super::route::Route;
use crate::optim::Shard;
use crate::pieces;

impl Worker {
    pub(crate) fn shard(&self) -> Shard {
        Shard { rank: self.rank(), size: self.size() }
    }

    /// Gives every worker all shards of `parameters`, each of which must be divided.
    pub(super) fn gather_shards(&mut self, parameters: &Parameters) -> Result<()> {
        let sizes = parameters.iter().map(|(_, parameter)| parameter.elem_count());
        for members in buckets::split(sizes, self.bucket_capacity) {
            let bucket = &parameters[members];
            let what = buckets::describe(bucket, "the updated weights");
            match self.route {
                Some(Route::Direct(_)) => self.gather_as_sum(&what, bucket)?,
                _ => self.gather_over_ring(&what, bucket)?,
            }
        }
        Ok(())
    }

    /// Exchanges a piece of each shard at a time, so that a large parameter is never copied whole.
    fn gather_over_ring(&mut self, what: &str, bucket: &Parameters) -> Result<()> {
        let shard = self.shard();
        let longest = bucket.iter().map(|(_, it)| it.elem_count().div_ceil(shard.size)).max();
        for piece in pieces::split(0..longest.unwrap_or(0)) {
            let parts_of = |rank| {
                let parts = bucket.iter().map(move |(_, parameter)| {
                    let all = Shard { rank, ..shard }.range(parameter.elem_count());
                    (parameter, all.start + piece.start..all.end.min(all.start + piece.end))
                });
                parts.filter(|(_, range)| !range.is_empty())
            };
            let own = parts_of(shard.rank).map(|(parameter, range)| pieces::read(parameter, range));
            let own = own.collect::<Result<Vec<_>>>()?.concat();
            let all = self.collective(|group| group.all_gather(what, &own))?;
            for (rank, bytes) in all.iter().enumerate().filter(|(rank, _)| *rank != shard.rank) {
                let mut start = 0;
                for (parameter, range) in parts_of(rank) {
                    let length = range.len() * parameter.dtype().size_in_bytes();
                    pieces::write(parameter, range.start, &bytes[start..][..length])?;
                    start += length;
                }
            }
        }
        Ok(())
    }

    /// Keeps the weights on the GPUs: each worker contributes zeros outside its shard.
    fn gather_as_sum(&mut self, what: &str, bucket: &Parameters) -> Result<()> {
        let among_zeros = |(_, parameter): &(String, Var)| {
            let (count, all) = (parameter.elem_count(), parameter.detach().flatten_all()?);
            let own = self.shard().range(count);
            all.narrow(0, own.start, own.len())?.pad_with_zeros(0, own.start, count - own.end)
        };
        let own = bucket.iter().map(among_zeros).collect::<Result<Vec<Tensor>>>()?;
        let sum = self.sum(what, buckets::flatten(&own, buckets::row_type(bucket))?)?;
        let mut values = GradStore::default();
        buckets::scatter(&sum, bucket, &mut values)?;
        let mut updated = bucket.iter().filter_map(|(_, it)| Some((it, values.get(it)?)));
        updated.try_for_each(|(parameter, values)| parameter.set(values))
    }
}
