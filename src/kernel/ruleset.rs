//! The rules that hand a node's packets to its agent.

use netlink_packet_netfilter::NetfilterProtoFamily;
use netlink_packet_netfilter::nftables::{InetHookNumber, MetaKey, Operator};
use serde::{Deserialize, Serialize};

use super::ifindex;
use super::nftables::{Chain, Rule, TRANSPORT_HEADER};
use crate::lab::PortNo;

/// On packets that the NIC model has timed before sending them.
pub const MARK_TIMED: u32 = 1 << 30;
/// After source NAT, so that the agent sees what goes on the wire.
const QUEUE_PRIORITY: i32 = 300;

/// The kernel's two ways to send a packet to NFQUEUE from nftables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueueMethod {
    Native,
    XtTarget,
}

impl std::fmt::Display for QueueMethod {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Native => "the nftables queue expression",
            Self::XtTarget => "the NFQUEUE target through nft_compat",
        })
    }
}

impl Rule {
    fn queue(self, method: QueueMethod, number: u16) -> Self {
        const REVISION: u32 = 3;
        match method {
            QueueMethod::Native => self.named("queue", &[&number.to_be_bytes()]),
            QueueMethod::XtTarget => {
                let first_count_flags = [number, 1, 0, 0].map(u16::to_ne_bytes);
                self.named("target", &[b"NFQUEUE\0", &REVISION.to_be_bytes(), first_count_flags.as_flattened()])
            }
        }
    }
}

/// Each port has the queue of its own number, since a verdict may search its queue from the start.
/// Without ports, the chain lets everything pass.
pub fn queueing(method: QueueMethod, ports: &[PortNo], is_host: bool) -> Vec<Chain> {
    let mut rules = Vec::new();
    if !ports.is_empty() {
        rules.extend(is_host.then(|| Rule::default().mark_has(MARK_TIMED, MARK_TIMED).accept()));
        rules.push(neighbour_discovery().accept());
    }
    rules.extend(ports.iter().map(|port| {
        Rule::default().meta(MetaKey::Oif).is(&ifindex::of_port(*port).to_ne_bytes()).queue(method, port.0)
    }));
    let (family, hook) = (NetfilterProtoFamily::Inet, InetHookNumber::PostRouting);
    vec![Chain { family, name: "agent", kind: "filter", hook, priority: QUEUE_PRIORITY, rules }]
}

/// Like ARP it stays out of the queues: a released packet may need its answer to leave.
fn neighbour_discovery() -> Rule {
    const ROUTER_SOLICITATION: u8 = 133;
    const REDIRECT: u8 = 137;
    Rule::default()
        .meta(MetaKey::L4Proto)
        .is(&[libc::IPPROTO_ICMPV6 as u8])
        .payload(TRANSPORT_HEADER, 0, 1)
        .compare(Operator::GreatherThanEqual, &[ROUTER_SOLICITATION])
        .compare(Operator::LessThanEqual, &[REDIRECT])
}
