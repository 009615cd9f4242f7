// Values are dropped once, after the last cell, in the order of a plain program.

// %% tags=["functions"]
struct Loud(&'static str);
impl Drop for Loud {
    fn drop(&mut self) { println!("drop {}", self.0) }
}

// %% tags=["step:a"]
let first = Loud("first");
let hidden = Loud("hidden");
let hidden = hidden.0;
let boxed: Box<dyn Send> = Box::new(Loud("boxed"));

// %% tags=["step:b"]
let second = Loud("second");
println!("{} {hidden}", first.0);

// %% tags=["step:c"]
println!("end");
