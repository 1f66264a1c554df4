//! Renders each daemon's configuration from the plan. Only names, numbers and addresses that the lab layer has
//! checked go into it.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::Daemon;
use crate::lab::routes::{self, Table};
use crate::lab::{Node, NodeId, Plan, PortUse, Routing, Wiring};

/// One switch's configuration files.
pub type Files = BTreeMap<Daemon, String>;

pub fn render(plan: &Plan) -> BTreeMap<NodeId, Files> {
    let tables =
        if plan.routing == Routing::Static { routes::tables(plan, &Wiring::planned(plan)) } else { BTreeMap::new() };
    plan.switches().map(|switch| (switch.id, render_switch(plan, switch, tables.get(&switch.id)))).collect()
}

fn render_switch(plan: &Plan, switch: &Node, table: Option<&Table>) -> Files {
    // With kernel next-hop groups, a path that returns after a failure is never put back into its group.
    let mut daemons = vec![(Daemon::Zebra, vec!["no zebra nexthop kernel enable".to_string()])];
    let statics = static_routes(plan, switch, table);
    if !statics.is_empty() || plan.routing == Routing::Static {
        daemons.push((Daemon::Staticd, statics));
    }
    match plan.routing {
        Routing::Static => {}
        Routing::Ospf => {
            daemons.push((Daemon::Ospfd, ospf(switch)));
            daemons.extend(plan.ipv6.then(|| (Daemon::Ospf6d, ospf6(switch))));
        }
        _ => daemons.push((Daemon::Bgpd, bgp(plan, switch))),
    }
    let file =
        |lines: Vec<String>| format!("frr defaults datacenter\nhostname {}\n{}\n", switch.name, lines.join("\n"));
    daemons.into_iter().map(|(daemon, lines)| (daemon, file(lines))).collect()
}

fn router_id(switch: &Node) -> Ipv4Addr {
    switch.loopback.unwrap_or(Ipv4Addr::UNSPECIFIED)
}

fn lines<const N: usize>(lines: [&str; N]) -> impl Iterator<Item = String> {
    lines.into_iter().map(String::from)
}

fn bgp(plan: &Plan, switch: &Node) -> Vec<String> {
    let mut out = vec![format!("router bgp {}", switch.asn), format!(" bgp router-id {}", router_id(switch))];
    out.extend(lines([
        " no bgp ebgp-requires-policy",
        " bgp bestpath as-path multipath-relax",
        " coalesce-time 0",
        " neighbor FABRIC peer-group",
        " neighbor FABRIC remote-as external",
        " neighbor FABRIC timers connect 1",
        " neighbor FABRIC advertisement-interval 0",
    ]));
    out.extend(switch.ports_for(PortUse::Fabric).map(|port| format!(" neighbor {port} interface peer-group FABRIC")));
    for family in ["ipv4", "ipv6"].into_iter().take(1 + usize::from(plan.ipv6)) {
        out.push(format!(" address-family {family} unicast"));
        out.extend(lines(["  neighbor FABRIC activate", "  redistribute connected", "  redistribute static"]));
        out.extend(lines(["  maximum-paths 64", " exit-address-family"]));
    }
    out
}

fn ospf(switch: &Node) -> Vec<String> {
    let mut out: Vec<String> = lines(["interface lo", " ip ospf area 0", " ip ospf passive"]).collect();
    for (number, port) in &switch.ports {
        out.extend([format!("interface {number}"), " ip ospf area 0".into(), " ip ospf cost 10".into()]);
        match port.usage {
            PortUse::Fabric => out.extend(lines([
                " ip ospf network point-to-point",
                " ip ospf hello-interval 1",
                " ip ospf dead-interval 3",
                " ip ospf retransmit-interval 1",
            ])),
            _ => out.push(" ip ospf passive".into()),
        }
    }
    out.extend(["router ospf".into(), format!(" ospf router-id {}", router_id(switch))]);
    // With the default throttles, a fabric takes 15 seconds to converge.
    out.extend(lines([" timers throttle spf 0 10 200", " timers throttle lsa all 0", " timers lsa min-arrival 0"]));
    out.push(" redistribute static".into());
    out
}

fn ospf6(switch: &Node) -> Vec<String> {
    let mut out = vec!["router ospf6".into(), format!(" ospf6 router-id {}", router_id(switch))];
    out.extend(lines([" timers throttle spf 0 10 200", " timers lsa min-arrival 0", " redistribute static"]));
    out.extend(lines(["exit", "interface lo", " ipv6 ospf6 area 0", " ipv6 ospf6 passive"]));
    for (number, port) in &switch.ports {
        out.extend([format!("interface {number}"), " ipv6 ospf6 area 0".into(), " ipv6 ospf6 cost 10".into()]);
        match port.usage {
            PortUse::Fabric => out.extend(lines([
                " ipv6 ospf6 network point-to-point",
                " ipv6 ospf6 hello-interval 1",
                " ipv6 ospf6 dead-interval 3",
                " ipv6 ospf6 retransmit-interval 1",
            ])),
            _ => out.push(" ipv6 ospf6 passive".into()),
        }
    }
    out
}

/// Routes to the attached hosts that have a loopback, and under static routing to everything else.
fn static_routes(plan: &Plan, switch: &Node, table: Option<&Table>) -> Vec<String> {
    let command = |prefix: &IpNet| if prefix.addr().is_ipv4() { "ip route" } else { "ipv6 route" };
    let mut out = Vec::new();
    for (number, peer) in switch.ports.iter().filter_map(|(number, port)| Some((number, port.peer?))) {
        let host = plan.node(peer.node);
        for prefix in plan.loopbacks(host).iter().filter(|_| !host.is_switch()) {
            let gateway = plan.port(peer).address(prefix.addr().is_ipv6());
            out.extend(gateway.map(|gateway| format!("{} {prefix} {gateway} {number}", command(prefix))));
        }
    }
    for (prefix, ports) in table.into_iter().flatten() {
        for (number, peer) in ports.iter().filter_map(|number| Some((number, switch.ports[number].peer?))) {
            let (gateway, flag) = match prefix {
                IpNet::V4(_) => (IpAddr::V4(router_id(plan.node(peer.node))), " onlink"),
                IpNet::V6(_) => (IpAddr::V6(peer.mac().link_local()), ""),
            };
            out.push(format!("{} {prefix} {gateway} {number}{flag}", command(prefix)));
        }
    }
    out
}
