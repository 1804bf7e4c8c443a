//! DIGEST-MD5's integrity and privacy layers, on the client side (RFC 2831, 2.3 and 2.4).

use std::io;

use bytes::{Bytes, BytesMut};
use cbc::cipher::{Array, BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use des::TdesEde2;
use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};

use crate::security::Protection;
use crate::security::frames::{DEFAULT_BUFFER_SIZE, Layer, build_invalid_data_error};

const MAC_SIZE: usize = 10;
const BLOCK_SIZE: usize = 8;
/// A version and a sequence number.
const TRAILER_SIZE: usize = 6;

pub struct DigestLayer {
    sending: Direction<cbc::Encryptor<TdesEde2>>,
    receiving: Direction<cbc::Decryptor<TdesEde2>>,
    capacity: usize,
}

struct Direction<C> {
    signer: Hmac<Md5>,
    sequence: u32,
    /// The CBC state carries over from one frame to the next.
    cipher: Option<C>,
}

impl<C: KeyIvInit> Direction<C> {
    fn new(session_key: &[u8; 16], name: &str, protection: Protection) -> Self {
        let derive_key =
            |label: String| compute_md5(&[session_key, &label, &" key magic constant"]);
        let signing_key = derive_key(format!("Digest session key to {name} signing"));
        let cipher = (protection == Protection::Privacy).then(|| {
            let sealing_key = derive_key(format!("Digest H(A1) to {name} sealing"));
            C::new_from_slices(&expand_des_keys(sealing_key), &sealing_key[8..])
                .expect("the key and IV sizes are constant")
        });
        let signer = Hmac::new_from_slice(&signing_key).expect("HMAC accepts any key length");
        Self { signer, sequence: 0, cipher }
    }

    /// Returns the MAC and the trailer of the next message, and advances the sequence number.
    fn sign(&mut self, plaintext: &[u8]) -> (Hmac<Md5>, [u8; TRAILER_SIZE]) {
        let sequence @ [a, b, c, d] = self.sequence.to_be_bytes();
        self.sequence = self.sequence.wrapping_add(1);
        (self.signer.clone().chain_update(sequence).chain_update(plaintext), [0, 1, a, b, c, d])
    }
}

pub fn compute_md5(parts: &[&dyn AsRef<[u8]>]) -> [u8; 16] {
    parts.iter().fold(Md5::new(), |hash, part| hash.chain_update(part.as_ref())).finalize().into()
}

/// Expands the first 112 bits into two DES keys, with each byte's parity bit cleared.
fn expand_des_keys(bits: [u8; 16]) -> [u8; 16] {
    std::array::from_fn(|index| (u128::from_be_bytes(bits) >> (120 - 7 * index)) as u8 & 0xfe)
}

impl DigestLayer {
    pub fn new(session_key: &[u8; 16], protection: Protection, peer_buffer_size: usize) -> Self {
        Self {
            sending: Direction::new(session_key, "client-to-server", protection),
            receiving: Direction::new(session_key, "server-to-client", protection),
            capacity: peer_buffer_size
                .min(DEFAULT_BUFFER_SIZE)
                .saturating_sub(BLOCK_SIZE + MAC_SIZE + TRAILER_SIZE)
                .max(1),
        }
    }

    fn decode_frame(&mut self, mut frame: BytesMut) -> Option<Bytes> {
        let trailer = frame.split_off(frame.len().checked_sub(TRAILER_SIZE)?);
        let mut padding = 0;
        if let Some(cipher) = &mut self.receiving.cipher {
            let (blocks, []) = Array::slice_as_chunks_mut(&mut frame) else { return None };
            cipher.decrypt_blocks(blocks);
            padding = usize::from(frame[frame.len().checked_sub(MAC_SIZE + 1)?]);
        }
        let signature = frame.split_off(frame.len().checked_sub(MAC_SIZE)?);
        frame.truncate(frame.len().saturating_sub(padding));
        let (expected, expected_trailer) = self.receiving.sign(&frame);
        expected.verify_truncated_left(&signature).ok()?;
        (trailer[..] == expected_trailer).then(|| frame.freeze())
    }
}

impl Layer for DigestLayer {
    fn capacity(&self) -> usize {
        self.capacity
    }

    fn wrap(&mut self, plaintext: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        let (signature, trailer) = self.sending.sign(plaintext);
        let start = output.len();
        output.reserve(plaintext.len() + BLOCK_SIZE + MAC_SIZE + TRAILER_SIZE);
        output.extend_from_slice(plaintext);
        if self.sending.cipher.is_some() {
            let padding = BLOCK_SIZE - (plaintext.len() + MAC_SIZE) % BLOCK_SIZE;
            output.resize(output.len() + padding, padding as u8);
        }
        output.extend_from_slice(&signature.finalize().into_bytes()[..MAC_SIZE]);
        if let Some(cipher) = &mut self.sending.cipher {
            cipher.encrypt_blocks(Array::slice_as_chunks_mut(&mut output[start..]).0);
        }
        output.extend(trailer);
        Ok(())
    }

    fn unwrap(&mut self, wrapped: BytesMut) -> io::Result<Bytes> {
        self.decode_frame(wrapped)
            .ok_or_else(|| build_invalid_data_error("a SASL frame was altered or is out of order"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a layer that can unwrap its own output.
    fn build_loopback_layer(protection: Protection) -> DigestLayer {
        let mut layer = DigestLayer::new(&[7; 16], protection, DEFAULT_BUFFER_SIZE);
        layer.receiving = Direction::new(&[7; 16], "client-to-server", protection);
        layer
    }

    #[test]
    fn altered_truncated_and_replayed_frames_fail_to_unwrap() {
        for protection in [Protection::Integrity, Protection::Privacy] {
            let mut frame = Vec::new();
            let mut layer = build_loopback_layer(protection);
            layer.wrap(b"get_table", &mut frame).unwrap();
            assert_eq!(layer.unwrap(frame[..].into()).unwrap(), b"get_table"[..]);
            assert!(layer.unwrap(frame[..].into()).is_err());
            for index in 0..frame.len() {
                let mut altered = BytesMut::from(&frame[..]);
                altered[index] ^= 1;
                assert!(build_loopback_layer(protection).unwrap(altered).is_err());
                assert!(build_loopback_layer(protection).unwrap(frame[..index].into()).is_err());
            }
        }
    }
}
