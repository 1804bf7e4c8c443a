//! Negotiates and applies the GSSAPI security layer.

use std::io;

use bytes::{Bytes, BytesMut};

use super::gss::Context;
use crate::security::frames::{
    DEFAULT_BUFFER_SIZE, Frames, Layer, SecurityLayer, build_invalid_data_error,
};
use crate::security::{Protection, Result, SecurityError};

/// Each side's last message: the levels that it offers or selects, and its receive buffer size.
pub struct SecurityLayerOffer {
    /// A bit mask of protection levels.
    pub levels: u8,
    buffer_size: u32,
}

impl SecurityLayerOffer {
    pub fn new(levels: impl Iterator<Item = Protection>) -> Self {
        let levels = levels.fold(0, |bits, level| bits | Self::get_bit(level));
        let has_security_layer = levels != Self::get_bit(Protection::Authentication);
        Self {
            levels,
            buffer_size: if has_security_layer { DEFAULT_BUFFER_SIZE as u32 } else { 0 },
        }
    }

    fn get_bit(level: Protection) -> u8 {
        match level {
            Protection::Authentication => 1,
            Protection::Integrity => 2,
            Protection::Privacy => 4,
        }
    }

    pub fn contains(&self, level: Protection) -> bool {
        self.levels & Self::get_bit(level) != 0
    }

    pub fn wrap(&self, context: &mut Context) -> Result<Vec<u8>> {
        let [_, high, middle, low] = self.buffer_size.to_be_bytes();
        Ok(context.wrap(&[self.levels, high, middle, low], false)?.to_vec())
    }

    /// Also returns the authorization identity that follows a client's selection.
    pub fn unwrap(context: &mut Context, mut message: Vec<u8>) -> Result<(Self, Vec<u8>)> {
        let [levels, high, middle, low, ref authorization_id @ ..] =
            context.unwrap(&mut message, false)?[..]
        else {
            return Err(SecurityError::from_handshake(
                "GSSAPI: the security layer message is shorter than 4 bytes",
            ));
        };
        Ok((
            Self { levels, buffer_size: u32::from_be_bytes([0, high, middle, low]) },
            authorization_id.to_vec(),
        ))
    }

    /// Builds the layer for communicating with the peer that sent this offer.
    pub fn build_layer(
        &self,
        mut context: Context,
        protection: Protection,
    ) -> Result<SecurityLayer> {
        if protection == Protection::Authentication {
            return Ok((protection, Frames::new_unwrapped()));
        }
        let encrypts = protection == Protection::Privacy;
        let capacity = context
            .get_wrap_size_limit(self.buffer_size.min(DEFAULT_BUFFER_SIZE as u32), encrypts)?;
        if capacity == 0 {
            return Err(SecurityError::from_handshake(
                "GSSAPI: the peer's buffer is too small for a wrapped message",
            ));
        }
        Ok((protection, Frames::new_wrapped(GssLayer { context, encrypts, capacity })))
    }
}

struct GssLayer {
    context: Context,
    encrypts: bool,
    capacity: usize,
}

impl Layer for GssLayer {
    fn capacity(&self) -> usize {
        self.capacity
    }

    fn wrap(&mut self, plaintext: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        output.extend_from_slice(
            &self.context.wrap(plaintext, self.encrypts).map_err(io::Error::other)?,
        );
        Ok(())
    }

    fn unwrap(&mut self, mut wrapped: BytesMut) -> io::Result<Bytes> {
        let plaintext = self.context.unwrap(&mut wrapped, self.encrypts);
        plaintext
            .map(Bytes::from_owner)
            .map_err(|error| build_invalid_data_error(error.to_string()))
    }
}
