//! Replies that are cached by the bytes of their call.

mod cache;
mod cacheability;
mod entry;
mod shared_fetch;

pub use cache::{LookupResult, ReplyCache};
pub use entry::{CachedReply, NEGATIVE_LIFETIME, ReadCall};
pub use shared_fetch::{SharedFetch, SharedFetches};
