//! Expands `clos:` into nodes and cables, in the order that gives the documented port numbers.

use super::spec::ClosSpec;
use super::{Name, Role, limits};
use crate::error::{Result, error};
use crate::units::{BitRate, Metres};

#[derive(Default)]
pub struct Expansion {
    pub nodes: Vec<(Name, Role)>,
    pub cables: Vec<ClosCable>,
}

pub struct ClosCable {
    pub ends: [Name; 2],
    pub speed: Option<BitRate>,
    pub length: Option<Metres>,
}

pub fn expand(clos: &ClosSpec) -> Result<Expansion> {
    let per_leaf = clos.servers_per_leaf.unwrap_or(1);
    check_size(clos, per_leaf)?;
    let spine = |number: u32| Name::numbered("spine", number);
    let leaf = |number: u32| Name::numbered("leaf", number);
    let server = |number: u32| Name::numbered("server", number);

    let mut fabric = Expansion::default();
    fabric.nodes.extend((1..=clos.spines).map(|number| (spine(number), Role::Spine)));
    fabric.nodes.extend((1..=clos.leaves).map(|number| (leaf(number), Role::Leaf)));
    fabric.nodes.extend((1..=clos.leaves * per_leaf).map(|number| (server(number), Role::Host)));
    for l in 1..=clos.leaves {
        let uplink = |s: u32| ClosCable { ends: [leaf(l), spine(s)], speed: clos.speed, length: clos.length };
        fabric.cables.extend((1..=clos.spines).map(uplink));
        fabric.cables.extend((1..=per_leaf).map(|n| ClosCable {
            ends: [leaf(l), server((l - 1) * per_leaf + n)],
            speed: clos.server_speed.or(clos.speed),
            length: clos.server_length.or(clos.length),
        }));
    }
    Ok(fabric)
}

/// Refuses by arithmetic, before anything is allocated.
fn check_size(clos: &ClosSpec, per_leaf: u32) -> Result<()> {
    let (spines, leaves, per_leaf) = (u64::from(clos.spines), u64::from(clos.leaves), u64::from(per_leaf));
    if leaves == 0 {
        return Err(error!("a Clos needs at least one leaf").at(&["leaves"]));
    }
    if spines == 0 && leaves > 1 {
        return Err(error!("{leaves} leaves need at least one spine to join them").at(&["spines"]));
    }
    let sizes = [
        ("nodes", spines + leaves + leaves * per_leaf, limits::NODES),
        ("ports on a leaf", spines + per_leaf, limits::PORTS_PER_NODE.into()),
        ("ports on a spine", leaves, limits::PORTS_PER_NODE.into()),
    ];
    match sizes.into_iter().find(|(_, count, limit)| count > limit) {
        Some((what, count, limit)) => Err(error!("this Clos has {count} {what}; the limit is {limit}")),
        None => Ok(()),
    }
}
