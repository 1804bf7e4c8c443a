//! A relay that emulates a Hive 4.2 build that still has `get_table`.

use std::net::SocketAddr;

use metafront::record;
use metafront::thrift::{Message, Value};
use metafront_test_support::{BINARY, Client, decode_body};
use tokio::net::TcpListener;

/// Returns the relay's URI. It runs until the test ends.
pub async fn start_relay(upstream: SocketAddr) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let uri = format!("thrift://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let upstream = Client::connect(upstream, BINARY).await;
            tokio::spawn(relay_calls(Client::from_stream(stream, BINARY), upstream));
        }
    });
    uri
}

async fn relay_calls(mut client: Client, mut upstream: Client) -> Option<()> {
    loop {
        let call = client.receive().await.ok()?;
        let name = call.name();
        let reply = if matches!(name, "get_table" | "get_table_objects_by_name") {
            let request = record! { 1: decode_body(&call) };
            let reply = upstream.try_call(&format!("{name}_req"), request).await.ok()?;
            let mut result = decode_body(&reply);
            if let Some(value) = result.get_path(&[0, 1]).cloned() {
                result = Value::Struct([(0, value)].into());
            }
            Message::new(BINARY, reply.header.kind, name, call.header.sequence, &result)
        } else {
            upstream.send(&call.bytes).await.ok()?;
            upstream.receive().await.ok()?
        };
        client.send(&reply.bytes).await.ok()?;
    }
}
