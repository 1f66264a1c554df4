//! What the patch panel and the agents cost a packet.

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use nix::sched::{CloneFlags, setns};
use socket2::{Domain, Protocol, Socket, Type};

use crate::support::*;
use crate::{Target, cpu_seconds, ratios, report, timed};

const CLOS: &str = "clos: {spines: 4, leaves: 4, servers_per_leaf: 2}\n";

/// Five namespaces in a row, joined by plain veths.
struct Chain(Vec<String>);

impl Chain {
    fn new() -> Self {
        let chain = Self((0..5).map(|nth| format!("bench{}-{nth}", std::process::id())).collect());
        let mut script = String::from("set -e\n");
        for (nth, name) in chain.0.iter().enumerate() {
            script += &format!("ip netns add {name}; ip netns exec {name} sysctl -qw net.ipv4.ip_forward=1\n");
            let Some(before) = chain.0[..nth].last() else { continue };
            script += &format!("ip -n {name} link add left mtu 9000 type veth peer right mtu 9000 netns {before}\n");
            for (node, port, own, other, route) in
                [(before, "right", 1, 2, "10.0.4.0/23"), (name, "left", 2, 1, "default")]
            {
                script +=
                    &format!("ip -n {node} addr add 10.0.{nth}.{own}/24 dev {port}; ip -n {node} link set {port} up\n");
                script += &format!("ip -n {node} route add {route} via 10.0.{nth}.{other}\n");
            }
        }
        shell(&script).ok();
        chain
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        self.0.iter().for_each(|name| drop(shell(&format!("ip netns del {name}"))));
    }
}

fn iperf(from: &str, to: &str, address: &str) -> f64 {
    let serve = format!("exec ip netns exec {to} iperf3 -s -1 --forceflush >&2");
    let _server = Background::start(std::process::Command::new("sh").args(["-c", &serve])).after("listening");
    let result = shell(&format!("ip netns exec {from} iperf3 -c {address} -t 1 -A 0,0 -J")).json();
    number(&result["end"]["sum_received"]["bits_per_second"]) / 1e9
}

pub fn without_agents() {
    let (lab, chain) = (Lab::up(CLOS), Chain::new());
    let [from, to] = ["server1", "server8"].map(|node| format!("{}.{node}", lab.file.name));
    let (ours, direct): (Vec<f64>, Vec<f64>) =
        (0..11).map(|_| (iperf(&from, &to, "10.4.6.2"), iperf(&chain.0[0], &chain.0[4], "10.0.4.2"))).unzip();
    report("iperf3 across a lab without qos", &ours, "Gb/s", Target::None);
    report("  over direct veths", &ratios(&ours, &direct), "times", Target::AtLeast(0.9));
}

fn inside<T: Send>(lab: &Lab, node: &str, open: impl FnOnce() -> T + Send) -> T {
    let namespace = std::fs::File::open(format!("/run/netns/{}.{node}", lab.file.name)).unwrap();
    std::thread::scope(|scope| scope.spawn(|| setns(namespace, CloneFlags::CLONE_NEWNET).map(|()| open())).join())
        .unwrap()
        .unwrap()
}

/// As the generator does it: whole packets into a raw socket, and out of a UDP one, on one thread.
fn bare_packets_a_second(lab: &Lab) -> f64 {
    const PACKETS: u32 = 60_000;
    let to: SocketAddr = "10.1.6.2:24791".parse().unwrap();
    let sender = inside(lab, "server3", || {
        Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::from(libc::IPPROTO_RAW))).unwrap()
    });
    let receiver = inside(lab, "server2", || UdpSocket::bind(to).unwrap());
    receiver.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let (mut packet, mut buffer) = (Vec::new(), [0; 4096]);
    etherparse::PacketBuilder::ipv4([10, 2, 5, 2], [10, 1, 6, 2], 64)
        .udp(49152, to.port())
        .write(&mut packet, &buffer)
        .unwrap();
    packet[26..28].fill(0);
    let pass =
        |_| assert_eq!(sender.send_to(&packet, &to.into()).and_then(|_| receiver.recv(&mut buffer)).unwrap(), 4096);
    f64::from(PACKETS) / timed(|| (0..PACKETS).for_each(pass)).1
}

pub fn with_agents() {
    let (plain, lossless) = (Lab::up(CLOS), Lab::up(&bundled("pfc-incast")));
    let round = |_| {
        // The test's own thread ends with it, so its time is read from the process's total.
        let process_seconds = || {
            let status = std::fs::read_to_string(format!("/proc/{}/stat", lossless.pids()[0])).unwrap();
            status.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
        };
        let before = process_seconds() + cpu_seconds(&lossless.pids()[1..]);
        let packets = total(&lossless.test("across-fabric --duration 15ms"), "received_packets");
        (
            packets / (process_seconds() + cpu_seconds(&lossless.pids()[1..]) - before) / 1e3,
            bare_packets_a_second(&plain) / 1e3,
        )
    };
    let (ours, bare): (Vec<f64>, Vec<f64>) = (0..5).map(round).unzip();
    report("lossless packets per CPU-second, four cables", &ours, "k", Target::None);
    report("  over the same path without agents", &ratios(&ours, &bare), "times", Target::AtLeast(1.0 / 3.0));
}
