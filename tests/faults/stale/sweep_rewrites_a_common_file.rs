// Two steps that depend on no parameter write one file, so each trial repeats them.

// %% tags=["pipeline-parameters"]
let k: usize = 1;

// %% tags=["step:fetch"]
std::fs::write("d.txt", "raw raw")?;

// %% tags=["step:clean"]
std::thread::sleep(std::time::Duration::from_millis(600));
std::fs::write("d.txt", "raw")?;

// %% tags=["step:measure"]
std::thread::sleep(std::time::Duration::from_millis(300));
let r = std::fs::read("d.txt")?.len() * k;

// %% tags=["pipeline-metrics"]
r
