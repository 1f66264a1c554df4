//! From a lab file to a checked plan: nodes, ports, cables, addresses and QoS. Nothing here does I/O.

mod addresses;
mod clos;
pub mod limits;
mod names;
mod plan;
pub mod qos;
pub mod routes;
mod source;
pub mod spec;
mod topology;
mod wiring;

pub use names::{Name, NodeId, PortId, PortNo, PortRef};
pub use plan::{Cable, Node, Plan, Port, PortUse};
pub use source::Source;
pub use spec::{Role, Routing};
pub use wiring::Wiring;

#[cfg(test)]
pub mod tests;
