// A crate reaches the network only from a thread that it starts.

// %% tags=["imports"]
// :dep mylib = { path = "mylib" }

// %% tags=["step:a"]
std::thread::sleep(std::time::Duration::from_millis(500));
mylib::ask("set 1");

// %% tags=["step:b"]
println!("{}", mylib::ask("get"));
