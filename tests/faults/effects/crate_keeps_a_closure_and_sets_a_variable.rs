// A crate keeps a closure that a later step fires, and sets a variable that another step reads.

// %% tags=["imports"]
// :dep mylib = { path = "mylib" }

// %% tags=["step:hook"]
mylib::on_event(|| std::fs::write("fired.txt", "yes").unwrap());
mylib::init();

// %% tags=["step:fire"]
std::thread::sleep(std::time::Duration::from_millis(500));
mylib::fire();

// %% tags=["step:read"]
println!("{} {}", std::fs::read_to_string("fired.txt")?, std::env::var("MYLIB_MODE")?);
