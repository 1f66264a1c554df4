//! How the lab is cabled right now, which need not be how it was planned.

use std::collections::BTreeMap;

use super::{Cable, Plan, PortId};
use crate::units::{BitRate, Metres};

/// A cable as seen from one of its ends.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Plug {
    pub peer: PortId,
    pub speed: BitRate,
    pub length: Metres,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Wiring {
    plugs: BTreeMap<PortId, Plug>,
}

impl Wiring {
    pub fn planned(plan: &Plan) -> Self {
        let mut wiring = Self::default();
        plan.cables.iter().for_each(|cable| wiring.insert(*cable));
        wiring
    }

    fn insert(&mut self, Cable { ends: [a, b], speed, length }: Cable) {
        for (end, peer) in [(a, b), (b, a)] {
            self.plugs.insert(end, Plug { peer, speed, length });
        }
    }

    /// The cable in this port, if the port has carrier.
    pub fn link(&self, port: PortId) -> Option<&Plug> {
        self.plugs.get(&port)
    }

    /// Every port that has carrier.
    pub fn links(&self) -> impl Iterator<Item = (PortId, &Plug)> {
        self.plugs.iter().map(|(port, plug)| (*port, plug))
    }
}
