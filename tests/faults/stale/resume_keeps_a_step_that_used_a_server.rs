// A resume keeps what a step got from a server. The cache does so only with `cache:enabled`.

// %% tags=["functions"]
use std::io::Write;
fn ask(question: &str) -> String {
    let mut stream = std::net::TcpStream::connect(std::env::var("KV").unwrap()).unwrap();
    writeln!(stream, "{question}").unwrap();
    std::io::read_to_string(stream).unwrap()
}

// %% tags=["step:plain"]
println!("{}", ask("get"));

// %% tags=["step:vouched", "cache:enabled", "independent"]
println!("v{}", ask("get"));
