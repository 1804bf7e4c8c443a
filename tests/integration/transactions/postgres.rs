//! A minimal PostgreSQL client. `Testbed::sql` starts two processes, which is too slow for a
//! query after each of a thousand calls.

use std::path::Path;

use metafront_test_support::Testbed;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

const PROTOCOL_VERSION: u32 = 3 << 16;

pub struct Postgres(BufReader<TcpStream>);

impl Postgres {
    /// Logs in as the metastore's role, which the testbed trusts on loopback.
    pub async fn connect(testbed: &Testbed) -> Self {
        let site = Path::new(testbed.get_property("/dir")).join("conf/hive-site.xml");
        let site = std::fs::read_to_string(site).unwrap();
        let (_, url) = site.split_once("jdbc:postgresql://").unwrap();
        let stream = TcpStream::connect(url.split_once('/').unwrap().0).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let mut postgres = Self(BufReader::new(stream));
        let startup = [&PROTOCOL_VERSION.to_be_bytes()[..], b"user\0hive\0database\0metastore\0\0"];
        postgres.send_request(b"", &startup.concat()).await;
        postgres
    }

    /// Returns the result of a statement that selects one row and one column.
    pub async fn query_value(&mut self, statement: &str) -> String {
        let value = self.send_request(b"Q", format!("{statement}\0").as_bytes()).await;
        value.unwrap_or_else(|| panic!("no row for {statement}"))
    }

    async fn send_request(&mut self, tag: &[u8], body: &[u8]) -> Option<String> {
        let length = (body.len() as u32 + 4).to_be_bytes();
        self.0.write_all(&[tag, &length, body].concat()).await.unwrap();
        let mut value = None;
        loop {
            let tag = self.0.read_u8().await.unwrap();
            let mut body = vec![0; self.0.read_u32().await.unwrap() as usize - 4];
            self.0.read_exact(&mut body).await.unwrap();
            match tag {
                // A row starts with its column count and the length of its first value.
                b'D' => value = Some(String::from_utf8_lossy(&body[6..]).into_owned()),
                b'E' => panic!("PostgreSQL error: {}", String::from_utf8_lossy(&body)),
                b'Z' => return value,
                _ => {}
            }
        }
    }
}
