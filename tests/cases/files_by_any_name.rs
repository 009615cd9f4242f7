// %% tags=["functions"]
const FOLDER: &str = "out";
fn save(text: &str) { std::fs::write(format!("{FOLDER}/a.txt"), text).unwrap() }
// %% tags=["step:prepare"]
std::fs::create_dir_all(FOLDER)?;
let path = std::path::Path::new("./out").join("a.txt");
// %% tags=["step:write"]
save("one");
// %% tags=["step:elsewhere"]
std::fs::write("b.txt", "two")?;
// %% tags=["step:read"]
println!("{}", std::fs::read_to_string(&path)?);
// %% tags=["step:open"]
let mut file = std::fs::File::create("c.txt")?;
// %% tags=["step:append"]
std::io::Write::write_all(&mut file, b"three")?;
// %% tags=["step:read_back"]
println!("{}", std::fs::read_to_string("c.txt")?);
// %% tags=["step:shell"]
!cat b.txt
//= stdout = "one\nthree\ntwo"
//= ordered = [["prepare", "write"], ["write", "read"], ["append", "read_back"], ["elsewhere", "shell"]]
//= independent = [["write", "elsewhere"], ["read", "read_back"]]
