// A module called `fs` is not the standard library's, and a link made by one step joins two paths.

// %% tags=["functions"]
mod fs {
    pub fn write(_: &str, text: &str) { std::fs::write(["real", ".txt"].concat(), text).unwrap() }
}

// %% tags=["step:a"]
std::thread::sleep(std::time::Duration::from_millis(500));
fs::write("other.txt", "new");

// %% tags=["step:link"]
std::os::unix::fs::symlink("real.txt", "alias.txt")?;
println!("{}", std::fs::read_to_string("real.txt")?);

// %% tags=["step:b"]
std::thread::sleep(std::time::Duration::from_millis(500));
std::fs::write("real.txt", "newer")?;

// %% tags=["step:c"]
println!("{}", std::fs::read_to_string("alias.txt")?);
