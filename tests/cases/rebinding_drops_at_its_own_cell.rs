// %% tags=["step:make"]
use std::{io::Write, rc::Rc};
let first = Rc::new(1);
let second = first.clone();
let mut out = std::io::BufWriter::new(std::fs::File::create("out.txt")?);
write!(out, "text")?;
let numbers = vec![1];
// %% tags=["step:before"]
println!("{} {:?}", Rc::strong_count(&first), std::fs::read_to_string("out.txt")?);
// %% tags=["step:rebind"]
let (second, out) = (0, 0);
// %% tags=["step:after"]
println!("{} {:?}", Rc::strong_count(&first), std::fs::read_to_string("out.txt")?);
// %% tags=["step:unrelated"]
let numbers = "plain data leaves no trace";
//= stdout = "2 \"\"\n1 \"text\"\n"
//= independent = [["make", "unrelated"]]
