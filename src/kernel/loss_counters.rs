//! A node's own count of the packets that its kernel dropped, to explain those that an agent missed.

use std::collections::{BTreeMap, HashMap};
use std::{fs, io};

use crate::model::DropReason;

const SOURCES: [(DropReason, &[&str]); 4] = [
    (DropReason::NoRoute, &["IpExtInNoRoutes", "IpInAddrErrors", "IpOutNoRoutes", "Ip6InNoRoutes", "Ip6InAddrErrors"]),
    (DropReason::TtlExpired, &["IpInHdrErrors", "Ip6InHdrErrors"]),
    (DropReason::TooBig, &["IpFragFails", "Ip6InTooBigErrors"]),
    (DropReason::SocketFull, &["UdpRcvbufErrors", "Udp6RcvbufErrors"]),
];

pub type LossCounts = BTreeMap<DropReason, u64>;

/// The calling thread must be inside the namespace.
pub fn read() -> io::Result<LossCounts> {
    let file = |name: &str| fs::read_to_string(format!("/proc/thread-self/net/{name}"));
    let mut counters: HashMap<String, u64> = HashMap::new();
    // A line of names and a line of values, each after the protocol's name.
    let tables = file("snmp")? + &file("netstat")?;
    for [names, values] in tables.lines().collect::<Vec<_>>().as_chunks().0 {
        let (protocol, names) = names.split_once(':').unwrap_or_default();
        let pairs = names.split_whitespace().zip(values.split_whitespace().skip(1));
        counters.extend(pairs.filter_map(|(name, value)| Some((format!("{protocol}{name}"), value.parse().ok()?))));
    }
    let list = file("snmp6")?;
    let pairs = list.lines().filter_map(|line| line.split_once(char::is_whitespace));
    counters.extend(pairs.filter_map(|(name, value)| Some((name.into(), value.trim().parse().ok()?))));
    Ok(SOURCES
        .iter()
        .map(|(reason, names)| (*reason, names.iter().filter_map(|name| counters.get(*name)).sum()))
        .collect())
}
