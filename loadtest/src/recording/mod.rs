//! Records the calls of real clients, and replays them.

mod file;
mod redact;
mod relay;
mod replay;

pub use relay::{Recorder, Summary};
pub use replay::Replay;
