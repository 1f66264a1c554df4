//! A switch against the SONiC QoS cases. `docs/conformance.md` lists them.

use serde_json::Value;

use crate::support::*;

/// Round numbers: a payload of 954 bytes makes a frame of 1,000, which takes ten cells and 81.6 ns.
const STAR: &str = "clos: {spines: 0, leaves: 1, servers_per_leaf: 5}\n\
    qos: {lossless: [3, 4], cell: 100, xoff: 100KB, xon: 50KB, headroom: 60KB, queue_limit: 200KB}";
/// Holds the lossless queues toward server1 until every packet has been offered.
const BLOCK: &str = "0: storm server1, 300us: repair server1";

/// Each burst is a sender's number, a count of packets, and more keys.
fn bursts(lab: &Lab, bursts: &[(u8, u32, &str)], keys: &str) -> Value {
    let flows = bursts.iter().map(|(server, packets, more)| {
        format!("{{from: server{server}, to: server1, size: {}, start: 10us, {more}}}", packets * 954)
    });
    lab.trial(STAR, &format!("packet_size: 954, flows: [{}], {keys}", flows.collect::<Vec<_>>().join(", ")))
}

/// Each load is a sender's number, a DSCP and a rate toward server1.
fn loads(lab: &Lab, loads: &[(u8, u8, &str)], keys: &str) -> Value {
    let flows = loads
        .iter()
        .map(|(server, dscp, rate)| format!("{{from: server{server}, to: server1, dscp: {dscp}, rate: {rate}}}"));
    lab.trial(STAR, &format!("duration: 2ms, flows: [{}], {keys}", flows.collect::<Vec<_>>().join(", ")))
}

fn losses(outcome: &Value) -> Vec<f64> {
    list(&outcome["flows"])
        .iter()
        .map(|flow| number(&flow["dropped_packets"]) / number(&flow["sent_packets"]))
        .collect()
}

fn drops(outcome: &Value) -> Vec<String> {
    let line = |drop: &Value| format!("{} {} at {}", drop["packets"], text(&drop["reason"]), text(&drop["port"]));
    list(&outcome["drops"]).iter().map(line).collect()
}

#[test]
fn xoff_and_headroom_hold_to_the_packet() {
    let lab = Lab::up(STAR);
    for (packets, xoffs, headroom, lost) in [(99, 0, 0, 0), (100, 1, 0, 0), (160, 1, 60_000, 0), (161, 1, 60_000, 1)] {
        let outcome = bursts(&lab, &[(2, packets, "")], &format!("events: {{{BLOCK}, 1us: late server2 100us}}"));
        let group = lane(&outcome, "leaf1:eth2", 3);
        assert_eq!([&group["xoffs"], &group["peak_headroom_bytes"]], [xoffs, headroom], "{packets}");
        assert_eq!(number(&group["pause_frames_sent"]) > 0.0, xoffs > 0);
        assert_eq!(drops(&outcome), vec!["1 headroom_full at eth2"; lost]);
        let held = 1000 * (packets - lost as u32);
        assert_eq!([&group["peak_buffer_bytes"], &lane(&outcome, "leaf1:eth1", 3)["peak_queue_bytes"]], [held, held]);
    }
}

#[test]
fn the_pause_lasts_until_the_group_is_down_to_xon() {
    let lab = Lab::up(STAR);
    let [low, high] = ["50KB", "80KB"].map(|xon| {
        let outcome = bursts(&lab, &[(2, 110, "")], &format!("qos: {{xon: {xon}}}, events: {{{BLOCK}}}"));
        number(&lane(&outcome, "server2:eth1", 3)["paused_ns"])
    });
    assert_near(low - high, 30.0 * 81.6, 0.001);
}

#[test]
fn groups_share_the_headroom_pool() {
    let lab = Lab::up(STAR);
    let keys =
        format!("qos: {{headroom_pool: 90KB}}, events: {{{BLOCK}, 1us: [late server2 100us, late server3 100us]}}");
    assert_eq!(total(&bursts(&lab, &[(2, 150, ""), (3, 140, "")], &keys), "dropped_packets"), 0.0);
    assert_eq!(drops(&bursts(&lab, &[(2, 151, ""), (3, 140, "")], &keys)), ["1 headroom_full at eth2"]);
}

