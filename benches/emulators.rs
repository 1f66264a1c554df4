//! From nothing until every server reaches every other, and down again, beside Mininet and munet.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::support::*;
use crate::{Target, ratios, report, timed, tool};

const SYSCTLS: &str = "for scope in all default $(ls /proc/sys/net/ipv6/conf | grep eth); do
    echo 0 > /proc/sys/net/ipv6/conf/$scope/accept_dad
    echo 0 > /proc/sys/net/ipv4/conf/$scope/rp_filter
    case $scope in eth*) echo 1 > /proc/sys/net/ipv6/conf/$scope/disable_ipv6; echo 0 > /proc/sys/net/ipv6/conf/$scope/disable_ipv6; esac
done\n";

/// A lab for the peers: a script for each node, made from what a running lab really has.
struct Recipe {
    file: LabFile,
    servers: Vec<String>,
    nodes: Vec<String>,
}

impl Recipe {
    fn of(text: &str) -> Self {
        let (lab, file) = (Lab::up(text), LabFile::new(text));
        let (status, folder) = (lab.json("status"), file.scratch(""));
        shell(&format!("chmod 755 {folder}")).ok();
        let hosts: Vec<&Value> = list(&status["nodes"]).iter().filter(|node| node["role"] == "host").collect();
        let addresses: Vec<&str> = hosts.iter().map(|host| crate::support::text(&host["addresses"][0])).collect();
        let reach = format!(
            "for to in {}; do until ping -qnc 1 -W 0.05 $to >/dev/null 2>&1; do sleep 0.02; done; done\n",
            addresses.join(" ")
        );
        std::fs::write(file.scratch("reach.sh"), &reach).unwrap();
        let name_of = |node: &Value| crate::support::text(&node["name"]).to_string();
        let (servers, nodes): (Vec<String>, Vec<String>) =
            (hosts.iter().copied().map(name_of).collect(), list(&status["nodes"]).iter().map(name_of).collect());
        for node in &nodes {
            let copied = lab.sh(node, "ip -o -4 addr show scope global | awk '{print \"addr add\", $4, \"dev\", $2}'; ip route show default | awk '{print \"route add default via\", $3}'");
            let mut script =
                format!("touch {folder}{node}.began\n{SYSCTLS}ip -batch - <<END\nlink set lo up\n{}END\n", copied.ok());
            if servers.contains(node) {
                script += &format!("{reach}touch {folder}{node}.done\nexec sleep 600\n");
            } else {
                lab.sh(node, &format!("cp -r /etc/frr {folder}{node} && chown -R frr:frr {folder}{node}")).ok();
                let start = |daemon: &str| {
                    format!(
                        "/usr/lib/frr/{daemon} -f {daemon}.conf -i $PWD/{daemon}.pid -z $PWD/zserv.api --vty_socket $PWD -P 0 --limit-fds 1024 >/dev/null 2>&1"
                    )
                };
                script += "sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv4.fib_multipath_hash_policy=1\n";
                script += &format!(
                    "cd {folder}{node}\nrm -f zserv.api\n{} &\nuntil [ -S zserv.api ]; do sleep 0.005; done\nexec {}\n",
                    start("zebra"),
                    start("bgpd")
                );
            }
            std::fs::write(file.scratch(&format!("{node}.sh")), script).unwrap();
        }
        let ends = |cable: &Value| {
            ["a", "b"].map(|end| crate::support::text(&cable[end]).split(':').map(String::from).collect::<Vec<_>>())
        };
        let cables: Vec<_> = list(&status["cables"]).iter().map(ends).collect();
        let entry = |node: &String| {
            let own = cables.iter().flat_map(|[a, b]| [[a, b], [b, a]]).filter(|[near, _]| near[0] == *node);
            let connections: Vec<Value> =
                own.map(|[near, far]| json!({"to": far[0], "name": near[1], "remote-name": far[1]})).collect();
            json!({"name": node, "cmd": format!("sh {folder}{node}.sh"), "connections": connections})
        };
        let topology = json!({"topology": {"ipv6-enable": true, "nodes": Vec::from_iter(nodes.iter().map(entry))}});
        std::fs::write(file.scratch("topology.yaml"), topology.to_string()).unwrap();
        Self { file, servers, nodes }
    }

    /// Seconds in all, and of those before the last node's script began. A line of input tells the peer to stop.
    fn under_peer(&self, launch: &str) -> [f64; 2] {
        let marker = |node: &str, kind: &str| self.file.scratch(&format!("{node}.{kind}"));
        shell(&format!("cd {} && rm -rf *.done *.began run", self.file.scratch(""))).ok();
        let contained = format!("mount -t tmpfs none /run && mount -t tmpfs none /var/tmp && {launch}");
        let started = SystemTime::now();
        let mut command = Command::new("unshare");
        command
            .args(["-nmupf", "--kill-child", "--mount-proc", "bash", "-c", &contained])
            .current_dir(self.file.scratch(""));
        let mut peer =
            Background(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        wait_until(launch, || self.servers.iter().all(|server| Path::new(&marker(server, "done")).exists()));
        writeln!(peer.0.stdin.take().unwrap()).unwrap();
        peer.0.wait().unwrap();
        let began =
            self.nodes.iter().map(|node| std::fs::metadata(marker(node, "began")).unwrap().modified().unwrap()).max();
        [SystemTime::now(), began.unwrap()].map(|moment| moment.duration_since(started).unwrap().as_secs_f64())
    }

    fn under_labctl(&self, text: &str) -> f64 {
        let cycle = || {
            let lab = Lab::up(text);
            let reach = |server: &String| {
                Background::start(&mut lab.command(&format!("exec {server} -- sh {}", self.file.scratch("reach.sh"))))
            };
            Vec::from_iter(self.servers.iter().map(reach)).into_iter().for_each(|running| drop(running.finish().ok()));
        };
        timed(cycle).1
    }
}

pub fn up_and_down() {
    let peers = [
        (
            "Mininet",
            format!("/usr/bin/python3 {}/benches/peers/mininet_lab.py topology.yaml", env!("CARGO_MANIFEST_DIR")),
        ),
        (
            "munet",
            format!(
                "set -m; {} -c topology.yaml -d run --no-cli </dev/null & read -r; kill -INT $!; wait",
                tool("munet/bin/munet")
            ),
        ),
    ];
    for (name, shape) in [("4x4", "leaves: 4, servers_per_leaf: 2"), ("4x12", "leaves: 12")] {
        let text = format!("clos: {{spines: 4, {shape}}}");
        let recipe = Recipe::of(&text);
        let round = |_| (recipe.under_labctl(&text), peers.each_ref().map(|(_, launch)| recipe.under_peer(launch)));
        let (ours, theirs): (Vec<f64>, Vec<[[f64; 2]; 2]>) = (0..3).map(round).unzip();
        report(&format!("{name}: up, all pairs, down"), &ours, "s", Target::None);
        for (nth, (peer, _)) in peers.iter().enumerate() {
            let [whole, building] = [0, 1].map(|part| Vec::from_iter(theirs.iter().map(|round| round[nth][part])));
            report(&format!("  {peer}, over labctl"), &ratios(&whole, &ours), "times", Target::AtLeast(4.0));
            report(&format!("  {peer}, until its nodes start FRR"), &building, "s", Target::None);
        }
    }
}
