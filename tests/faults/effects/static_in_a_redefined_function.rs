// A function that replaces an earlier one keeps a counter.

// %% tags=["step:first"]
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
fn next_id() -> u32 { 7 }
println!("{}", next_id());

// %% tags=["step:a"]
fn next_id() -> u32 { static N: AtomicU32 = AtomicU32::new(0); N.fetch_add(1, SeqCst) }
println!("{}", next_id());

// %% tags=["step:b"]
println!("{}", next_id());
