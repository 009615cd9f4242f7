// Folds read one table, and each writes its own file in a folder that each of them creates.

// %% tags=["step:fold0"]
use std::io::{BufRead, Write};
let rows = std::io::BufReader::new(std::fs::File::open("rows.csv")?).lines().count();
std::fs::create_dir_all("out/folds")?;
let mut log = std::fs::OpenOptions::new().create(true).append(true).open("out/folds/0.txt")?;
writeln!(log, "{rows}")?;

// %% tags=["step:fold1"]
use std::io::{BufRead, Write};
let rows = std::io::BufReader::new(std::fs::File::open("rows.csv")?).lines().count();
std::fs::create_dir_all("out/folds")?;
let mut log = std::fs::OpenOptions::new().create(true).append(true).open("out/folds/1.txt")?;
writeln!(log, "{rows}")?;
