//! A switch against the SONiC QoS cases. `docs/conformance.md` lists them.

use serde_json::Value;

use crate::support::*;

/// Round numbers: a payload of 954 bytes makes a frame of 1,000, which takes ten cells.
const STAR: &str = "clos: {spines: 0, leaves: 1, servers_per_leaf: 5}\n\
    qos: {dscp: {8: 1, 16: 2, 24: 3, 32: 4}, lossless: [3, 4], cell: 100, xoff: 100KB, xon: 50KB, headroom: 60KB, queue_limit: 200KB}";

/// Sends packets from server2 toward server1, whose port is paused until they have all been offered.
fn blocked(lab: &Lab, packets: u32, keys: &str) -> Value {
    let flows = format!("flows: [{{from: server2, to: server1, size: {}, start: 10us}}]", packets * 954);
    lab.trial(STAR, &format!("packet_size: 954, events: {{0: storm server1, 200us: repair server1}}, {flows}, {keys}"))
}

#[test]
fn xoff_comes_just_over_the_limit() {
    let lab = Lab::up(STAR);
    for (packets, xoffs) in [(100, 0), (101, 1)] {
        let outcome = blocked(&lab, packets, "");
        assert_eq!(lane(&outcome, "leaf1:eth2", 3)["xoffs"], xoffs);
        assert_eq!(total(&outcome, "dropped_packets"), 0.0);
    }
}
