//! Every kind of routing gives full ECMP, as `ip` sees it.

use crate::support::*;

#[test]
fn every_protocol_routes_both_families_over_every_spine() {
    for routing in ["bgp", "ospf", "static"] {
        let lab = Lab::up(&format!("routing: {routing}\nipv6: true\nclos: {{spines: 3, leaves: 2}}"));
        for query in ["ip route show 10.2.4.0/30", "ip -6 route show fd10:2:4::/64"] {
            assert_eq!(lab.sh("leaf1", query).ok().matches("nexthop").count(), 3, "{routing}");
        }
        assert!(
            lab.pings("server1", "server2") && lab.pings("server1", "server2.v6") && lab.pings("leaf1", "leaf2"),
            "{routing}"
        );
        assert_eq!(lab.test("incast --pfc on --duration 100us")["totals"]["dropped_packets"], 0);
    }
}

#[test]
fn an_explicit_topology_keeps_the_given_numbers() {
    let lab = Lab::up(
        "nodes:\n  a: {role: switch, asn: 64600, loopback: 192.0.2.1}\n  b: switch\n  h1: host\n  h2:\n    role: host\n    \
         ports: {eth1: {address: 192.168.7.10/24}}\nlinks: [[a, b], [a, b], [h1, a], [h2:eth1, b:eth9]]",
    );
    assert!(lab.pings("h1", "192.168.7.10") && lab.pings("h2", "192.0.2.1"));
    let summary = Run::of(lab.command("exec b -- vtysh -c").arg("show bgp ipv4 summary json")).exits(0).json();
    assert_eq!(summary["ipv4Unicast"]["peers"]["eth2"]["remoteAs"], 64600);
    assert!(lab.run("logs a bgpd").ok().contains("ADJCHANGE"));
}

#[test]
fn no_planned_address_is_ever_tentative() {
    // A tentative loopback cannot be the source of its host's default route.
    let lab = Lab::up("clos: {spines: 1, leaves: 1}\nipv6: true\nborder: leaf1");
    let addresses = lab.sh("outside", "ip -6 -oneline address show scope global").ok();
    assert!(addresses.lines().count() == 2 && addresses.lines().all(|line| line.contains("nodad")), "{addresses}");
    assert!(lab.sh("outside", "ip -6 route show default").ok().contains(" src "));
}
