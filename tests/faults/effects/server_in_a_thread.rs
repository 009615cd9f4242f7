// One step starts a server in a thread, and the next is its client.

// %% tags=["step:serve"]
use std::io::Write;
let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
let address = listener.local_addr()?;
std::thread::spawn(move || listener.incoming().flatten().for_each(|mut it| write!(it, "hello").unwrap()));

// %% tags=["step:ask"]
println!("{}", std::io::read_to_string(std::net::TcpStream::connect(address)?)?);