#[test]
fn a_lossy_queue_drops_at_its_limit_and_never_pauses() {
    let lab = Lab::up(STAR);
    for (packets, lost) in [(200, 0), (201, 1)] {
        let outcome = bursts(&lab, &[(2, packets, "dscp: 8")], "events: {0: speed server1 100M}");
        assert_eq!(drops(&outcome), vec!["1 queue_full at eth1"; lost]);
        assert_eq!(lane(&outcome, "leaf1:eth1", 1)["peak_queue_bytes"], 200_000);
        assert_eq!(total(&outcome, "pause_frames_sent"), 0.0);
    }
}

#[test]
fn every_dscp_lands_in_its_group_and_queue() {
    let lab = Lab::up(STAR);
    let priority_of = |dscp: u32| dscp % 5 + 1;
    let map: Vec<String> = (0..64).map(|dscp| format!("{dscp}: {}", priority_of(dscp))).collect();
    let keys: Vec<String> = (0..64).map(|dscp| format!("dscp: {dscp}")).collect();
    let flows: Vec<_> = (0..64).map(|dscp| (2, dscp + 1, keys[dscp as usize].as_str())).collect();
    let outcome = bursts(&lab, &flows, &format!("qos: {{dscp: {{{}}}}}", map.join(", ")));
    for priority in 1..=5 {
        let expected: u32 = (0..64).filter(|dscp| priority_of(*dscp) == priority).map(|dscp| dscp + 1).sum();
        // The kernel's own multicast has DSCP 0 too, but smaller frames.
        for (port, bytes) in [("leaf1:eth2", "rx_bytes"), ("leaf1:eth1", "tx_bytes")] {
            assert_eq!(number(&lane(&outcome, port, priority as u8)[bytes]) as u32 / 1000, expected, "{priority}");
        }
    }
}

#[test]
fn departures_follow_the_weights() {
    let lab = Lab::up(STAR);
    for (schedule, first_forty) in [("{3: 30, 4: 10}", 30), ("{3: 10, 4: 40}", 8), ("{3: strict}", 40)] {
        let keys = format!("qos: {{schedule: {schedule}}}, events: {{{BLOCK}}}");
        let (_, capture) =
            lab.capture("server1:eth1", "udp", || bursts(&lab, &[(2, 80, "dscp: 24"), (3, 80, "dscp: 32")], &keys));
        let order = tshark(&capture, "frame.len == 996", &["ip.dsfield.dscp"]);
        assert_eq!(order.len(), 160);
        assert_eq!(order[..40].iter().filter(|dscp| *dscp == "24").count(), first_forty, "{schedule}");
    }
}

#[test]
fn ecn_marks_as_packets_leave() {
    let lab = Lab::up(STAR);
    let keys = format!("qos: {{ecn: {{3: {{min: 50000, max: 51000, probability: 100%}}}}}}, events: {{{BLOCK}}}");
    let (_, capture) = lab.capture("server1:eth1", "udp", || bursts(&lab, &[(2, 101, "ecn: true")], &keys));
    assert_eq!(tshark(&capture, "frame.len == 996", &["ip.dsfield.ecn"]), [["3"; 51].as_slice(), &["2"; 50]].concat());

    // 400 packets leave from the ramp at 2.5% on average, and the 10 before them from above it.
    let keys =
        format!("qos: {{xoff: 1MB, ecn: {{3: {{min: 500KB, max: 900KB, probability: 5%}}}}}}, events: {{{BLOCK}}}");
    let marked = total(&bursts(&lab, &[(2, 910, "ecn: true")], &keys), "ecn_marked_packets");
    assert!((12.0..=32.0).contains(&marked), "{marked}");
}

