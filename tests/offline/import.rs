//! What `import` takes over, leaves aside and refuses.

use crate::support::*;

fn topology(nodes: &str, links: &str) -> LabFile {
    LabFile::new(&format!(
        "topology:\n  defaults: {{kind: linux}}\n  nodes:\n    a:\n    b: {nodes}\n  links:\n    - {links}"
    ))
}

const CABLE: &str = "endpoints: [a:eth1, b:eth1]";

#[test]
fn what_cannot_be_a_namespace_is_refused_by_name_and_line() {
    topology("{kind: ceos}", CABLE)
        .run("import")
        .refused("lab.yaml:6: b is of the kind ceos, which needs a vendor's image");
    topology("{kind: bridge}", CABLE).run("validate").refused("b is of the kind bridge");
    topology("{binds: [gone.conf:/etc/frr/frr.conf]}", CABLE).run("import").refused(":6: there is no file gone.conf");
    topology("{}", "endpoints: [a:eth1, host:eth1]").run("import").refused(":8: there is no node `host`");
    topology("{}", "endpoints: [a:eth1, b:e1-1]").run("import").refused("the interface `e1-1`");
    topology("{}", "{type: macvlan, host-interface: eth0}").run("import").refused("reaches outside the lab");
}

#[test]
fn only_network_commands_are_taken_over() {
    let taken = ["ip route add default via 10.0.0.1", "sysctl -w net.ipv4.ip_forward=1", "ip link set eth1 up"];
    let left = [
        "apk add curl",
        "sysctl -w kernel.panic=1",
        "sysctl --system",
        "ip link set eth1 netns 1",
        "ip -b file",
        "sh -c 'ip a > out'",
    ];
    let exec = [&taken[..2], &["sh -c 'ip addr add 10.0.0.2/24 dev eth1 && ip link set eth1 up'"], &left].concat();
    let links = "{type: veth, mtu: 1500, endpoints: [{node: a, interface: eth1}, {node: b, interface: eth1}]}";
    let imported = topology(&format!("{{exec: {exec:?}, cmd: sleep 1}}"), links).run("import --json").exits(0).json();
    let (lab, aside) = (text(&imported["text"]), imported["left_aside"].to_string());
    assert!(taken.iter().chain(&["10.0.0.2/24", "mtu: 1500"]).all(|line| lab.contains(line)), "{lab}");
    assert!(left.iter().chain(&["`cmd`"]).all(|line| aside.contains(line) && !lab.contains(line)), "{aside}");
    LabFile::new(lab).run("validate").ok();
    LabFile::new("nodes: {h: {role: host, exec: reboot}}").run("validate").refused("`exec` takes ip,");
}
