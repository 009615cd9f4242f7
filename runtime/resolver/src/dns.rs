//! A single DNS query to a single name server.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};

/// The addresses of the type `kind` that `name` has. Fails if the server gives no definite answer.
pub(crate) fn query(
    server: SocketAddr,
    name: &str,
    kind: TYPE,
    timeout: Duration,
) -> io::Result<Vec<IpAddr>> {
    let Ok(name) = Name::new(name) else { return Ok(Vec::new()) };
    let mut query = Packet::new_query(RandomState::new().hash_one(()) as u16);
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(name, kind.into(), CLASS::IN.into(), false));
    let request = query.build_bytes_vec().map_err(io::Error::other)?;

    let mut reply = over_udp(server, &request, timeout)?;
    if !Packet::parse(&reply).is_ok_and(|reply| !reply.has_flags(PacketFlag::TRUNCATION)) {
        reply = over_tcp(server, &request, timeout)?;
    }
    let reply = Packet::parse(&reply).map_err(io::Error::other)?;
    if reply.id() != query.id() || !matches!(reply.rcode(), RCODE::NoError | RCODE::NameError) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let addresses = reply.answers.iter().filter_map(|record| match &record.rdata {
        RData::A(a) => Some(Ipv4Addr::from(a.address).into()),
        RData::AAAA(aaaa) => Some(Ipv6Addr::from(aaaa.address).into()),
        _ => None,
    });
    Ok(addresses.collect())
}

fn over_udp(server: SocketAddr, request: &[u8], timeout: Duration) -> io::Result<Vec<u8>> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.send(request)?;
    let mut reply = vec![0; 4096];
    let length = socket.recv(&mut reply)?;
    reply.truncate(length);
    Ok(reply)
}

fn over_tcp(server: SocketAddr, request: &[u8], timeout: Duration) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect_timeout(&server, timeout)?;
    stream.set_read_timeout(Some(timeout))?;
    write_message(&mut stream, request)?;
    read_message(&mut stream)
}

fn write_message(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat())
}

fn read_message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message).map(|()| message)
}

#[cfg(test)]
pub(crate) mod tests {
    use std::net::TcpListener;
    use std::thread;

    use simple_dns::ResourceRecord;

    use super::*;

    pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 7);

    fn answer(request: &[u8], known: &str, is_truncated: bool) -> Vec<u8> {
        let mut reply = Packet::parse(request).unwrap().into_reply();
        let Question { qname, qtype, .. } = reply.questions[0].clone();
        if is_truncated {
            reply.set_flags(PacketFlag::TRUNCATION);
        } else if qname.to_string() != known {
            *reply.rcode_mut() = RCODE::NameError;
        } else if qtype == TYPE::A.into() {
            reply.answers.push(ResourceRecord::new(qname, CLASS::IN, 5, RData::A(ADDRESS.into())));
        }
        reply.build_bytes_vec().unwrap()
    }

    /// Starts a mock name server that resolves one name.
    pub fn serve(known: &'static str, truncates: bool) -> SocketAddr {
        let bind = |_| {
            let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok()?;
            Some((UdpSocket::bind(tcp.local_addr().ok()?).ok()?, tcp))
        };
        let (udp, tcp) = (0..20).find_map(bind).unwrap();
        let address = udp.local_addr().unwrap();
        thread::spawn(move || {
            let mut request = [0; 512];
            while let Ok((length, client)) = udp.recv_from(&mut request) {
                udp.send_to(&answer(&request[..length], known, truncates), client).unwrap();
            }
        });
        thread::spawn(move || {
            for mut stream in tcp.incoming().flatten() {
                let request = read_message(&mut stream).unwrap();
                write_message(&mut stream, &answer(&request, known, false)).unwrap();
            }
        });
        address
    }

    #[test]
    fn a_truncated_answer_is_asked_for_again_over_tcp() {
        let found = query(serve("a.test", true), "a.test", TYPE::A, Duration::from_secs(60));
        assert_eq!(found.unwrap(), [ADDRESS]);
    }
}