#[test]
fn only_pfc_for_a_lossless_priority_stops_a_queue() {
    let lab = Lab::up(STAR);
    let counters = || port(&lab.json("counters"), "leaf1:eth1").clone();
    let send = |source: &str, body: &str, counter: &str| {
        let before = number(&counters()[counter]);
        let frame = format!("bytes.fromhex('0180c2000001{source}8808{body}')");
        let script =
            format!("from socket import *; s = socket(AF_PACKET, SOCK_RAW); s.bind(('eth1', 0)); s.send({frame})");
        lab.sh("server1", &format!("/usr/bin/python3 -c \"{script}\"")).ok();
        wait_until(counter, || number(&counters()[counter]) == before + 1.0);
        list(&counters()["priorities"])
            .iter()
            .filter(|lane| lane["paused_ns"] != 0)
            .map(|lane| number(&lane["priority"]))
            .collect::<Vec<_>>()
    };
    let (mac, times) = ("020000000001", "ffff".repeat(8));
    assert_eq!(send(mac, "0001ffff", "link_pauses_ignored"), [] as [f64; 0]);
    for (body, counter) in [
        (format!("01010002{times}"), "pause_frames_received"),
        (format!("01010000{times}"), "pause_frames_received"),
        ("01010008ffff".into(), "malformed_frames"),
        (format!("07070008{times}"), "malformed_frames"),
    ] {
        assert!(send(mac, &body, counter).is_empty(), "{body}");
    }
    assert_eq!(send("000000000000", &format!("01010008{times}"), "pause_frames_received"), [3.0]);
    assert_eq!([&counters()["pause_frames_received"], &counters()["dropped_packets"]], [3, 0]);
    assert_eq!(port(&lab.json("counters"), "server2:eth1")["pause_frames_received"], 0);
}

#[test]
fn the_switchs_own_pause_frames_are_valid() {
    let lab = Lab::up(STAR);
    let keys = format!("events: {{{BLOCK}}}");
    let (_, capture) =
        lab.capture("server2:eth1", "ether proto 0x8808", || bursts(&lab, &[(2, 110, "dscp: 32")], &keys));
    let fields = ["eth.dst", "eth.src", "macc.cbfc.enbv", "macc.cbfc.pause_time.c3", "macc.cbfc.pause_time.c4"];
    let mut frames = tshark(&capture, "macc", &fields);
    frames.dedup();
    let source = lab.sh("leaf1", "cat /sys/class/net/eth2/address").ok();
    assert_eq!(frames, [65535, 0].map(|time| format!("01:80:c2:00:00:01\t{}\t0x0010\t0\t{time}", source.trim())));
}

#[test]
fn a_storm_stops_only_the_lossless_priorities() {
    let lab = Lab::up(STAR);
    let outcome = loads(
        &lab,
        &[(2, 24, "25G"), (2, 32, "25G"), (3, 8, "25G"), (3, 16, "25G")],
        "events: {0: storm server1, 2ms: repair server1}",
    );
    assert_eq!(losses(&outcome), [0.0; 4]);
    for (flow, is_stopped) in list(&outcome["flows"]).iter().zip([true, true, false, false]) {
        assert_eq!(number(&flow["sent_packets"]) * 4200.0 < 160_000.0, is_stopped);
        assert_eq!(number(&flow["goodput_bps"]) > 24e9, !is_stopped);
    }
}

#[test]
fn a_late_or_slow_peer_loses_nothing_within_the_headroom() {
    let lab = Lab::up(STAR);
    // The computed headroom lasts 5.6 us at 100G, of which the usual response takes 2.1.
    for (lateness, loses) in [("2us", false), ("4us", true)] {
        let outcome = bursts(
            &lab,
            &[(2, 400, "")],
            &format!("qos: {{headroom: auto}}, events: {{{BLOCK}, 1us: late server2 {lateness}}}"),
        );
        assert_eq!(total(&outcome, "dropped_packets") > 0.0, loses, "{lateness}");
        assert_eq!(alarms(&outcome).contains(&"late_pause at server2:eth1".into()), loses, "{:?}", alarms(&outcome));
    }
    let slowed = loads(&lab, &[(2, 24, "100G")], "events: {0: slow server1 40G}");
    assert_eq!((losses(&slowed), alarms(&slowed)), (vec![0.0], vec!["slow_receiver at server1:eth1".into()]));
    assert_near(total(&slowed, "goodput_bps"), 40e9 * 4096.0 / 4162.0, 0.01);
}

