//! The targets of a notebook's side effects: a directory, and a server that holds one number.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use tempfile::TempDir;

use crate::generate::INPUT;

pub struct World {
    pub folder: TempDir,
    server: SocketAddr,
}

impl World {
    pub fn new() -> World {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let world =
            World { folder: TempDir::new().unwrap(), server: listener.local_addr().unwrap() };
        fs::write(world.folder.path().join(INPUT), "1").unwrap();
        std::thread::spawn(move || serve(listener));
        world
    }

    /// Makes an external change between two runs. The seed selects one of three changes, or none.
    pub fn edit(&self, seed: u64) {
        match seed / 4 % 4 {
            0 => fs::write(self.folder.path().join(INPUT), "2").unwrap(),
            1 => fs::write(self.folder.path().join("other.txt"), "7").unwrap(),
            2 => self.tell("set 5"),
            _ => {}
        }
    }

    pub fn enter(&self, command: &mut Command) {
        command.current_dir(&self.folder).env("SERVER", self.server.to_string());
    }

    fn tell(&self, line: &str) {
        let mut stream = TcpStream::connect(self.server).unwrap();
        writeln!(stream, "{line}").unwrap();
        std::io::read_to_string(stream).unwrap();
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.tell("end");
    }
}

fn serve(listener: TcpListener) {
    let mut value = "0".to_owned();
    for mut stream in listener.incoming().flatten() {
        let line = BufReader::new(&stream).lines().next().unwrap().unwrap();
        if line == "end" {
            return;
        }
        value = line.strip_prefix("set ").map_or(value, String::from);
        stream.write_all(value.as_bytes()).unwrap();
    }
}
