//! A metastore client whose arguments and results are generic Thrift values.

use std::net::SocketAddr;

use metafront::record;
use metafront::thrift::{
    Encoding, Message, MessageDecoder, MessageKind, ReadError, Transport, Value,
};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

pub const BINARY: Encoding = Encoding::ALL[0];

pub struct Client {
    pub stream: Box<dyn Transport + Sync>,
    pub encoding: Encoding,
    decoder: MessageDecoder,
    sequence: i32,
}

pub fn decode_body(reply: &Message) -> Value {
    Value::decode(reply.body()).unwrap()
}

impl Client {
    pub fn from_stream(stream: impl Transport + Sync + 'static, encoding: Encoding) -> Self {
        Self { stream: Box::new(stream), encoding, decoder: MessageDecoder::default(), sequence: 0 }
    }

    pub async fn connect(address: SocketAddr, encoding: Encoding) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self::from_stream(stream, encoding)
    }

    /// Identifies the connection as `user` by calling `set_ugi`.
    pub async fn with_user(mut self, user: &str) -> Self {
        self.call_ok("set_ugi", record! { 1: user, 2: Value::list(["staff"]) }).await;
        self
    }

    pub fn build_call(&mut self, method: &str, arguments: &Value) -> Message {
        self.sequence += 1;
        Message::new(self.encoding, MessageKind::Call, method, self.sequence, arguments)
    }

    pub async fn send(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        self.stream.write_all(bytes).await
    }

    pub async fn receive(&mut self) -> Result<Message, ReadError> {
        self.decoder.read_message(&mut self.stream, usize::MAX).await
    }

    pub async fn try_call(&mut self, method: &str, arguments: Value) -> Result<Message, ReadError> {
        let call = self.build_call(method, &arguments);
        self.send(&call.bytes).await?;
        let reply = self.receive().await?;
        assert_eq!((reply.name(), reply.header.sequence), (method, self.sequence));
        Ok(reply)
    }

    pub async fn call(&mut self, method: &str, arguments: Value) -> Message {
        self.try_call(method, arguments).await.unwrap_or_else(|error| panic!("{method}: {error}"))
    }

    /// Asserts that the call succeeds. Returns its result, or an empty struct for a void method.
    pub async fn call_ok(&mut self, method: &str, arguments: Value) -> Value {
        let reply = self.call(method, arguments).await;
        assert!(reply.is_success(), "{method}: {:?}", decode_body(&reply));
        reply.get_return_value().map_or(record! {}, |value| Value::decode(value).unwrap())
    }

    pub async fn get_table(&mut self, database: &str, table: &str) -> Value {
        let result =
            self.call_ok("get_table_req", record! { 1: record! { 1: database, 2: table } }).await;
        result.get_path(&[1]).unwrap().clone()
    }

    pub async fn has_table(&mut self, database: &str, table: &str) -> bool {
        self.call("get_table_req", record! { 1: record! { 1: database, 2: table } })
            .await
            .is_success()
    }

    pub async fn alter_table(&mut self, database: &str, table: &str, new_table: Value) -> Message {
        let context = crate::objects::build_skip_statistics_context();
        self.call(
            "alter_table_with_environment_context",
            record! { 1: database, 2: table, 3: new_table, 4: context },
        )
        .await
    }

    pub async fn get_partitions(&mut self, database: &str, table: &str) -> Vec<Value> {
        self.call_ok("get_partitions", record! { 1: database, 2: table, 3: -1i16 })
            .await
            .items()
            .to_vec()
    }
}
