//! A relay between the proxy and a member, which observes replies or multiplies the member's load.

use std::net::{SocketAddr, TcpListener};

use metafront::thrift::{Message, ReadError};
use metafront_load::block_on;
use metafront_test_support::{BINARY, Client};

use crate::traffic::is_read;

/// Sends each read to `member` `send_count` times, and passes each call and reply to `on_reply`.
pub fn start(
    member: SocketAddr,
    send_count: usize,
    on_reply: impl Fn(&Message, &Message) + Clone + Send + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let on_reply = on_reply.clone();
            stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true)).unwrap();
            std::thread::spawn(move || {
                block_on(async {
                    let proxy =
                        Client::from_stream(tokio::net::TcpStream::from_std(stream)?, BINARY);
                    relay_calls(proxy, Client::connect(member, BINARY).await, send_count, on_reply)
                        .await
                })
            });
        }
    });
    address
}

async fn relay_calls(
    mut proxy: Client,
    mut member: Client,
    send_count: usize,
    on_reply: impl Fn(&Message, &Message),
) -> Result<(), ReadError> {
    loop {
        let call = proxy.receive().await?;
        let mut send_call = async || {
            member.send(&call.bytes).await?;
            member.receive().await
        };
        for _ in (1..send_count).filter(|_| is_read(call.name())) {
            send_call().await?;
        }
        let reply = send_call().await?;
        on_reply(&call, &reply);
        proxy.send(&reply.bytes).await?;
    }
}
