// A guard must go at the end of its cell. The writer beside it stays open, and a sum is no file name.

// %% tags=["step:a"]
use std::io::Write;
let mut out = std::io::BufWriter::new(std::fs::File::create("3.txt")?);
write!(out, "late")?;
let shared = std::sync::Mutex::new(1);
let guard = shared.lock().unwrap();

// %% tags=["step:b"]
let number = 1 + 2;
println!("{:?} {}", std::fs::read_to_string(format!("{number}.txt"))?, shared.lock().unwrap());
