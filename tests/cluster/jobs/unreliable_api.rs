//! A fault-injecting proxy in front of the test cluster's API server: every watch expires, log
//! streams break mid-line, and some other calls get no response.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

const EXPIRED: &str = r#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","message":"too old resource version","reason":"Expired","code":410}}"#;

pub struct UnreliableApi {
    pub url: String,
    /// How many watches have expired, streams have broken and calls have been dropped.
    pub faults: Arc<[AtomicU64; 3]>,
    kubectl: Child,
}

impl UnreliableApi {
    pub fn start() -> UnreliableApi {
        // kubectl takes care of TLS, so that the requests can be read.
        let mut command = Command::new("kubectl");
        command.arg("--kubeconfig").arg(crate::cluster::state().join("kubeconfig"));
        command.args(["proxy", "--port=0"]).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut kubectl, mut greeting) = (command.spawn().unwrap(), String::new());
        BufReader::new(kubectl.stdout.as_mut().unwrap()).read_line(&mut greeting).unwrap();
        let server = greeting.split_whitespace().last().unwrap().to_owned();

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let faults = Arc::<[AtomicU64; 3]>::default();
        let counts = faults.clone();
        thread::spawn(move || {
            for (number, client) in listener.incoming().flatten().enumerate() {
                let (server, counts) = (server.clone(), counts.clone());
                thread::spawn(move || serve(number, client, &server, &counts));
            }
        });
        UnreliableApi { url, faults, kubectl }
    }
}

impl Drop for UnreliableApi {
    fn drop(&mut self) {
        let _ = (self.kubectl.kill(), self.kubectl.wait());
    }
}

/// Answers one request that has no body.
fn serve(
    number: usize,
    mut client: TcpStream,
    server: &str,
    faults: &[AtomicU64; 3],
) -> io::Result<()> {
    let [expired, broken, dropped] = faults;
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(request) = head.first() else { return Ok(()) };
    if request.contains("watch=true") {
        expired.fetch_add(1, Ordering::SeqCst);
        return write!(client, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{EXPIRED}\n");
    }
    if number % 7 == 6 {
        dropped.fetch_add(1, Ordering::SeqCst);
        return Ok(());
    }
    // Each stream gets further than the last, since it starts by repeating earlier lines.
    let is_log = request.contains("/log?");
    let limit = if is_log { 1013 * (broken.load(Ordering::SeqCst) + 1) } else { u64::MAX };
    let mut upstream = TcpStream::connect(server)?;
    write!(upstream, "{}\r\nConnection: close\r\n\r\n", head.join("\r\n"))?;
    if io::copy(&mut upstream.take(limit), &mut client)? == limit {
        broken.fetch_add(1, Ordering::SeqCst);
    }
    Ok(())
}
