//! Puts the agents into the packet path, or takes them out.

use futures::future::join_all;

use super::lab::{Lab, blocking};
use crate::engine::live::Sockets;
use crate::error::{Context, Result};
use crate::kernel::{features, nftables, ruleset};
use crate::lab::{NodeId, PortNo};

impl Lab {
    pub async fn set_agents(&self, wanted: bool) -> Result<()> {
        let state = self.state();
        if !wanted && !state.has_agents {
            return Ok(());
        }
        let method = *self.queueing.get_or_try_init(|| blocking(features::probe_queueing)).await?;
        // Sockets first: a queue that nobody reads drops its packets.
        for (id, live) in state.nodes.iter() {
            if !self.engine.with(|network| network.plane.is_attached(*id)) {
                let sockets = Sockets::open(&live.namespace, state.plan.node(*id))?;
                self.engine.with(|network| network.plane.attach(*id, sockets))?;
            }
        }
        self.engine.with(|network| network.plane.follow(&state.plan))?;
        self.update(|state| state.has_agents = wanted);
        let installs = state.nodes.iter().map(|(id, live)| {
            let (node, namespace) = (state.plan.node(*id), live.namespace.clone());
            let ports: Vec<PortNo> = node.ports.keys().copied().filter(|_| wanted).collect();
            let chains = ruleset::queueing(method, &ports, !node.is_switch());
            blocking(move || namespace.run(|| nftables::install(&chains)).context("install the agent's nftables rules"))
        });
        join_all(installs).await.into_iter().collect()
    }

    /// All at once, because each packet socket waits for an RCU grace period as it closes.
    pub async fn close_agents(&self, nodes: impl Iterator<Item = NodeId>) {
        let sockets: Vec<Sockets> =
            self.engine.with(|network| nodes.filter_map(|id| network.plane.detach(id)).collect());
        join_all(sockets.into_iter().map(|sockets| tokio::task::spawn_blocking(move || drop(sockets)))).await;
    }
}
