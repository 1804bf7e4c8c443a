//! Finds the end of a value as its bytes arrive, without copying or allocating for its contents.

use smallvec::SmallVec;

use super::token::{Cursor, Kind, ParseError};
use super::{MAX_DEPTH, Protocol, WireError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The number of input bytes that belong to the value. Unless the value is `done`, the
    /// remaining bytes are an incomplete token, and the next input must start with them.
    pub consumed: usize,
    pub done: bool,
}

#[derive(Clone, Copy, Debug)]
enum Container {
    Struct,
    /// The kinds alternate, so that one state serves both lists and maps.
    Items {
        kinds: [Kind; 2],
        remaining: u32,
    },
}

#[derive(Debug)]
pub struct Scanner {
    protocol: Protocol,
    innermost: Container,
    enclosing: SmallVec<Container, 10>,
    /// The number of bytes of a string or scalar that remain to be skipped.
    skip_length: usize,
}

impl Scanner {
    pub fn new(protocol: Protocol, kind: Kind) -> Self {
        let innermost = Container::Items { kinds: [kind; 2], remaining: 1 };
        Self { protocol, innermost, enclosing: SmallVec::new(), skip_length: 0 }
    }

    /// Returns a lower bound of the number of bytes that the value needs beyond those consumed.
    pub fn get_min_remaining(&self) -> usize {
        match self.innermost {
            Container::Struct => self.skip_length,
            Container::Items { remaining, .. } => self.skip_length + remaining as usize,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Result<Progress, WireError> {
        // Two calls, so that each protocol gets a loop with the other's branches compiled out.
        match self.protocol {
            Protocol::Binary => self.scan_input(Protocol::Binary, bytes),
            Protocol::Compact => self.scan_input(Protocol::Compact, bytes),
        }
    }

    #[inline(always)]
    fn scan_input(&mut self, protocol: Protocol, bytes: &[u8]) -> Result<Progress, WireError> {
        let mut cursor = Cursor { protocol, rest: bytes };
        let mut skip_length = self.skip_length;
        loop {
            if cursor.take(skip_length).is_err() {
                self.skip_length = skip_length - cursor.rest.len();
                return Ok(Progress { consumed: bytes.len(), done: false });
            }
            let consumed = bytes.len() - cursor.rest.len();
            match self.scan_token(&mut cursor) {
                Ok(Some(payload_length)) => skip_length = payload_length,
                Err(ParseError::Invalid(error)) => return Err(error),
                end => {
                    self.skip_length = 0;
                    return Ok(Progress { consumed, done: end.is_ok() });
                }
            }
        }
    }

    /// Reads up to the next payload and returns its length, or `None` when the value has ended.
    /// Changes no state unless it succeeds.
    #[inline(always)]
    fn scan_token(&mut self, cursor: &mut Cursor<'_>) -> Result<Option<usize>, ParseError> {
        let kind = match self.innermost {
            Container::Struct => cursor.read_field_header(0)?.map(|(_, kind)| kind),
            Container::Items { remaining: 0, .. } => None,
            Container::Items { kinds, remaining } => Some(kinds[remaining as usize & 1]),
        };
        let Some(kind) = kind else {
            return Ok(self.enclosing.pop().map(|parent| {
                self.innermost = parent;
                0
            }));
        };
        let (payload_length, nested) = match kind {
            Kind::Struct => (0, Some(Container::Struct)),
            Kind::List | Kind::Set => {
                let (kind, size) = cursor.read_list_header()?;
                (0, Some(Container::Items { kinds: [kind; 2], remaining: size as u32 }))
            }
            Kind::Map => {
                let (kinds, size) = cursor.read_map_header()?;
                (0, Some(Container::Items { kinds, remaining: 2 * size as u32 }))
            }
            _ => (read_payload_length(cursor, kind)?, None),
        };
        if let Container::Items { remaining, .. } = &mut self.innermost {
            *remaining -= 1;
        }
        if let Some(nested) = nested {
            if self.enclosing.len() == MAX_DEPTH {
                return Err(ParseError::Invalid(WireError::TooDeep));
            }
            self.enclosing.push(std::mem::replace(&mut self.innermost, nested));
        }
        Ok(Some(payload_length))
    }
}

/// Reads a scalar up to its payload, and returns the payload's length.
#[inline(always)]
fn read_payload_length(cursor: &mut Cursor<'_>, kind: Kind) -> Result<usize, ParseError> {
    Ok(match kind {
        Kind::Bytes => cursor.read_length()?,
        Kind::I16 | Kind::I32 | Kind::I64 => cursor.read_integer(kind).map(|_| 0)?,
        Kind::Bool | Kind::Byte => 1,
        Kind::Double => 8,
        Kind::Uuid => 16,
        _ => 0,
    })
}

/// Returns the length of the complete value at the start of `bytes`.
#[inline]
pub(super) fn measure_value(protocol: Protocol, kind: Kind, bytes: &[u8]) -> Option<usize> {
    if matches!(kind, Kind::Struct | Kind::List | Kind::Set | Kind::Map) {
        let progress = Scanner::new(protocol, kind).feed(bytes).ok()?;
        return progress.done.then_some(progress.consumed);
    }
    let mut cursor = Cursor { protocol, rest: bytes };
    let payload_length = read_payload_length(&mut cursor, kind).ok()?;
    cursor.take(payload_length).ok()?;
    Some(bytes.len() - cursor.rest.len())
}
