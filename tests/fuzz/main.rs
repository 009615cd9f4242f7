//! Mutation fuzzing of the parsers that kale-rs implements itself.
//!
//! Each case is derived from its number alone. `KALE_FUZZ_FROM` sets the first number, to repeat a
//! failure or to try new cases.

mod notebooks;
mod output;
mod rendezvous;
mod values;

use std::thread;

use fastrand::Rng;

/// Calls `check` with `count` generators, or 50 times as many under `scripts/test full`.
fn cases(count: u64, check: impl Fn(&mut Rng) + Sync) {
    let count = if std::env::var_os("KALE_TEST_FULL").is_some() { 50 * count } else { count };
    let first = std::env::var("KALE_FUZZ_FROM").map_or(0, |number| number.parse().unwrap());
    for number in first..first + count {
        // proc-macro2 keeps every text that a thread has parsed.
        let outcome =
            thread::scope(|scope| scope.spawn(|| check(&mut Rng::with_seed(number))).join());
        assert!(outcome.is_ok(), "repeat this case with KALE_FUZZ_FROM={number}");
    }
}

/// Makes up to four edits to `bytes`. Some edits insert one of the format's `tokens`.
fn mutate(rng: &mut Rng, bytes: &[u8], tokens: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..=4) {
        let start = rng.usize(..=bytes.len());
        let longest = if rng.bool() { 2 } else { 40 };
        let range = start..bytes.len().min(start + rng.usize(..=longest));
        let new = match rng.u8(..8) {
            0 => Vec::new(),
            1 => bytes[range.clone()].iter().map(|byte| byte ^ (1 << rng.u8(..8))).collect(),
            2 => range.clone().map(|_| rng.u8(..)).collect(),
            3 => bytes[range.clone()].repeat(rng.usize(2..20)),
            4 => bytes.iter().skip(rng.usize(..=bytes.len())).take(60).copied().collect(),
            _ => rng.choice(tokens).unwrap().as_ref().to_vec(),
        };
        bytes.splice(range, new);
    }
    bytes
}

fn mutate_text(rng: &mut Rng, text: &str, tokens: &[&str]) -> String {
    String::from_utf8_lossy(&mutate(rng, text.as_bytes(), tokens)).into()
}
