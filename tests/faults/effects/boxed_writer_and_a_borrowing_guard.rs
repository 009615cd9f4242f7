// A writer behind `dyn` is still open for the next step, and a guard that borrows does not keep its lock.

// %% tags=["step:a"]
use std::io::Write;
let mut out: Box<dyn Write> = Box::new(std::io::BufWriter::new(std::fs::File::create("out.txt")?));
write!(out, "late")?;
let shared = std::sync::Mutex::new(1);
let mut guard = shared.lock().unwrap();
*guard += 1;

// %% tags=["step:b"]
println!("{:?} {}", std::fs::read_to_string("out.txt")?, shared.lock().unwrap());
