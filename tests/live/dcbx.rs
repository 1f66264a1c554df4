//! DCBX against lldpad, lldpd, tshark, and the frames of real switches.

use serde_json::{Value, json};

use crate::support::*;

const STAR: &str = "clos: {spines: 0, leaves: 1, servers_per_leaf: 2}\nqos: {}\n";
const LOSSLESS_LEAF: &str = "nodes: {leaf1: {qos: {dcbx: ieee, lossless: [4], dscp: {26: 4}, schedule: {4: 50}}}}";

fn dcbx_of_server(lab: &Lab) -> Value {
    lab.show("server1", "dcbx")["interfaces"]["Ethernet1"].clone()
}

#[test]
fn tshark_and_lldpad_decode_our_tlvs() {
    let lab = Lab::up(&format!("{STAR}{LOSSLESS_LEAF}"));
    let (_, capture) = lab.capture("server1:eth1", "ether proto 0x88cc", || lab.run("check"));
    let fields = ["lldp.ieee.802_1.subtype", "lldp.dcbx.feature.pfc.prio4", "lldp.dcbx.feature.pg.per4"];
    assert_eq!(tshark(&capture, "lldp.tlv.system.name == \"leaf1\"", &fields)[0], "0x09,0x0a,0x0b,0x0c\t1\t50,50");
    assert_eq!(tshark(&capture, "_ws.malformed", &["frame.number"]), [""; 0]);

    // lldpad keeps its state in shared memory, so it gets a private one.
    let start = format!("mount -t tmpfs none /dev/shm && exec lldpad -p -f {}", lab.file.scratch("lldpad.conf"));
    let _lldpad = Background::start(lab.command("exec server1 -- sh -c").arg(start));
    wait_until("lldpad listens", || lab.sh("server1", "lldptool -L -i eth1 adminStatus=rx").status == 0);
    wait_until("lldpad has decoded the TLVs", || {
        lab.run("check");
        let said = lab.sh("server1", "lldptool -t -n -i eth1").out;
        ["PFC enabled: 4", "ETS Recommendation TLV", "10% 10% 10% 10% 50% 10% 0% 0%", "4791"]
            .iter()
            .all(|part| said.contains(part))
    });
}

#[test]
fn a_server_follows_its_leaf_and_a_mismatch_shows() {
    let lab = Lab::up(&format!("{STAR}{LOSSLESS_LEAF}"));
    assert_eq!([&dcbx_of_server(&lab)["pfc"], &dcbx_of_server(&lab)["status"]], [&json!([4]), &json!("learnt")]);
    assert_eq!(lab.differences(), [""; 0]);
    lab.cli("server1", "configure\ninterface Et1\nno dcbx willing").ok();
    assert_eq!(lab.show("leaf1", "dcbx")["interfaces"]["Ethernet1"]["status"], "MISMATCH");
    assert!(lab.differences().contains(&"dcbx leaf1:eth1".into()));
    lab.run("relink --unplug server2").ok();
    wait_until("what was learnt goes with the cable", || {
        lab.show("server2", "dcbx")["interfaces"]["Ethernet1"]["pfc"] == json!([])
    });
}

#[test]
fn a_willing_server_adopts_what_real_switches_send() {
    let lab = Lab::up(STAR);
    let usual = "10 10 10 10 10 10 strict strict";
    for (file, pfc, schedule, application) in [
        ("lldp-dcbx-cumulus-sn2100", json!([3]), "48 48 48 50 48 48 strict 48", "UDP 4791:3"),
        ("lldp-dcbx-aruba-8100", json!([3]), "48 48 48 50 48 2 48 48", ""),
        ("lldp-dcbx-dell-os10", json!([3]), "46 46 46 46 46 46 46 46", "EtherType 0x8906:3"),
        ("lldp-app-priority", json!([4]), usual, "port 3260:4"),
        ("dcb_pfc", json!([2, 4, 5]), usual, ""),
        ("dcb_ets", json!([]), "10 50 50 50 10 50 50 50", ""),
    ] {
        lab.run("relink --unplug server1").ok();
        lab.run("relink --restore --wait").ok();
        // Of each capture, the LLDP frame with the most DCBX TLVs.
        let script = format!(
            "from socket import *; from scapy.utils import RawPcapReader; s = socket(AF_PACKET, SOCK_RAW); s.bind(('eth1', 0)); \
             s.send(max((f for f, _ in RawPcapReader('tests/captures/{file}.pcap') if f[12:14].hex() == '88cc'), \
             key=lambda f: sum(bytes([0, 128, 194, n]) in f for n in (9, 10, 11, 12))))"
        );
        lab.sh("leaf1", &format!("/usr/bin/python3 -c \"{script}\"")).ok();
        wait_until(file, || {
            dcbx_of_server(&lab)["pfc"] == pfc && (file != "dcb_ets" || dcbx_of_server(&lab)["schedule"][1] != "10")
        });
        let found = dcbx_of_server(&lab);

        assert_eq!(list(&found["schedule"]).iter().map(text).collect::<Vec<_>>().join(" "), schedule, "{file}");
        assert!(found["peerApplications"].to_string().contains(application), "{file}: {found}");
    }
}

#[test]
fn a_willing_server_adopts_lldpds_custom_tlvs() {
    let lab = Lab::up(STAR);
    let settings = lab.file.scratch("lldpd.conf");
    let tlvs = ["11 oui-info 08,20", "12 oui-info 00,a5,00,1a"]
        .map(|tlv| format!("configure lldp custom-tlv add oui 00,80,c2 subtype {tlv}\n"));
    std::fs::write(&settings, tlvs.concat()).unwrap();
    let _lldpd = Background::start(&mut lab.command("exec leaf1 -- lldpd -d -I eth1 -O /dev/null"));
    wait_until("lldpd takes its settings", || {
        lab.sh("leaf1", &format!("lldpcli < {settings} && lldpcli update")).status == 0
    });
    wait_until("the server has learnt", || dcbx_of_server(&lab)["pfc"] == json!([5]));
    let outcome = lab.trial(STAR, "flows: [{from: server1, to: server2, dscp: 26, size: 40960}]");
    assert_eq!(
        [&lane(&outcome, "server1:eth1", 5)["tx_packets"], &lane(&outcome, "server1:eth1", 5)["lossless"]],
        [&json!(10), &json!(true)]
    );
}
