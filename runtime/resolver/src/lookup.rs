//! The search order of `hosts: files dns`.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use std::{fs, io};

use resolv_conf::Config;
use simple_dns::TYPE;

use crate::dns;

/// The addresses of `name`, or an empty list for an unknown name. Fails if no server answers.
pub(crate) fn addresses(name: &str) -> io::Result<Vec<IpAddr>> {
    let listed = in_hosts(&fs::read_to_string("/etc/hosts").unwrap_or_default(), name);
    if !listed.is_empty() {
        return Ok(listed);
    }
    // Skip lines that do not parse, as glibc does.
    let (config, _) = Config::parse_with_errors(&fs::read("/etc/resolv.conf")?);
    let servers = config.get_nameservers_or_local().into_iter();
    let servers = Vec::from_iter(servers.map(|server| SocketAddr::new(server.into(), 53)));
    in_dns(name, &config, &servers)
}

fn in_hosts(hosts: &str, name: &str) -> Vec<IpAddr> {
    let address = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse().ok();
        address.filter(|_| words.any(|alias| alias.eq_ignore_ascii_case(name)))
    };
    hosts.lines().filter_map(address).collect()
}

fn in_dns(name: &str, config: &Config, servers: &[SocketAddr]) -> io::Result<Vec<IpAddr>> {
    let timeout = Duration::from_secs(config.timeout.max(1).into());
    let ask = |name: &str, kind| {
        let mut tries = (0..config.attempts.max(1)).flat_map(|_| servers);
        let answer = tries.find_map(|server| dns::query(*server, name, kind, timeout).ok());
        answer.ok_or(io::ErrorKind::TimedOut)
    };
    let mut outcome = Ok(Vec::new());
    for name in candidates(name, config) {
        match ask(&name, TYPE::A)
            .map(|v4| [v4, ask(&name, TYPE::AAAA).unwrap_or_default()].concat())
        {
            Ok(found) if found.is_empty() => {}
            Ok(found) => return Ok(found),
            Err(error) => outcome = Err(error.into()),
        }
    }
    outcome
}

/// The full names to try, in the order that resolv.conf(5) gives.
fn candidates(name: &str, config: &Config) -> Vec<String> {
    if let Some(absolute) = name.strip_suffix('.') {
        return vec![absolute.into()];
    }
    let domains = config.get_last_search_or_domain();
    let mut names = Vec::from_iter(domains.map(|domain| format!("{name}.{domain}")));
    let is_qualified = name.matches('.').count() >= config.ndots as usize;
    names.insert(if is_qualified { 0 } else { names.len() }, name.into());
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_file_gives_every_address_of_a_name_or_alias() {
        let hosts = "# 1.1.1.1 a\n10.0.0.1\ta.example A # b\n::1 a\nnonsense a\n";
        let found = |name| Vec::from_iter(in_hosts(hosts, name).iter().map(IpAddr::to_string));
        assert_eq!(found("a"), ["10.0.0.1", "::1"]);
        assert!(found("b").is_empty());
    }

    #[test]
    fn a_name_with_few_dots_is_first_looked_up_in_the_search_domains() {
        let config = Config::parse("search ns.svc svc\noptions ndots:2").unwrap();
        assert_eq!(candidates("a.b", &config), ["a.b.ns.svc", "a.b.svc", "a.b"]);
        assert_eq!(candidates("a.b.c", &config), ["a.b.c", "a.b.c.ns.svc", "a.b.c.svc"]);
        assert_eq!(candidates("a.", &config), ["a"]);
    }

    #[test]
    fn the_first_search_domain_that_has_the_name_answers() {
        let config = Config::parse("search other ns.svc\noptions ndots:5").unwrap();
        let server = dns::tests::serve("worker.ns.svc", false);
        assert_eq!(in_dns("worker", &config, &[server]).unwrap(), [dns::tests::ADDRESS]);
        assert!(in_dns("absent", &config, &[server]).unwrap().is_empty());
    }
}
