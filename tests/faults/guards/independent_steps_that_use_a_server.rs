// Steps that are tagged `independent` overlap, but still wait for the writer of a file that they name.

// %% tags=["functions"]
use std::io::Write;
fn ask(question: &str) -> String {
    let mut stream = std::net::TcpStream::connect(std::env::var("KV").unwrap()).unwrap();
    writeln!(stream, "{question}").unwrap();
    std::io::read_to_string(stream).unwrap()
}

// %% tags=["step:prepare"]
std::thread::sleep(std::time::Duration::from_millis(500));
std::fs::write("word.txt", "w")?;

// %% tags=["step:left", "independent"]
std::thread::sleep(std::time::Duration::from_secs(1));
println!("{}{}", std::fs::read_to_string("word.txt")?, ask("get"));

// %% tags=["step:right", "independent"]
std::thread::sleep(std::time::Duration::from_secs(1));
println!("{}{}", std::fs::read_to_string("word.txt")?, ask("get"));
