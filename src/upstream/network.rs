//! Name resolution and connections to members. Tests substitute an in-memory network.

use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio::net::TcpStream;
use tokio::task::unconstrained;

use crate::config::Address;
use crate::thrift::Transport;

pub trait Network: Send + Sync {
    fn resolve<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>>;
    fn connect(&self, endpoint: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Link>>>;
}

pub trait Link: Transport + Sync {
    /// Whether the peer has neither closed the connection nor sent unsolicited data.
    fn is_open_and_idle(&mut self) -> bool;
}

#[derive(Debug)]
pub struct Tcp;

impl Tcp {
    /// Disables Nagle's algorithm and enables keepalive, for client and upstream sockets alike.
    pub fn configure_socket(stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        SockRef::from(stream)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_mins(1)))
    }
}

impl Network for Tcp {
    fn resolve<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        Box::pin(async {
            Ok(tokio::net::lookup_host((address.host.as_str(), address.port)).await?.collect())
        })
    }

    fn connect(&self, endpoint: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Link>>> {
        Box::pin(async move {
            let stream = TcpStream::connect(endpoint).await?;
            Self::configure_socket(&stream)?;
            Ok(Box::new(stream) as Box<dyn Link>)
        })
    }
}

impl Link for TcpStream {
    fn is_open_and_idle(&mut self) -> bool {
        // This queries the kernel, because the runtime may not have observed a close yet.
        let peeked = SockRef::from(&*self).peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

/// For a metastore in the same process.
impl Link for DuplexStream {
    fn is_open_and_idle(&mut self) -> bool {
        unconstrained(self.read_u8()).now_or_never().is_none()
    }
}