#[test]
fn pfc_slows_a_fast_sender_and_leaves_an_idle_path_alone() {
    let lab = Lab::up(STAR);
    for (speed, pauses) in [(100, false), (25, true)] {
        let outcome = loads(&lab, &[(2, 24, "100G")], &format!("events: {{0: speed server1 {speed}G}}"));
        assert_eq!((losses(&outcome), total(&outcome, "pause_frames_sent") > 0.0), (vec![0.0], pauses));
        assert_near(total(&outcome, "goodput_bps"), f64::from(speed) * 1e9 * 4096.0 / 4162.0, 0.01);
    }
}

#[test]
fn two_ports_oversubscribe_one() {
    let lab = Lab::up(STAR);
    // With equal weights, each queue gets an equal share of what the more modest ones leave.
    for (rates, lossy_loss) in [
        (["35G", "35G", "22.5G", "22.5G"], [0.0, 0.0]),
        (["25G", "25G", "30G", "30G"], [1.0 / 6.0, 1.0 / 6.0]),
        (["40G", "20G", "20G", "40G"], [0.0, 0.25]),
    ] {
        let flows: Vec<_> = [(2, 24), (3, 32), (2, 8), (3, 16)]
            .iter()
            .zip(rates)
            .map(|((server, dscp), rate)| (*server, *dscp, rate))
            .collect();
        let found = losses(&loads(&lab, &flows, "qos: {queue_limit: 50KB}"));
        assert_eq!(found[..2], [0.0; 2]);
        for (found, expected) in found[2..].iter().zip(lossy_loss) {
            assert_near(*found, expected, 0.08);
        }
    }
}

/// A flow with a packet every 10 us runs into a storm, beside one that does not.
fn stormed(lab: &Lab, watchdog: &str, events: &str) -> (Value, Value) {
    let flows = "flows: [{from: server2, to: server1, rate: 816M}, {from: server3, to: server4, rate: 816M}]";
    let outcome = lab.trial(
        STAR,
        &format!("packet_size: 954, duration: 12ms, qos: {{watchdog: {{{watchdog}}}}}, events: {{{events}}}, {flows}"),
    );
    assert_eq!(outcome["flows"][1]["received_packets"], 1200);
    (lane(&outcome, "leaf1:eth1", 3).clone(), outcome)
}

#[test]
fn the_watchdog_keeps_its_times() {
    let lab = Lab::up(STAR);
    for (timers, detect_us, restore_us) in
        [("detect: 500us, restore: 2ms", 500.0, 2000.0), ("detect: 500us, restore: 2ms, poll: 300us", 600.0, 2100.0)]
    {
        let (queue, outcome) = stormed(&lab, timers, "1ms: storm server1, 6ms: repair server1");
        assert_eq!([&queue["watchdog_trips"], &queue["watchdog_restores"]], [1, 1]);
        assert_eq!(number(&queue["paused_ns"]), detect_us * 1e3);
        assert_near(total(&outcome, "dropped_packets"), (5000.0 + restore_us) / 10.0, 0.003);
    }
    let short =
        (1..8).map(|ms| format!("{ms}ms: storm server1, {ms}.25ms: repair server1")).collect::<Vec<_>>().join(", ");
    let (queue, outcome) = stormed(&lab, "detect: 500us", &short);
    assert_eq!((number(&queue["watchdog_trips"]), total(&outcome, "dropped_packets")), (0.0, 0.0));
}

#[test]
fn the_watchdog_can_forward_or_only_alert() {
    let lab = Lab::up(STAR);
    for (action, paused_us) in [("forward", 500.0), ("alert", 5000.0)] {
        let (queue, outcome) = stormed(
            &lab,
            &format!("detect: 500us, restore: 2ms, action: {action}"),
            "1ms: storm server1, 6ms: repair server1",
        );
        assert_eq!((number(&queue["watchdog_trips"]), total(&outcome, "dropped_packets")), (1.0, 0.0), "{action}");
        assert_near(number(&queue["paused_ns"]), paused_us * 1e3, 0.001);
    }
}
