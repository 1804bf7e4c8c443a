//! Test fixtures: a fake metastore on a TCP port, the proxy, and the binary.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use metafront::record;
use metafront::thrift::{Message, MessageDecoder, Value};
use metafront_load::seed::{self, CatalogSpec};
use metafront_load::{Target, block_on};
use metafront_test_support::fake_metastore::FakeMetastore;
use metafront_test_support::objects::{build_database, build_table};
use metafront_test_support::{Client, InProcessProxy};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

pub struct Fixture {
    pub metastore: FakeMetastore,
    pub target: Target,
    pub runtime: Runtime,
}

impl Fixture {
    /// The metastore contains the unseeded table `sales.orders`.
    pub fn new() -> Self {
        let (runtime, metastore) = (Runtime::new().unwrap(), FakeMetastore::new(1));
        let target = runtime.block_on(metastore.listen()).into();
        let fixture = Self { metastore, target, runtime };
        fixture.call("create_database", record! { 1: build_database("sales") });
        let keys = [("event_date", "date"), ("country", "string")];
        fixture
            .call("create_table", record! { 1: build_table("file:/w", "sales", "orders", &keys) });
        fixture.metastore.clear_calls();
        fixture
    }

    pub fn seeded() -> Self {
        let fixture = Self::new();
        block_on(seed::create_catalog(
            &fixture.target,
            &CatalogSpec::TINY,
            seed::DATABASE,
            &|_| {},
        ))
        .unwrap();
        fixture.metastore.clear_calls();
        fixture
    }

    pub fn call(&self, method: &str, arguments: Value) -> Value {
        self.runtime
            .block_on(async { self.metastore.connect_client().call_ok(method, arguments).await })
    }
}

/// Serves each connection with its own client from `connect`. `handle` produces each reply.
pub async fn serve<F>(
    connect: impl Fn() -> Client + Send + 'static,
    handle: impl Fn(Client, Message) -> F + Clone + Send + 'static,
) -> SocketAddr
where
    F: Future<Output = (Client, Message)> + Send,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let (mut client, mut decoder, handle) =
                (connect(), MessageDecoder::default(), handle.clone());
            tokio::spawn(async move {
                while let Ok(call) = decoder.read_message(&mut stream, usize::MAX).await {
                    let reply;
                    (client, reply) = handle(client, call).await;
                    let _ = stream.write_all(&reply.bytes).await;
                }
            });
        }
    });
    address
}

pub async fn forward(mut client: Client, call: Message) -> (Client, Message) {
    client.send(&call.bytes).await.unwrap();
    let reply = client.receive().await.unwrap();
    (client, reply)
}

/// Serves the in-process proxy on a TCP port.
pub async fn serve_proxy(proxy: InProcessProxy) -> SocketAddr {
    serve(move || proxy.connect_client(), forward).await
}

pub struct ProcessOutput {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs the binary in a temporary working directory.
pub struct Tool(pub tempfile::TempDir);

impl Tool {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn start(&self, arguments: &str) -> RunningProcess {
        let mut command = Command::new(env!("CARGO_BIN_EXE_metafront-load"));
        command.args(arguments.split_whitespace()).current_dir(&self.0);
        RunningProcess(Some(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    }

    pub fn run(&self, arguments: &str) -> ProcessOutput {
        self.start(arguments).wait()
    }

    pub fn expect_success(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert_eq!(output.status, 0, "{arguments}\n{}{}", output.stdout, output.stderr);
        output.stdout
    }

    /// Asserts exit status 2 and one line of stderr that contains `text`. Returns that line.
    pub fn expect_error(&self, arguments: &str, text: &str) -> String {
        let ProcessOutput { status, stdout, stderr } = self.run(arguments);
        assert!(
            status == 2 && stderr.lines().count() == 1 && stderr.contains(text),
            "{arguments}\n{stdout}{stderr}"
        );
        stderr
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    pub fn write(&self, file: &str, text: &str) {
        std::fs::write(self.0.path().join(file), text).unwrap();
    }

    pub fn read_results(&self, file: &str) -> metafront_load::Results {
        metafront_load::Results::read(&self.0.path().join(file)).unwrap()
    }

    pub fn start_recorder(&self, file: &str, target: &str) -> (RunningProcess, SocketAddr) {
        let mut recorder =
            self.start(&format!("record {file} --listen 127.0.0.1:0 --target {target}"));
        let (stderr, mut line) =
            (recorder.0.as_mut().unwrap().stderr.as_mut().unwrap(), String::new());
        BufReader::new(stderr).read_line(&mut line).unwrap();
        let address = line.split(' ').find_map(|word| word.strip_prefix("thrift://")).expect(&line);
        (recorder, address.parse().unwrap())
    }
}

pub struct RunningProcess(Option<Child>);

impl RunningProcess {
    pub fn wait(mut self) -> ProcessOutput {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        ProcessOutput { status: output.status.code().unwrap(), stdout, stderr }
    }

    pub fn interrupt(self) -> ProcessOutput {
        let pid = self.0.as_ref().unwrap().id().to_string();
        assert!(
            Command::new("sh").args(["-c", "kill -s INT $0", &pid]).status().unwrap().success()
        );
        self.wait()
    }
}

impl Drop for RunningProcess {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
