//! A metastore or proxy as configured (`Target`), and with its detected wire format (`Endpoint`).

use std::io;
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use metafront::config::{Address, Addresses};
use metafront::hms::calls::build_health_check;
use metafront::record;
use metafront::thrift::{Encoding, Message, MessageDecoder, ReadError, Transport};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::call::WireFormat;
use super::{Security, WriteFilter};
use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

/// One metastore, with an address for each of its members.
#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub addresses: Vec<Address>,
    /// Detected if `None`.
    pub encoding: Option<Encoding>,
    pub security: Security,
    /// Sent in `set_ugi` on each connection that does not use SASL.
    pub user: Option<String>,
    /// The timeout for one reply.
    pub timeout: Duration,
}

/// Opens a TCP connection and performs the TLS and SASL handshakes. All outgoing connections use
/// it.
pub async fn open_stream(
    target: &Target,
    address: &Address,
) -> io::Result<Box<dyn Transport + Sync>> {
    let connecting = TcpStream::connect((address.host.as_str(), address.port));
    let build_error = |phase, limit: Duration| {
        io::Error::new(io::ErrorKind::TimedOut, format!("{phase} timed out after {limit:?}"))
    };
    let stream = timeout(CONNECT_TIMEOUT, connecting)
        .await
        .map_err(|_| build_error("the TCP connection", CONNECT_TIMEOUT))??;
    stream.set_nodelay(true)?;
    // A busy metastore delays a handshake as long as a reply, so the reply timeout applies.
    let handshake = target.security.handshake(stream, &address.host);
    timeout(target.timeout, handshake)
        .await
        .map_err(|_| build_error("the handshake", target.timeout))?
}

impl Target {
    fn new(name: Option<&str>, addresses: Vec<Address>) -> Self {
        let first = || addresses[0].to_string().replace("thrift://", "");
        let name = name.map_or_else(first, str::to_owned);
        Self {
            name,
            addresses,
            encoding: None,
            security: Security::default(),
            user: None,
            timeout: Duration::from_mins(2),
        }
    }

    pub fn with_security(self, security: Security) -> Self {
        Self { security, ..self }
    }

    pub fn uris(&self) -> String {
        self.addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(",")
    }

    /// Detects the target's wire format, and returns a read-only endpoint.
    pub async fn probe_endpoint(&self) -> Result<Arc<Endpoint>, Error> {
        let mut wire_format: Option<WireFormat> = None;
        for address in &self.addresses {
            let probe_timeout = self.timeout.min(PROBE_TIMEOUT);
            let detected = timeout(probe_timeout, self.detect_wire_format(address))
                .await
                .unwrap_or_else(|_| Err(format!("no reply within {probe_timeout:?}")))
                .map_err(|reason| Error::Unreachable { address: address.to_string(), reason })?;
            wire_format.get_or_insert(detected).has_get_table &= detected.has_get_table;
        }
        let wire_format = wire_format
            .ok_or_else(|| Error::Input("a target requires at least one address".into()))?;
        Ok(Endpoint::new(self.clone(), wire_format, WriteFilter::default()))
    }

    async fn detect_wire_format(&self, address: &Address) -> Result<WireFormat, String> {
        let is_allowed =
            |encoding: &Encoding| self.encoding.is_none_or(|configured| configured == *encoding);
        for encoding in Encoding::ALL.into_iter().filter(is_allowed) {
            let mut stream = open_stream(self, address).await.map_err(|error| error.to_string())?;
            let mut send_call = async |call: Message| -> Result<Message, ReadError> {
                stream.write_all(&call.bytes).await?;
                stream.flush().await?;
                MessageDecoder::default().read_message(&mut stream, 1 << 20).await
            };
            // A server closes the connection if the encoding is not the one that it expects.
            let probe_reply = send_call(build_health_check(encoding)).await;
            if probe_reply.is_ok_and(|reply| reply.header.encoding == encoding) {
                let missing_table = record! { 1: "default", 2: "metafront_load_probe" };
                let reply =
                    send_call(Message::new_call(encoding, "get_table", &missing_table)).await;
                let has_get_table = !reply.map_err(|error| error.to_string())?.is_unknown_method();
                return Ok(WireFormat { encoding, has_get_table });
            }
        }
        let tried = self.encoding.map_or(String::new(), |configured| format!("{configured}, "));
        Err(format!(
            "no Thrift reply ({tried}{}): if the metastore requires TLS or SASL, configure it with --security",
            self.security
        ))
    }
}

/// `[NAME=]URI[,URI...]`
impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, uris) =
            text.split_once('=').map_or((None, text), |(name, uris)| (Some(name.trim()), uris));
        let Addresses(addresses) = uris.parse()?;
        if addresses.is_empty() {
            return Err("no address: expected thrift://HOST:PORT".into());
        }
        Ok(Self::new(name.filter(|name| !name.is_empty()), addresses))
    }
}

impl From<&Self> for Target {
    fn from(target: &Self) -> Self {
        target.clone()
    }
}

impl From<SocketAddr> for Target {
    fn from(socket: SocketAddr) -> Self {
        Self::new(None, vec![Address { host: socket.ip().to_string(), port: socket.port() }])
    }
}

/// A target with its wire format and its write filter.
#[derive(Debug)]
pub struct Endpoint {
    pub target: Target,
    pub(crate) wire_format: WireFormat,
    pub(crate) write_filter: WriteFilter,
    opened_count: AtomicUsize,
}

impl Endpoint {
    pub(super) fn new(
        target: Target,
        wire_format: WireFormat,
        write_filter: WriteFilter,
    ) -> Arc<Self> {
        Arc::new(Self { target, wire_format, write_filter, opened_count: AtomicUsize::new(0) })
    }

    pub(crate) fn with_write_filter(&self, write_filter: WriteFilter) -> Arc<Self> {
        Self::new(self.target.clone(), self.wire_format, write_filter)
    }

    /// Yields a read-only endpoint for each address.
    pub(crate) fn members(&self) -> impl Iterator<Item = Arc<Self>> {
        self.target.addresses.iter().map(|address| {
            let target = Target { addresses: vec![address.clone()], ..self.target.clone() };
            Self::new(target, self.wire_format, WriteFilter::default())
        })
    }

    /// Selects members round-robin, and skips those that are unavailable.
    pub(crate) async fn open(&self) -> io::Result<Box<dyn Transport>> {
        let addresses = &self.target.addresses;
        let first = self.opened_count.fetch_add(1, Relaxed) % addresses.len();
        let mut opened = Err(io::ErrorKind::NotFound.into());
        for address in addresses.iter().cycle().skip(first).take(addresses.len()) {
            opened = open_stream(&self.target, address).await;
            if opened.is_ok() {
                break;
            }
        }
        Ok(opened?)
    }
}
