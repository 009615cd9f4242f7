// Binding a name again closes the old file, and so releases its lock.

// %% tags=["step:a"]
let file = std::fs::File::create("lock")?;
file.lock()?;

// %% tags=["step:b"]
let file = std::fs::File::open("lock")?;
println!("{}", file.try_lock().is_ok());

// %% tags=["step:c"]
println!("{}", file.try_lock().is_ok());
