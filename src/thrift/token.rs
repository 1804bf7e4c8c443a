//! Reads the tokens of both protocols: scalars, lengths, and field and container headers.

use super::{Protocol, WireError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    /// The compact protocol stores a boolean field's value in the field header.
    InlineBool(bool),
    Byte,
    I16,
    I32,
    I64,
    Double,
    Bytes,
    Uuid,
    Struct,
    Map,
    Set,
    List,
}

/// Why a token could not be read.
#[derive(Clone, Copy, Debug)]
pub(super) enum ParseError {
    /// The input ends inside the token.
    Incomplete,
    Invalid(WireError),
}

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub protocol: Protocol,
    pub rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn read_array<const N: usize>(&mut self) -> Result<[u8; N], ParseError> {
        let (head, rest) = self.rest.split_first_chunk().ok_or(ParseError::Incomplete)?;
        self.rest = rest;
        Ok(*head)
    }

    #[inline(always)]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], ParseError> {
        self.rest.split_off(..count).ok_or(ParseError::Incomplete)
    }

    #[inline(always)]
    pub fn read_byte(&mut self) -> Result<u8, ParseError> {
        self.read_array().map(|[byte]| byte)
    }

    #[inline(always)]
    pub fn read_varint(&mut self) -> Result<u64, ParseError> {
        let mut value = 0;
        for shift in (0..70).step_by(7) {
            let byte = self.read_byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(ParseError::Invalid(WireError::Range))
    }

    /// Reads an `I16`, `I32` or `I64`.
    #[inline(always)]
    pub fn read_integer(&mut self, kind: Kind) -> Result<i64, ParseError> {
        Ok(match (self.protocol, kind) {
            (Protocol::Compact, _) => {
                let zigzag = self.read_varint()?;
                (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
            }
            (Protocol::Binary, Kind::I16) => i16::from_be_bytes(self.read_array()?).into(),
            (Protocol::Binary, Kind::I32) => i32::from_be_bytes(self.read_array()?).into(),
            (Protocol::Binary, _) => i64::from_be_bytes(self.read_array()?),
        })
    }

    /// Reads the length of a string or the size of a container.
    #[inline(always)]
    pub fn read_length(&mut self) -> Result<usize, ParseError> {
        let length = match self.protocol {
            Protocol::Binary => u32::from_be_bytes(self.read_array()?).into(),
            Protocol::Compact => self.read_varint()?,
        };
        if length > i32::MAX as u64 {
            return Err(ParseError::Invalid(WireError::Range));
        }
        Ok(length as usize)
    }

    /// Reads the next field's id and kind, or `None` at the end of the struct.
    #[inline(always)]
    pub fn read_field_header(
        &mut self,
        previous_id: i16,
    ) -> Result<Option<(i16, Kind)>, ParseError> {
        let byte = self.read_byte()?;
        if byte == 0 {
            return Ok(None);
        }
        let (kind, delta) = match (self.protocol, byte & 0x0f) {
            (Protocol::Binary, _) => (self.parse_kind(byte)?, 0),
            (Protocol::Compact, code @ (1 | 2)) => (Kind::InlineBool(code == 1), byte >> 4),
            (Protocol::Compact, code) => (self.parse_kind(code)?, byte >> 4),
        };
        let id = match delta {
            0 => self.read_integer(Kind::I16)? as i16,
            _ => previous_id.wrapping_add(delta.into()),
        };
        Ok(Some((id, kind)))
    }

    /// Reads the element kind and size of a list or set.
    #[inline(always)]
    pub fn read_list_header(&mut self) -> Result<(Kind, usize), ParseError> {
        let byte = self.read_byte()?;
        let (code, size) = match (self.protocol, byte >> 4) {
            (Protocol::Binary, _) => (byte, self.read_length()?),
            (Protocol::Compact, 15) => (byte & 0x0f, self.read_length()?),
            (Protocol::Compact, size) => (byte & 0x0f, size.into()),
        };
        // Some writers give an empty container no element type.
        Ok((if size == 0 { Kind::Byte } else { self.parse_kind(code)? }, size))
    }

    /// Reads the key kind, value kind and size of a map.
    #[inline(always)]
    pub fn read_map_header(&mut self) -> Result<([Kind; 2], usize), ParseError> {
        let ([key, value], size) = match self.protocol {
            Protocol::Binary => (self.read_array()?, self.read_length()?),
            Protocol::Compact => match self.read_length()? {
                0 => ([0, 0], 0),
                size => (self.read_byte().map(|kinds| [kinds >> 4, kinds & 0x0f])?, size),
            },
        };
        if size == 0 {
            return Ok(([Kind::Byte; 2], 0));
        }
        Ok(([self.parse_kind(key)?, self.parse_kind(value)?], size))
    }

    #[inline(always)]
    fn parse_kind(&self, code: u8) -> Result<Kind, ParseError> {
        use Protocol::{Binary, Compact};
        Ok(match (self.protocol, code) {
            (Binary, 2) | (Compact, 1 | 2) => Kind::Bool,
            (_, 3) => Kind::Byte,
            (Binary, 4) | (Compact, 7) => Kind::Double,
            (Binary, 6) | (Compact, 4) => Kind::I16,
            (Binary, 8) | (Compact, 5) => Kind::I32,
            (Binary, 10) | (Compact, 6) => Kind::I64,
            (Binary, 11) | (Compact, 8) => Kind::Bytes,
            (_, 12) => Kind::Struct,
            (Binary, 13) | (Compact, 11) => Kind::Map,
            (Binary, 14) | (Compact, 10) => Kind::Set,
            (Binary, 15) | (Compact, 9) => Kind::List,
            (Binary, 16) | (Compact, 13) => Kind::Uuid,
            _ => return Err(ParseError::Invalid(WireError::ValueKind(code))),
        })
    }
}
