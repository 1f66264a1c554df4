//! RoCEv2 and ECN on the cable, as tshark, scapy and the kernel's TCP see them.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::*;

const STAR: &str = "clos: {spines: 0, leaves: 1, servers_per_leaf: 3}\nqos: {dscp: {24: 3, 48: 6}, lossless: [3]}";
const ECN: &str = "qos: {ecn: {3: {min: 5KB, max: 50KB, probability: 50%}}}";

/// Prints how many frames there are, and for how many scapy computes the ICRC they carry.
const CHECK_ICRC: &str = "
import sys
from scapy.contrib.roce import BTH
from scapy.utils import rdpcap
frames = [frame for frame in rdpcap(sys.argv[1]) if BTH in frame]
print(len(frames), sum(frame[BTH].compute_icrc(b'') == bytes(frame)[-4:] for frame in frames))
";

#[test]
fn tshark_and_scapy_accept_every_kind_of_frame() {
    let lab = Lab::up(STAR);
    let (_, capture) = lab.capture("server2:eth1", "udp port 4791", || {
        for operation in ["write", "send", "read"] {
            for size in ["1000", "20KB"] {
                let flows = "flows: [{from: [server2, server3], to: server1, size: 100KB}]";
                let roce = format!("roce: {{operation: {operation}, message_size: {size}, timeout: 65us}}");
                lab.trial(STAR, &format!("transport: roce, {roce}, {ECN}, {flows}, events: {{0: loss leaf1:eth1 5%}}"));
            }
        }
    });
    let seen = tshark(&capture, "udp.dstport == 4791", &["infiniband.bth.opcode"]);
    let opcodes: BTreeSet<u8> = seen.iter().map(|opcode| opcode.parse().unwrap()).collect();
    assert_eq!(Vec::from_iter(opcodes), [0, 1, 2, 4, 6, 7, 8, 10, 12, 13, 14, 15, 16, 17, 129]);
    assert!(!tshark(&capture, "infiniband.aeth.syndrome == 96", &["frame.number"]).is_empty(), "no NAK");
    assert_eq!(tshark(&capture, "_ws.malformed || _ws.expert.severity == error", &["frame.number"]), [""; 0]);
    let checked = Run::of(Command::new("/usr/bin/python3").args(["-c", CHECK_ICRC, &capture])).ok();
    assert_eq!(checked.trim(), format!("{0} {0}", seen.len()));
}

#[test]
fn marks_are_on_the_real_packets() {
    let routed = "clos: {spines: 1, leaves: 3}\nipv6: true\nqos: {dscp: {24: 3}, lossless: [3]}";
    let bridged = "clos: {spines: 1, leaves: 3}\nrouting: evpn\nqos: {dscp: {24: 3}, lossless: [3]}";
    for (text, families) in [(routed, &[false, true][..]), (bridged, &[false])] {
        let lab = Lab::up(text);
        for (ipv6, capable) in families.iter().flat_map(|ipv6| [(ipv6, true), (ipv6, false)]) {
            let flows = format!(
                "flows: [{{from: [server2, server3], to: server1, size: 400KB, ipv6: {ipv6}, ecn: {capable}}}]"
            );
            let (outcome, capture) = lab.capture("server1:eth1", "udp", || lab.trial(text, &format!("{ECN}, {flows}")));
            let marked = tshark(&capture, "ip.dsfield.ecn == 3 || ipv6.tclass.ecn == 3", &["frame.number"]).len();
            assert_eq!(total(&outcome, "ecn_marked_packets"), marked as f64, "{text} {flows}");
            assert_eq!(marked > 0, capable, "{text} {flows}");
            assert_eq!(outcome["passed"], true);
        }
    }
}

#[test]
fn kernel_tcp_backs_off_on_marks() {
    let lab = Lab::up(STAR);
    let flows = "transport: tcp, duration: 2ms, flows: [{from: [server2, server3], to: server1}]";
    let echoed = || {
        let counter = lab.sh("server2", "nstat -asz TcpExtTCPDeliveredCE").ok();
        counter.split_whitespace().nth(2).unwrap().parse::<u64>().unwrap()
    };
    let plain = lab.trial(STAR, flows);
    assert_eq!(echoed(), 0);
    let marked = lab.trial(STAR, &format!("{ECN}, {flows}"));
    assert!(echoed() > 0 && total(&marked, "ecn_marked_packets") > 0.0);
    assert!(total(&marked, "pause_frames_sent") < 0.5 * total(&plain, "pause_frames_sent"));
}
