// %% tags=["step:first"]
const RATE: i32 = 2;
macro_rules! twice { ($x:expr) => { $x * RATE } }
#[derive(Debug)]
struct Model(i32);
impl Model { fn score(&self) -> i32 { twice!(self.0) } }
fn main() { println!("{}", Model(1).score()) }
main();
// %% tags=["step:second"]
const RATE: i32 = 3;
main();
// %% tags=["step:third"]
#[derive(Debug)]
struct Model(i32, i32);
impl Model { fn score(&self) -> i32 { twice!(self.1) } }
fn main() { println!("{}", Model(1, 2).score()) }
main();
let model = Model(3, 4);
// %% tags=["step:fourth"]
use std::fmt::Write;
let mut text = String::new();
write!(text, "{model:?}")?;
// %% tags=["step:fifth"]
use std::io::Write;
fn emit(text: &str) { std::io::stdout().write_all(text.as_bytes()).unwrap() }
emit(&text);
//= stdout = "2\n3\n6\nModel(3, 4)"
//= separate = true
