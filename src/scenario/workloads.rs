//! Who sends to whom, when and how much, for each pattern of a flow.

use super::end::End;
use crate::error::{Result, error};
use crate::lab::spec::{FlowSpec, Pattern, Sizes};
use crate::lab::{Plan, limits};
use crate::units::{Bytes, Ratio, Time};

#[derive(Clone, Copy)]
pub struct Transfer {
    pub from: End,
    pub to: End,
    pub start: Time,
    pub size: Option<Bytes>,
    /// In a ring: its unit of data, and the transfer that passes it on.
    pub chunk: Option<(Bytes, usize)>,
}

/// `span` is how long random flows keep arriving.
pub fn transfers(
    plan: &Plan,
    spec: &FlowSpec,
    [senders, receivers]: [&[End]; 2],
    span: Time,
    random: &mut fastrand::Rng,
) -> Result<Vec<Transfer>> {
    if spec.pattern != Pattern::Random && (spec.load.is_some() || spec.sizes.is_some()) {
        return Err(error!("`load` and `sizes` need `pattern: random`"));
    }
    if matches!(spec.pattern, Pattern::Permutation | Pattern::AllReduce) && senders != receivers {
        return Err(error!("the hosts of `from` send to each other in this pattern; leave `to` out").at(&["to"]));
    }
    let plain = |from: &End, to: &End| Transfer {
        from: *from,
        to: *to,
        start: spec.start.unwrap_or_default(),
        size: spec.size,
        chunk: None,
    };
    let mut transfers: Vec<Transfer> = match spec.pattern {
        Pattern::Each if senders.len() * receivers.len() > limits::STREAMS + senders.len() => return Err(too_many()),
        Pattern::Each => senders.iter().flat_map(|from| receivers.iter().map(move |to| plain(from, to))).collect(),
        Pattern::Permutation => {
            let mut order = senders.to_vec();
            random.shuffle(&mut order);
            let mut ring: Vec<Transfer> =
                order.iter().zip(order.iter().cycle().skip(1)).map(|(from, to)| plain(from, to)).collect();
            ring.sort_by_key(|transfer| transfer.from.node);
            ring
        }
        Pattern::AllReduce => {
            let size = spec.size.filter(|_| spec.streams.is_none_or(|streams| streams == 1));
            let (size, ranks) =
                (size.ok_or_else(|| error!("an all-reduce needs a `size`, and has one stream"))?, senders.len());
            if senders.iter().map(|end| end.node).collect::<std::collections::BTreeSet<_>>().len() < ranks {
                return Err(error!("a host can be in an all-reduce only once"));
            }
            // Each rank passes on 2(n-1) chunks: n-1 to reduce, and n-1 to gather.
            let chunk = Bytes(size.0.div_ceil(ranks.max(1) as u64).max(16));
            let size = Some(chunk * (2 * ranks.saturating_sub(1) as u64));
            let step = |(rank, next): (usize, usize)| Transfer {
                size,
                chunk: Some((chunk, next)),
                ..plain(&senders[rank], &senders[next])
            };
            (0..ranks).map(|rank| (rank, (rank + 1) % ranks)).map(step).collect()
        }
        Pattern::Random => arrivals(plan, spec, [senders, receivers], span, random)?,
    };
    transfers.retain(|transfer| transfer.from.node != transfer.to.node);
    Ok(transfers)
}

pub fn too_many() -> crate::error::Error {
    error!("a test has from 1 to {} streams", limits::STREAMS)
}

/// A Poisson process at each sender, which offers `load` times its link's rate.
fn arrivals(
    plan: &Plan,
    spec: &FlowSpec,
    [senders, receivers]: [&[End]; 2],
    span: Time,
    random: &mut fastrand::Rng,
) -> Result<Vec<Transfer>> {
    let Ratio(load) = spec.load.unwrap_or(Ratio(0.5));
    if !(0.001..=1.0).contains(&load) {
        return Err(error!("`load` is a share of the link, such as 0.5 or 50%").at(&["load"]));
    }
    let curve = Curve::of(&spec.sizes.clone().unwrap_or_default()).map_err(|error| error.at(&["sizes"]))?;
    let (mean, begin, mut transfers) =
        (spec.size.map_or(curve.mean(), |size| size.0 as f64), spec.start.unwrap_or_default(), Vec::new());
    for from in senders {
        let others: Vec<&End> = receivers.iter().filter(|to| to.node != from.node).collect();
        let speed: u64 = plan.node(from.node).ports.values().map(|port| port.speed.0).sum();
        let (gap, mut at) = (mean * 8e12 / (load * speed as f64), 0.0);
        while let Some(to) = random.choice(&others) {
            at -= gap * (1.0 - random.f64()).ln();
            if at >= span.0 as f64 {
                break;
            }
            let size = spec.size.unwrap_or_else(|| curve.draw(random));
            transfers.push(Transfer {
                from: *from,
                to: **to,
                start: begin + Time(at as u64),
                size: Some(size),
                chunk: None,
            });
            if transfers.len() > limits::STREAMS {
                return Err(too_many());
            }
        }
    }
    Ok(transfers)
}

/// Points of size and cumulative share from the origin on, joined by straight lines.
struct Curve(Vec<[f64; 2]>);

impl Curve {
    fn of(sizes: &Sizes) -> Result<Self> {
        let points: Vec<[f64; 2]> =
            [[0.0; 2]].into_iter().chain(sizes.0.iter().map(|(size, share)| [size.0 as f64, share.0])).collect();
        let rises = points.windows(2).all(|pair| pair[0][0] < pair[1][0] && pair[0][1] <= pair[1][1]);
        match points.last() {
            Some([_, 1.0]) if rises => Ok(Self(points)),
            _ => Err(error!("sizes and their shares must rise, and end at 100%")),
        }
    }

    fn mean(&self) -> f64 {
        self.0.windows(2).map(|pair| (pair[0][0] + pair[1][0]) / 2.0 * (pair[1][1] - pair[0][1])).sum()
    }

    fn draw(&self, random: &mut fastrand::Rng) -> Bytes {
        let share = random.f64();
        let above = self.0.partition_point(|point| point[1] <= share);
        let ([x0, y0], [x1, y1]) = (self.0[above - 1], self.0[above]);
        Bytes((x0 + (x1 - x0) * (share - y0) / (y1 - y0)).max(16.0) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drawn_sizes_have_the_curves_mean() {
        let (curve, mut random) = (Curve::of(&Sizes::default()).unwrap(), fastrand::Rng::with_seed(1));
        let drawn = (0..200_000).map(|_| curve.draw(&mut random).0).sum::<u64>() as f64 / 200_000.0;
        assert!(
            (curve.mean() - 1_711_250.0).abs() < 1.0 && (drawn / curve.mean() - 1.0).abs() < 0.02,
            "{drawn} {}",
            curve.mean()
        );
    }
}
