// The threads of a scope have ended when its cell does.

// %% tags=["step:a"]
std::thread::scope(|scope| { scope.spawn(|| println!("a")); });

// %% tags=["step:b"]
println!("b");
