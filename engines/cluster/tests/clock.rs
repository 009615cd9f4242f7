//! The clock offset is global to the process, so this test has its own executable.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kale_cluster::{api, clock};

#[test]
fn ages_are_counted_by_the_servers_clock() {
    let stand_in = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", stand_in.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut socket, _) = stand_in.accept().unwrap();
        BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
        let reply = "HTTP/1.1 200 OK\r\nDate: Sat, 01 Jan 2000 00:10:00 GMT\r\n\
                     Content-Length: 0\r\n\r\n";
        socket.write_all(reply.as_bytes()).unwrap();
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let client = api::client(kube::Config::new(address.parse().unwrap())).unwrap();
        client.request_text(http::Request::new(Vec::new())).await.unwrap();
    });
    let age = clock::age(Some(&Time("2000-01-01T00:00:00Z".parse().unwrap())));
    assert!((600..900).contains(&age), "{age}");
}
