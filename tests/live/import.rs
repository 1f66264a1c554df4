//! Other people's containerlab labs do what their authors say.

use crate::support::*;

/// A copy under a name of its own; `more` is added to the topology.
fn up(topology: &str, more: &str) -> (Lab, String) {
    let path = std::path::Path::new("tests/clab").join(topology);
    let lab = Lab { file: LabFile::new(&format!("{}\n{more}", std::fs::read_to_string(&path).unwrap())) };
    shell(&format!("cp -r {}/* {}", path.parent().unwrap().display(), lab.file.scratch(""))).ok();
    let said = lab.file.run("up").exits(0).err;
    (lab, said)
}

fn count(lab: &Lab, node: &str, question: &str, word: &str) -> usize {
    lab.vtysh(node, &[question]).matches(word).count()
}

fn frr01() {
    let (lab, said) = up("frr01/frr01.clab.yml", "");
    assert!(said.contains("left aside: the daemon ldpd") && !said.contains("warning"), "{said}");
    (1..=3).for_each(|nth| assert_eq!(count(&lab, &format!("router{nth}"), "show ip ospf neighbor", "Full"), 2));
    assert!(lab.pings("PC1", "192.168.12.2") && lab.pings("PC1", "192.168.13.2") && lab.pings("PC2", "192.168.13.2"));
    assert!(lab.pings("PC1", "10.10.10.1") && !lab.pings("PC1", "10.10.10.2"));
    lab.run("relink --unplug router1:eth1").ok();
    wait_until("the way is round", || lab.pings("PC1", "PC2"));
    assert!(lab.run("trace PC1 PC2").ok().contains("router3"));
}

fn ospf_basics() {
    let (lab, said) = up("ospf-basics/topology.clab.yml", "");
    assert!(
        said.contains("warning: r3: FRR rejects `network 10.0.2.0/24 area 0`") && said.contains("`ports` (r1, r2, r3)"),
        "{said}"
    );
    ["r1", "r2", "r3"].iter().for_each(|node| assert_eq!(count(&lab, node, "show ip ospf neighbor", "Full"), 2));
    assert!(lab.pings("r1", "192.168.100.1") && lab.next_hops("r2", "192.168.100.1") == 1);
}

fn bgp_frr() {
    let (lab, _) = up("bgp-frr/bgp-frr.clab.yml", "");
    assert_eq!(
        ["spine01", "spine02", "leaf02"].map(|node| count(&lab, node, "show bgp neighbors", "state = Established")),
        [3, 3, 2]
    );
    assert!(lab.pings("host11", "192.168.31.2") && lab.next_hops("leaf01", "192.168.31.0/24") == 2);
    assert_eq!(list(&lab.test("reachability")["flows"]).len(), 30);
    assert!(lab.sh("host11", "ip link show eth1").ok().contains("mtu 9500"));
}

fn vxlan_evpn() {
    let (lab, _) = up("vxlan-evpn/vxlan-evpn.clab.yaml", "");
    assert_eq!(count(&lab, "r4", "show bgp neighbors", "state = Established"), 3);
    lab.sh("r1", "ping -c 1 -I 1.1.1.1 1.1.1.2").ok();
    assert!(!lab.pings("host4", "192.168.1.5"));
    for nth in 1..=3 {
        let overlay = format!(
            "ip link add br100 up type bridge && ip link set eth2 master br100 && \
             ip link add vxlan100 master br100 up type vxlan id 100 dstport 4789 local 1.1.1.{nth} nolearning"
        );
        lab.sh(&format!("r{nth}"), &overlay).ok();
    }
    wait_until("the overlay works", || lab.pings("host4", "192.168.1.5") && lab.pings("host4", "192.168.1.6"));
    wait_until("r1 knows host5", || lab.sh("r1", "bridge fdb | grep 'aa:bb:05:05:05:05.*dst 1.1.1.2'").status == 0);
}

/// Side by side, because OSPF waits 40 seconds on a broadcast link.
#[test]
fn four_labs_come_up_unchanged() {
    std::thread::scope(|scope| {
        [frr01, ospf_basics, || [bgp_frr, vxlan_evpn].iter().for_each(|check| check())]
            .map(|check| drop(scope.spawn(check)))
    });
}

#[test]
fn a_qos_block_makes_an_imported_lab_lossless() {
    let (lab, _) = up("bgp-frr/bgp-frr.clab.yml", "qos: {lossless: [3]}");
    let outcome = lab.test("incast --duration 2ms --compare");
    assert!(total(&outcome, "pause_frames_sent") > 0.0 && total(&outcome["pfc_off"], "dropped_packets") > 0.0);
    lab.run("check").ok();

    let copy = LabFile::new(&lab.run("save").ok());
    copy.run("run").ok();
}
