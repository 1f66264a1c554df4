//! Settings on their way to hardware, and back.

use crate::support::*;

#[test]
fn a_startup_config_is_applied_and_exported_for_sonic() {
    let file = LabFile::new("clos: {spines: 1, leaves: 1}\nnodes: {leaf1: {startup_config: leaf.cfg}}");
    file.run("validate").refused("lab.yaml:3: cannot read");
    let config = "\u{feff}hostname x\r\nqos map dscp 26 to traffic-class 4\r\npriority-flow-control pause watchdog default timeout 0.4\r\n\
        interface Ethernet2\r\n   priority-flow-control on\r\n   priority-flow-control priority 4 no-drop\r\n   tx-queue 4\r\n      bandwidth percent 95\r\n      \
        random-detect ecn minimum-threshold 100 kbytes maximum-threshold 200 kbytes max-mark-probability 5\r\n";
    std::fs::write(file.scratch("leaf.cfg"), config).unwrap();
    let exported = file.run("export leaf1 --format sonic --file").exits(0);
    assert_eq!(exported.err, "warning: leaf.cfg:1: left aside `hostname x`\n");

    let tables = exported.json();
    let follow = |table: &str, key: &str, field: &str, to: &str| &tables[to][text(&tables[table][key][field])];
    assert_eq!(tables["PORT_QOS_MAP"]["Ethernet2"]["pfc_enable"], "4");
    assert!(tables["PORT_QOS_MAP"]["Ethernet1"]["pfc_enable"].is_null());
    assert_eq!(follow("PORT_QOS_MAP", "Ethernet2", "dscp_to_tc_map", "DSCP_TO_TC_MAP")["26"], "4");
    assert_eq!(follow("QUEUE", "Ethernet2|4", "scheduler", "SCHEDULER")["weight"], "95");
    assert_eq!(follow("QUEUE", "Ethernet2|4", "wred_profile", "WRED_PROFILE")["green_min_threshold"], "100000");
    assert_eq!(follow("BUFFER_PG", "Ethernet2|4", "profile", "BUFFER_PROFILE")["xoff"], "71680");
    assert_eq!(tables["PFC_WD"]["Ethernet2"]["detection_time"], "400");
}

#[test]
fn the_simulator_negotiates_dcbx_too() {
    for (mode, loses) in [("off", true), ("ieee", false)] {
        let lab = format!(
            "clos: {{spines: 0, leaves: 1, servers_per_leaf: 3}}\nnodes: {{leaf1: {{qos: {{lossless: 3, dcbx: {mode}}}}}}}"
        );
        assert_eq!(total(&simulate(&lab, "incast --duration 1ms"), "dropped_packets") > 0.0, loses, "{mode}");
    }
}
