// A file that no cell drops keeps its lock until the last cell has ended.

// %% tags=["step:a"]
let held = std::fs::File::create("lock")?;
held.lock()?;

// %% tags=["step:b"]
println!("{}", std::fs::File::open("lock")?.try_lock().is_ok());
