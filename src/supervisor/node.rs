//! One node in the kernel: its namespace, ports, addresses and routes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ipnet::IpNet;

use super::daemons::Daemons;
use super::lab::{Lab, blocking};
use crate::control::NodeFolder;
use crate::error::{Context, Result};
use crate::kernel::links::Netlink;
use crate::kernel::routes::HostRoute;
use crate::kernel::solicit::Solicitor;
use crate::kernel::{Namespace, ifindex, sysctl};
use crate::lab::{Node, Plan, PortNo};

pub struct LiveNode {
    pub folder: NodeFolder,
    pub namespace: Arc<Namespace>,
    pub netlink: Netlink,
    pub solicitor: Solicitor,
    pub daemons: Daemons,
}

impl LiveNode {
    pub async fn create(lab: &Lab, node: &Node) -> Result<Self> {
        let (folder, frr) = (lab.folder.node(&node.name), lab.frr.clone());
        let (forwards, hash_seed) = (node.is_switch(), u32::from(node.id.0) + 1);
        let made = blocking(move || {
            let namespace = Arc::new(Namespace::create().context("create a network namespace")?);
            folder.create(&namespace)?;
            let prepared = namespace.run(|| sysctl::prepare_node(forwards, hash_seed).and_then(|()| Solicitor::open()));
            Ok(Self {
                solicitor: prepared.context("prepare a namespace")?,
                netlink: Netlink::open(&namespace)?,
                daemons: Daemons::new(frr, folder.clone(), namespace.clone()),
                folder,
                namespace,
            })
        });
        let made = made.await?;
        made.netlink.set_up(ifindex::LOOPBACK, true).await?;
        Ok(made)
    }

    pub async fn equip(&self, lab: &Lab, plan: &Plan, node: &Node) -> Result<()> {
        for address in plan.loopbacks(node) {
            self.netlink.add_address(ifindex::LOOPBACK, address).await?;
        }
        for (id, port) in node.ports() {
            self.netlink.add_port(id, port.mtu, &lab.panel.namespace).await?;
            lab.panel.adopt(id).await?;
            for address in &port.addresses {
                self.netlink.add_address(ifindex::of_port(id.port), *address).await?;
            }
        }
        for route in host_routes(plan, node) {
            self.netlink.replace_route(&route).await?;
        }
        Ok(())
    }
}

/// A host's default route in each family, over all its cables to switches.
fn host_routes(plan: &Plan, host: &Node) -> Vec<HostRoute> {
    let everything = [IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::UNSPECIFIED)];
    let default_route = |any: IpAddr| {
        let uplinks = host.ports.iter().filter_map(|(number, port)| Some((*number, port.peer?)));
        let uplinks = uplinks.filter(|(_, peer)| plan.node(peer.node).is_switch());
        let gateways: Vec<(PortNo, IpAddr)> =
            uplinks.filter_map(|(number, peer)| Some((number, plan.port(peer).address(any.is_ipv6())?))).collect();
        let source = plan.address_of(host, any.is_ipv6()).filter(|_| host.loopback.is_some());
        (!gateways.is_empty()).then(|| HostRoute { prefix: IpNet::new_assert(any, 0), gateways, source })
    };
    everything.into_iter().filter(|_| !host.is_switch()).filter_map(default_route).collect()
}
