//! The patch panel: a hidden namespace with the far end of every port. A cable is two redirects between far ends,
//! so a port keeps its identity however it is cabled.

use std::sync::Arc;

use super::links::Netlink;
use super::{Namespace, ifindex, sysctl};
use crate::error::{Context, Result};
use crate::lab::PortId;

const REDIRECT_PRIORITY: u16 = 10;
const ALL_PROTOCOLS: u16 = (libc::ETH_P_ALL as u16).to_be();

pub struct Panel {
    pub namespace: Arc<Namespace>,
    netlink: Netlink,
}

impl Panel {
    pub async fn create() -> Result<Self> {
        let namespace = Namespace::create().context("create a network namespace")?;
        namespace.run(sysctl::prepare_panel).context("prepare the patch panel")?;
        let netlink = Netlink::open(&namespace)?;
        netlink.set_up(ifindex::LOOPBACK, true).await?;
        Ok(Self { namespace: Arc::new(namespace), netlink })
    }

    /// Readies the far end of a new port for redirects.
    pub async fn adopt(&self, port: PortId) -> Result<()> {
        let request = self.netlink.handle.qdisc().add(ifindex::of_far_end(port) as i32).ingress();
        request.execute().await.context("add an ingress qdisc")
    }

    /// Sends whatever leaves `from` into `to`.
    pub async fn redirect(&self, from: PortId, to: PortId) -> Result<()> {
        let mut filters = self.netlink.handle.traffic_filter(ifindex::of_far_end(from) as i32);
        let filter = filters.add().ingress().priority(REDIRECT_PRIORITY).protocol(ALL_PROTOCOLS);
        let request = filter.redirect(ifindex::of_far_end(to)).context("describe a redirect")?;
        request.execute().await.context("add a u32 filter with a mirred action")
    }

    pub async fn set_carrier(&self, port: PortId, carrier: bool) -> Result<()> {
        self.netlink.set_up(ifindex::of_far_end(port), carrier).await
    }
}
