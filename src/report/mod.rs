//! What commands report: the types that are their JSON, and the same as text.

mod outcome;
mod outcome_text;
mod ports;
mod status;
mod summary;
mod table;

pub use outcome::{Check, Clock, DropRecord, FlowReport, Outcome, ReceiverReport, Totals};
pub use ports::{Counters, PortReport};
pub use status::{CableStatus, DaemonStatus, LabListing, NodeStatus, SessionStatus, Status};
pub use summary::Summary;
pub use table::{Table, counted, grouped};

/// The version of every JSON document. Fields are only ever added.
pub const SCHEMA: u32 = 1;
