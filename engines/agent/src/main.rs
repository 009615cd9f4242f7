//! The agent's executable.

#[cfg(kale_wraps_getaddrinfo)]
kale_resolver::wrap_getaddrinfo!();

fn main() -> std::process::ExitCode {
    kale_agent::main(&Vec::from_iter(std::env::args().skip(1)))
}
