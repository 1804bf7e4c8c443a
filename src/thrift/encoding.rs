//! The protocol and framing of a connection.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Binary,
    Compact,
}

/// The message format of one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Encoding {
    pub protocol: Protocol,
    pub framed: bool,
}

impl Encoding {
    /// Every encoding, the most common first.
    pub const ALL: [Self; 4] = [
        Self { protocol: Protocol::Binary, framed: false },
        Self { protocol: Protocol::Binary, framed: true },
        Self { protocol: Protocol::Compact, framed: false },
        Self { protocol: Protocol::Compact, framed: true },
    ];
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let framing = if self.framed { "framed" } else { "unframed" };
        match self.protocol {
            Protocol::Binary => write!(f, "{framing} binary"),
            Protocol::Compact => write!(f, "{framing} compact"),
        }
    }
}
