// A step that depends on no parameter changes a file in place, so each trial repeats it.

// %% tags=["pipeline-parameters"]
let k: usize = 1;

// %% tags=["step:clean"]
let text = std::fs::read_to_string("d.txt")?;
std::fs::write("d.txt", "")?;
std::thread::sleep(std::time::Duration::from_millis(600));
std::fs::write("d.txt", text.trim())?;

// %% tags=["step:measure"]
std::thread::sleep(std::time::Duration::from_millis(300));
let r = std::fs::read("d.txt")?.len() * k;

// %% tags=["pipeline-metrics"]
r
