//! Brings the patch panel in line with a wiring.

use std::sync::Arc;
use std::time::Duration;

use super::lab::{Lab, State};
use crate::error::Result;
use crate::lab::{PortId, Wiring, routes};

impl Lab {
    pub async fn rewire(&self, wiring: Wiring) -> Result<()> {
        let wiring = Arc::new(wiring);
        self.update_agents(|state| state.wiring = wiring.clone());
        for (port, plug) in wiring.links() {
            self.panel.redirect(port, plug.peer).await?;
        }
        for (port, _) in wiring.links() {
            self.panel.set_carrier(port, true).await?;
        }
        tokio::spawn(hasten_peering(self.state(), wiring.links().map(|(port, _)| port).collect()));
        Ok(())
    }
}

/// Solicits a router advertisement on each new cable, one end after the other so that the two do not collide.
pub async fn hasten_peering(state: State, mut ports: Vec<PortId>) {
    const GAP: Duration = Duration::from_millis(20);
    ports.retain(|port| state.plan.routing.uses_bgp() && routes::carries_session(&state.plan, &state.wiring, *port));
    for lower_end in [true, false] {
        tokio::time::sleep(GAP).await;
        for port in
            ports.iter().filter(|port| state.wiring.link(**port).is_some_and(|plug| (**port < plug.peer) == lower_end))
        {
            // Should this fail, the next periodic advertisement does the same.
            state.nodes[&port.node].solicitor.solicit(port.port).ok();
        }
    }
}
