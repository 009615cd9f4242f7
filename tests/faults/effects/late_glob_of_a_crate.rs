// A later `*` import from a path dependency would take over a call in the cell above.

// %% tags=["step:a"]
// :dep shadow = { path = "shadow" }
drop(1);

// %% tags=["step:b"]
use shadow::*;
println!("b");
