// %% tags=["functions"]
use std::{fs::File, io::Write, sync::Mutex};
static LOG: Mutex<Option<File>> = Mutex::new(None);
fn log(line: &str) { writeln!(LOG.lock().unwrap().as_ref().unwrap(), "{line}").unwrap() }
// %% tags=["step:open"]
*LOG.lock().unwrap() = Some(File::create("log.txt")?);
log("one");
// %% tags=["step:read"]
print!("{}", std::fs::read_to_string("log.txt")?);
// %% tags=["step:append"]
log("two");
// %% tags=["step:define"]
let choose: Box<dyn Fn(&str)> = Box::new(|mode| unsafe { std::env::set_var("MODE", mode) });
// %% tags=["step:call"]
choose("fast");
// %% tags=["step:show"]
println!("{}", std::env::var("MODE")?);
//= stdout = "one\nfast\n"
//= ordered = [["read", "append"], ["call", "show"]]
