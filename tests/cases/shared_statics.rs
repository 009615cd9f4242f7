// %% tags=["functions"]
use std::sync::atomic::{AtomicU32, Ordering};
static LIMIT: u32 = 9;
fn next_id() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Ordering::SeqCst)
}
thread_local!(static DEPTH: std::cell::Cell<u8> = 0.into());
struct Walker;
impl Walker {
    fn descend(&self) { DEPTH.set(DEPTH.get() + 1) }
    fn name(&self) -> &'static str { "walker" }
}
// %% tags=["step:first"]
println!("{}", next_id());
// %% tags=["step:apart"]
let walker = Walker;
println!("{LIMIT} {}", walker.name());
// %% tags=["step:second"]
println!("{}", next_id());
// %% tags=["step:down"]
walker.descend();
// %% tags=["step:depth"]
println!("{}", DEPTH.get());
//= stdout = "0\n9 walker\n1\n1\n"
//= joined = [["first", "second"], ["down", "depth"]]
//= says = ["`static` `NEXT`"]
