//! Unmodified programs, on the paced clock.

use crate::support::*;

/// Three iperf3 senders to one receiver. Returns the pause frames sent and the packets that switches dropped.
fn iperf_incast(lossless: &str, options: &str) -> (f64, f64) {
    let lab = Lab::up(&bundled("pfc-incast").replace("lossless: [3]", lossless));
    let ports = [5201, 5202, 5203];
    let _servers =
        ports.map(|port| Background::start(&mut lab.command(&format!("exec server2 -- iperf3 -s -1 -p {port}"))));
    wait_until("iperf3 listens", || lab.sh("server2", "ss -Hltn").ok().lines().count() == 3);
    let clients = [3, 5, 7].into_iter().zip(ports).map(|(server, port)| {
        Background::start(
            &mut lab.command(&format!("exec server{server} -- iperf3 -c server2 -p {port} --tos 96 {options}")),
        )
    });
    clients.collect::<Vec<_>>().into_iter().for_each(|client| drop(client.finish().ok()));
    assert!(list(&lab.json("status")["sessions"]).iter().all(|session| session["up"] == true));
    let ports = &lab.json("counters")["ports"];
    (sum(ports, "pause_frames_sent"), sum(ports, "dropped_packets"))
}

fn assert_pfc_makes_the_difference(options: &str) {
    let (pauses, drops) = iperf_incast("lossless: [3]", options);
    assert!(pauses > 0.0 && drops == 0.0, "with PFC: {pauses} pauses, {drops} drops");
    let (pauses, drops) = iperf_incast("lossless: []", options);
    assert!(pauses == 0.0 && drops > 0.0, "without PFC: {pauses} pauses, {drops} drops");
}

#[test]
fn iperf3_udp_at_the_link_rate() {
    assert_pfc_makes_the_difference("-u -b 100M -t 2");
}

#[test]
fn iperf3_tcp_with_cubic() {
    assert_pfc_makes_the_difference("-C cubic -t 4");
}
