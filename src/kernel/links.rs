//! Devices and addresses of one namespace, over rtnetlink.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd};

use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_route::link::{InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkMessage};
use rtnetlink::{Handle, LinkMessageBuilder, LinkUnspec};

use super::{Namespace, ifindex};
use crate::error::{Context, Result};
use crate::lab::{PortId, PortNo, limits};

/// A netlink connection that stays in the namespace it was opened in.
pub struct Netlink {
    pub(super) handle: Handle,
    connection: tokio::task::AbortHandle,
}

impl Drop for Netlink {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct PortState {
    pub carrier: bool,
    pub rx_packets: u64,
    pub tx_packets: u64,
}

impl Netlink {
    pub fn open(namespace: &Namespace) -> Result<Self> {
        let runtime = tokio::runtime::Handle::current();
        let opened = namespace.run(|| {
            let _inside = runtime.enter();
            rtnetlink::new_connection()
        });
        let (connection, handle, _) = opened.context("open a netlink socket")?;
        Ok(Self { handle, connection: tokio::spawn(connection).abort_handle() })
    }

    /// Makes a port here, with its far end in `panel`. The port has no carrier until the far end is raised.
    pub async fn add_port(&self, port: PortId, mtu: u16, panel: &Namespace) -> Result<()> {
        let far_end = LinkMessageBuilder::<LinkUnspec>::new()
            .name(format!("n{}p{}", port.node.0, port.port.0))
            .index(ifindex::of_far_end(port))
            .mtu((*limits::MTU.end()).into())
            .setns_by_fd(panel.as_fd().as_raw_fd());
        let veth = LinkMessageBuilder::<LinkUnspec>::new_with_info_kind(InfoKind::Veth)
            .name(port.port.to_string())
            .index(ifindex::of_port(port.port))
            .address(port.mac().0.to_vec())
            .mtu(mtu.into())
            .set_info_data(InfoData::Veth(InfoVeth::Peer(far_end.build())));
        self.handle.link().add(veth.build()).execute().await.context(format!("create the veth {}", port.port))?;
        self.set_up(ifindex::of_port(port.port), true).await
    }

    pub async fn set_up(&self, device: u32, up: bool) -> Result<()> {
        let link = LinkUnspec::new_with_index(device);
        let message = if up { link.up() } else { link.down() }.build();
        self.handle.link().set(message).execute().await.context("raise or lower a device")
    }

    pub async fn add_address(&self, device: u32, address: IpNet) -> Result<()> {
        let request = self.handle.address().add(device, address.addr(), address.prefix_len()).replace();
        request.execute().await.context(format!("add the address {address}"))
    }

    pub async fn port_states(&self) -> Result<BTreeMap<PortNo, PortState>> {
        let links: Vec<LinkMessage> = self.handle.link().get().execute().try_collect().await.context("list devices")?;
        Ok(links.iter().filter_map(|link| Some((ifindex::port_of(link.header.index)?, state_of(link)))).collect())
    }
}

fn state_of(link: &LinkMessage) -> PortState {
    let mut state = PortState { carrier: link.header.flags.contains(LinkFlags::LowerUp), ..PortState::default() };
    for attribute in &link.attributes {
        if let LinkAttribute::Stats64(stats) = attribute {
            (state.rx_packets, state.tx_packets) = (stats.rx_packets, stats.tx_packets);
        }
    }
    state
}
