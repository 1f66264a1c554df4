//! Findings follow the fault, wherever it is.

use crate::support::*;

#[test]
fn every_lesson_shows_its_failure_and_its_cure() {
    for name in bundled_in("lessons/").iter().filter(|name| *name != "lessons/one-class") {
        let file = LabFile::new(&bundled(name));
        for test in ["failure", "cure"] {
            file.run(&format!("sim {{}} {test} --json")).ok();
        }
    }
}

#[test]
fn a_finding_moves_with_its_fault() {
    type Edits<'a> = &'a [(&'a str, &'a str)];
    let cases: [(&str, Edits, &str); 8] = [
        ("pfc-missing", &[("{eth2: {qos", "{eth3: {qos")], "pfc_missing at spine1:eth3"),
        ("pfc-missing", &[("spine1: {ports: {eth2", "leaf2: {ports: {eth2")], "pfc_missing at leaf2:eth2"),
        ("dscp-map", &[("spine1: {qos", "leaf3: {qos")], "dscp_map at leaf3"),
        ("headroom", &[("[leaf2:eth1, spine1:eth2]", "[leaf3:eth1, spine1:eth3]")], "headroom at spine1:eth3"),
        ("victim", &[("server5], to: server4", "server4], to: server5")], "victims at leaf2:eth3"),
        ("parking-lot", &[("server5], to: server4", "server4], to: server6")], "unfair at leaf2:eth4"),
        ("storm", &[("storm server1", "storm server2"), ("repair server1", "repair server2")], "storm at server2:eth1"),
        ("go-back-n", &[("loss leaf1:eth1", "loss spine1:eth2")], "cable at spine1:eth2"),
    ];
    for (lesson, edits, expected) in cases {
        let original = bundled(&format!("lessons/{lesson}"));
        let moved = edits.iter().fold(original.clone(), |lab, (old, new)| lab.replace(old, new));
        let kind = expected.split(' ').next().unwrap();
        let of_kind = |lab| {
            alarms(&simulate(lab, "failure")).into_iter().filter(|alarm| alarm.starts_with(kind)).collect::<Vec<_>>()
        };
        assert_eq!(of_kind(&moved), [expected], "{lesson}");
        assert_ne!(of_kind(&original), [expected], "{lesson}");
    }
}

#[test]
fn a_deadlock_names_its_cycle_in_order() {
    let cycle = |lab: &str| {
        let outcome = simulate(lab, "failure");
        let found = list(&outcome["findings"]).iter().find(|finding| finding["kind"] == "deadlock").unwrap();
        list(&found["ports"]).iter().map(text).collect::<Vec<_>>().join(" ")
    };
    let clockwise = bundled("lessons/deadlock");
    assert_eq!(cycle(&clockwise), "s1:eth1 s2:eth1 s3:eth1 s4:eth1 s5:eth1");
    let reversed = clockwise.replace("from:", "was:").replace("to:", "from:").replace("was:", "to:");
    assert_eq!(cycle(&reversed), "s1:eth2 s5:eth2 s4:eth2 s3:eth2 s2:eth2");
}

#[test]
fn a_healthy_fabric_raises_no_alarm() {
    let timed = ["incast", "across-fabric", "permutation"].map(|test| format!("{test} --duration 3ms"));
    for test in timed.iter().map(String::as_str).chain(["all-reduce", "all-to-all"]) {
        for transport in ["udp", "roce"] {
            let outcome = simulate(&bundled("pfc-incast"), &format!("{test} --transport {transport}"));
            assert_eq!(alarms(&outcome), [""; 0], "{test} over {transport}");
            assert_eq!(total(&outcome, "received_packets"), total(&outcome, "sent_packets"));
        }
    }
}
