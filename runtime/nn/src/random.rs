//! Random numbers that are the same on every machine.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

/// A separate generator for each `purpose`, so that extra draws for one purpose do not affect the
/// others.
pub fn generator(seed: u64, purpose: &str) -> ChaCha8Rng {
    ChaCha8Rng::from_seed(
        Sha256::new().chain_update(seed.to_le_bytes()).chain_update(purpose).finalize().into(),
    )
}
