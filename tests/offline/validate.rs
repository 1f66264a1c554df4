use crate::support::*;

#[test]
fn the_main_lab_is_short_and_valid() {
    assert!(bundled("pfc-incast").lines().count() < 30);
    let summary = labctl("validate labs/pfc-incast.yaml --json").exits(0).json();
    assert!(list(&summary["cables"]).contains(&serde_json::json!(["leaf2:eth6", "server4:eth1"])));
    assert_eq!(summary["lossless"][0]["headroom_bytes"], 71_680);
}

#[test]
fn a_mistake_in_a_test_has_its_line() {
    for (test, cause) in [
        ("flows:\n      - {from: server1, to: sever2}", ":6: there is no node `sever2`\nhelp: did you mean `server2`?"),
        ("flows:\n      - {from: server1, to: leaf1}", ":6: leaf1 is a switch"),
        (
            "flows:\n      - {from: server1, to: server2, packet_size: 9000}",
            ":6: the packet size must be from 16B to 8972B",
        ),
        ("expect:\n      loss: above 30", ":6: `30` is unclear"),
        ("qos:\n      xon: 9MB", ":6: spine1:eth1: XON"),
        ("nodes:\n      leaf1: {asn: 7}", ":6: a test can change only"),
    ] {
        let file = LabFile::new(&format!("clos: {{spines: 1, leaves: 2}}\ntests:\n  incast:\n    {test}"));
        labctl(&format!("validate {}", file.path())).refused(&format!("{}{cause}", file.path()));
        labctl(&format!("up {}", file.path())).refused(cause);
    }
}

#[test]
fn what_is_no_lab_file_is_refused() {
    labctl("validate no-such.yaml").refused("cannot read no-such.yaml");
    labctl("validate labs").refused("cannot read labs");
    labctl("validate /dev/null").refused("the file is empty");
    labctl("validate /dev/zero").refused("larger than the limit");
}

#[test]
fn an_alias_bomb_is_refused() {
    let levels = (1..12).map(|n| format!("  t{n}: &a{n} {{flows: [{}]}}\n", format!("*a{}, ", n - 1).repeat(9)));
    let file = LabFile::new(&format!("tests:\n  t0: &a0 {{}}\n{}", levels.collect::<String>()));
    labctl(&format!("validate {}", file.path())).refused("lab.yaml:");
}

#[test]
fn slips_of_typing_and_pasting_are_named() {
    for (text, cause) in [
        ("clos: {spines: -1, leaves: 2}", "expected a whole number"),
        ("clos: {spines: 2x, leaves: 2}", "expected a whole number"),
        ("clos:\n  spines:\u{a0}2\n  leaves: 2", "no-break space"),
    ] {
        let file = LabFile::new(text);
        labctl(&format!("validate {}", file.path())).refused(cause);
    }
}
