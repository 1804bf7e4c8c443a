//! Baseline servers. The replay server writes recorded replies, and approximates the lower bound on
//! the latency of a cache. The TCP relay copies bytes, and approximates that of a proxy.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use metafront::security::{Accepted, Acceptor};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Runtime;

use crate::timing::Exchange;

/// Sends the recorded replies in order on each connection, and then repeats them.
pub struct ReplayServer {
    pub address: SocketAddr,
    _runtime: Option<Runtime>,
}

impl ReplayServer {
    /// Serves one connection with blocking I/O, which has the lowest latency.
    pub fn start_blocking(exchanges: &[Exchange]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, exchanges) = (listener.local_addr().unwrap(), exchanges.to_vec());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept()?;
            stream.set_nodelay(true)?;
            let mut buffer = vec![0; 1 << 20];
            exchanges.iter().cycle().try_for_each(|exchange| {
                stream.read_exact(&mut buffer[..exchange.request.bytes.len()])?;
                stream.write_all(&exchange.reply.bytes)
            })
        });
        Self { address, _runtime: None }
    }

    /// Serves one TLS or SASL connection, with the proxy's implementation of those protocols.
    pub fn start_secured(exchanges: &[Exchange], acceptor: Acceptor) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, exchanges) = (listener.local_addr().unwrap(), exchanges.to_vec());
        std::thread::spawn(move || {
            let (stream, _) = listener.accept()?;
            stream.set_nodelay(true)?;
            stream.set_nonblocking(true)?;
            metafront_load::block_on(async {
                let accepted = acceptor.accept(tokio::net::TcpStream::from_std(stream)?).await;
                let Ok(Accepted::Anonymous(mut stream) | Accepted::Kerberos { mut stream, .. }) =
                    accepted
                else {
                    panic!("the replay server's TLS or SASL handshake failed");
                };
                let mut buffer = vec![0; 1 << 20];
                for exchange in exchanges.iter().cycle() {
                    stream.read_exact(&mut buffer[..exchange.request.bytes.len()]).await?;
                    stream.write_all(&exchange.reply.bytes).await?;
                    stream.flush().await?;
                }
                std::io::Result::Ok(())
            })
        });
        Self { address, _runtime: None }
    }

    /// Serves many connections that repeat one small call. Async I/O has the highest throughput.
    pub fn start_async(exchange: &Exchange) -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, reply) =
            (listener.local_addr().unwrap(), Arc::<[u8]>::from(&*exchange.reply.bytes));
        runtime.spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let reply = reply.clone();
                tokio::spawn(async move {
                    stream.set_nodelay(true)?;
                    let mut buffer = [0; 1024];
                    while stream.read(&mut buffer).await? > 0 {
                        stream.write_all(&reply).await?;
                    }
                    std::io::Result::Ok(())
                });
            }
        });
        Self { address, _runtime: Some(runtime) }
    }
}

/// Starts a TCP relay to `server` for one connection, and returns its address.
pub fn start_relay(server: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let (client, server) = (listener.accept().unwrap().0, TcpStream::connect(server).unwrap());
        std::thread::scope(|scope| {
            for (mut source, mut destination) in [(&client, &server), (&server, &client)] {
                destination.set_nodelay(true).unwrap();
                scope.spawn(move || {
                    let _ = std::io::copy(&mut source, &mut destination);
                    destination.shutdown(std::net::Shutdown::Both)
                });
            }
        });
    });
    address
}
