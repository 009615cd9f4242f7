// %% tags=["step:enter"]
std::fs::create_dir_all("inner")?;
std::fs::write("inner/name.txt", "inner")?;
std::env::set_current_dir("inner")?;
// %% tags=["step:read"]
println!("{}", std::fs::read_to_string("name.txt")?);
//= stdout = "inner\n"
//= separate = true
