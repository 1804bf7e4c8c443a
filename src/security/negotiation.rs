//! The messages of Thrift's SASL handshake: a status byte, a length and a payload.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zeroize::Zeroizing;

use super::error::sanitize_message;
use super::{Result, SecurityError};
use crate::thrift::Transport;

pub const GSSAPI: &[u8] = b"GSSAPI";
pub const DIGEST_MD5: &[u8] = b"DIGEST-MD5";
pub const PLAIN: &[u8] = b"PLAIN";

/// Twice the largest ticket that Active Directory issues.
const MAX_PAYLOAD_SIZE: usize = 128 * 1024;
/// SASL's limit on the length of a mechanism name.
const MAX_MECHANISM_LENGTH: usize = 20;
const HEADER_SIZE: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Start = 1,
    Ok = 2,
    Bad = 3,
    Error = 4,
    Complete = 5,
}

pub async fn send_message(
    transport: &mut impl Transport,
    status: Status,
    payload: &[u8],
) -> Result<()> {
    send_messages(transport, &[(status, payload)]).await
}

/// Sends the mechanism name and the initial response.
pub async fn send_start(
    transport: &mut impl Transport,
    mechanism: &[u8],
    status: Status,
    response: &[u8],
) -> Result<()> {
    send_messages(transport, &[(Status::Start, mechanism), (status, response)]).await
}

async fn send_messages(transport: &mut impl Transport, messages: &[(Status, &[u8])]) -> Result<()> {
    let size = messages.iter().map(|(_, payload)| HEADER_SIZE + payload.len()).sum();
    let mut bytes = Zeroizing::new(Vec::with_capacity(size));
    for (status, payload) in messages {
        bytes.push(*status as u8);
        bytes.extend((payload.len() as u32).to_be_bytes());
        bytes.extend_from_slice(payload);
    }
    transport.write_all(&bytes).await?;
    Ok(transport.flush().await?)
}

/// Returns the mechanism that the client requests.
pub async fn receive_start(transport: &mut impl Transport) -> Result<Vec<u8>> {
    let mut header = [0; HEADER_SIZE];
    let count = transport.read(&mut header).await?;
    let reason = match header[0] {
        _ if count == 0 => return Err(SecurityError::ClosedBeforeHandshake),
        status if status == Status::Start as u8 => {
            transport.read_exact(&mut header[count..]).await?;
            return read_payload(transport, header, MAX_MECHANISM_LENGTH).await;
        }
        0x16 => "received a TLS handshake, but this port uses SASL without TLS",
        0x00 | 0x80 | 0x82 => {
            "received a Thrift call without SASL, but this port requires authentication: \
             set hive.metastore.sasl.enabled=true in the client"
        }
        _ => "the received data is not a SASL handshake",
    };
    Err(SecurityError::from_handshake(reason))
}

/// Returns `Ok` or `Complete` with its payload.
pub async fn receive_message(transport: &mut impl Transport) -> Result<(Status, Vec<u8>)> {
    let mut header = [0; HEADER_SIZE];
    transport.read_exact(&mut header).await?;
    let statuses = [Status::Ok, Status::Complete, Status::Bad, Status::Error];
    match statuses.into_iter().find(|&status| status as u8 == header[0]) {
        Some(Status::Bad | Status::Error) => Err(SecurityError::AuthenticationFailed(
            sanitize_message(&read_payload(transport, header, MAX_PAYLOAD_SIZE).await?),
        )),
        Some(status) => Ok((status, read_payload(transport, header, MAX_PAYLOAD_SIZE).await?)),
        None if header[0] == 0x15 => Err(SecurityError::from_handshake("the peer expects TLS")),
        None => Err(SecurityError::from_handshake("the peer does not use SASL")),
    }
}

/// Returns the payload of the server's final message, whose status must be `Complete`.
pub async fn receive_final_status(transport: &mut impl Transport) -> Result<Vec<u8>> {
    match receive_message(transport).await? {
        (Status::Complete, payload) => Ok(payload),
        _ => Err(SecurityError::from_handshake(
            "expected SASL status COMPLETE from the server, but received OK",
        )),
    }
}

/// Reads exactly the payload, because frames may follow it.
async fn read_payload(
    transport: &mut impl Transport,
    [_, length @ ..]: [u8; HEADER_SIZE],
    limit: usize,
) -> Result<Vec<u8>> {
    let length = u32::from_be_bytes(length) as usize;
    if length > limit {
        return Err(SecurityError::from_handshake(format!(
            "a SASL message of {length} bytes is over the limit of {limit}"
        )));
    }
    let mut payload = Vec::with_capacity(length.min(2048));
    transport.take(length as u64).read_to_end(&mut payload).await?;
    if payload.len() < length { Err(SecurityError::Closed) } else { Ok(payload) }
}

/// Sends the reason for a failed handshake to the peer, if possible, and returns `result`.
pub async fn report_failure<T>(transport: &mut impl Transport, result: Result<T>) -> Result<T> {
    let reason = match &result {
        Err(SecurityError::Handshake(reason)) => reason,
        // The library's message may disclose the keytab's path and principals.
        Err(SecurityError::Kerberos(_)) => "GSS initiate failed",
        _ => return result,
    };
    let _ = send_message(transport, Status::Bad, reason.as_bytes()).await;
    result
}
