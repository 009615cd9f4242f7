// %% tags=["functions"]
macro_rules! record { ($(#[$meta:meta])* $vis:vis $name:ident) => { $(#[$meta])* $vis struct $name(u8); } }
macro_rules! counter { ($name:ident) => { static $name: std::sync::Mutex<u8> = std::sync::Mutex::new(0); } }
macro_rules! double { ($name:ident) => { let $name = $name * 2; } }
macro_rules! step_up { ($name:ident) => { const STEP: i32 = 5; $name += STEP; } }
record!(#[derive(Debug)] Score);
counter!(HITS);
// %% tags=["step:make"]
let (fixed, mut total) = (1, 0);
*HITS.lock().unwrap() += 1;
// %% tags=["step:change"]
double!(fixed);
step_up!(total);
// %% tags=["step:show"]
println!("{:?} {fixed} {total} {}", Score(1), HITS.lock().unwrap());
//= stdout = "Score(1) 2 5 1\n"
