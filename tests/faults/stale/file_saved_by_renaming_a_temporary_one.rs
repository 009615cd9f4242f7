// tempfile renames through rustix, which can make system calls without the C library.

// %% tags=["imports"]
// :dep tempfile = "3"

// %% tags=["pipeline-parameters"]
let k = 1;

// %% tags=["step:save"]
{
    let file = tempfile::NamedTempFile::new_in(".")?;
    std::fs::write(file.path(), k.to_string())?;
    file.persist("m.txt")?;
}

// %% tags=["step:show"]
println!("{}", std::fs::read_to_string("m.txt")?);
