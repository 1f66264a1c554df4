//! Other people's formats, in and out, and the lab file on its way out.

pub mod containerlab;
pub mod eos;
pub mod export;
pub mod linux;
pub mod pcapng;
pub mod save;
mod sonic;
pub mod yaml;
