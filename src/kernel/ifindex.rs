//! Interface indexes follow from port numbers. The two ends of a veth never share one, because the kernel then
//! delays their link events by up to a second.

use crate::lab::{PortId, PortNo, limits};

pub const LOOPBACK: u32 = 1;
const FIRST_PORT: u32 = 1000;
const FIRST_FAR_END: u32 = 100_000;

pub fn of_port(port: PortNo) -> u32 {
    FIRST_PORT + u32::from(port.0)
}

pub fn port_of(ifindex: u32) -> Option<PortNo> {
    let number = ifindex.checked_sub(FIRST_PORT)?;
    (1..=limits::PORTS_PER_NODE.into()).contains(&number).then_some(PortNo(number as u16))
}

/// The index, in the patch panel, of a port's far end.
pub fn of_far_end(port: PortId) -> u32 {
    FIRST_FAR_END + (u32::from(port.node.0) << 8 | u32::from(port.port.0))
}
