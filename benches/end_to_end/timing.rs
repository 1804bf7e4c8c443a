//! Wrappers around `metafront-load`, which does all the timing, and the comparison table.

use std::net::SocketAddr;
use std::time::Duration;

use metafront::security::{Acceptor, AcceptorSettings};
use metafront::thrift::{Encoding, Message, Value};
use metafront_load::client::Security;
use metafront_load::report::format_milliseconds;
use metafront_load::{Call, Latencies, Plan, Target, WorkloadSpec, block_on, client};
use metafront_test_support::{BINARY, Client, Testbed};
use tokio::io::AsyncWriteExt;

use crate::baseline_servers::ReplayServer;

/// A call, and HMS's reply to it.
#[derive(Clone)]
pub struct Exchange {
    pub call: Call,
    pub request: Message,
    pub reply: Message,
}

/// Sends `calls` without timing them, and returns them with their replies.
pub fn record_exchanges(
    server: impl Into<Target>,
    calls: impl IntoIterator<Item = (&'static str, Value)>,
) -> Vec<Exchange> {
    block_on(async {
        let target = server.into();
        let stream = client::open_stream(&target, &target.addresses[0]).await.unwrap();
        let mut client = Client::from_stream(stream, target.encoding.unwrap_or(BINARY));
        let mut exchanges = Vec::new();
        for (method, arguments) in calls {
            let request = client.build_call(method, &arguments);
            client.send(&request.bytes).await.unwrap();
            client.stream.flush().await.unwrap();
            let reply = client.receive().await.unwrap();
            assert!(reply.is_success(), "{method}: {:?}", reply.get_exception_message());
            exchanges.push(Exchange { call: Call::new(method, arguments), request, reply });
        }
        exchanges
    })
}

pub fn record_exchange(server: impl Into<Target>, call: (&'static str, Value)) -> Exchange {
    record_exchanges(server, [call]).remove(0)
}

/// Times calls, and asserts that each reply has the recorded length.
pub struct ExchangeTimer(metafront_load::CallTimer);

impl ExchangeTimer {
    pub fn connect(server: impl Into<Target>) -> Self {
        Self(metafront_load::CallTimer::connect(server).unwrap())
    }

    pub fn time_call(&mut self, exchange: &Exchange) -> Duration {
        let (elapsed, length) = self.0.time_call(&exchange.call).unwrap();
        assert_eq!(
            length,
            exchange.reply.bytes.len(),
            "the reply's length differs from that of the recorded reply"
        );
        elapsed
    }

    pub fn time_cycle(&mut self, exchange: &Exchange) -> Duration {
        self.0.time_cycle(&exchange.call).unwrap()
    }

    pub fn measure_median(&mut self, exchange: &Exchange, sample_count: usize) -> Duration {
        compute_median((0..sample_count).map(|_| self.time_call(exchange)).collect())
    }
}

/// The encoding and security settings for every server in a comparison.
#[derive(Clone, Default)]
pub struct Transport {
    pub encoding: Option<Encoding>,
    security: Option<(Security, AcceptorSettings)>,
}

impl Transport {
    pub fn plain(encoding: Encoding) -> Self {
        Self { encoding: Some(encoding), security: None }
    }

    /// Uses the security settings of the testbed's members, and authenticates as alice.
    pub fn from_testbed(testbed: &Testbed) -> Self {
        let security = Security::new(&testbed.build_connector_settings("alice")).unwrap();
        Self { encoding: None, security: Some((security, testbed.build_acceptor_settings())) }
    }

    pub fn build_target(&self, server: SocketAddr) -> Target {
        let mut target = Target { encoding: self.encoding, ..server.into() };
        if let Some((security, _)) = &self.security {
            (target.addresses[0].host, target.security) = (Testbed::HOST.into(), security.clone());
        }
        target
    }

    pub fn start_replay(&self, exchanges: &[Exchange]) -> SocketAddr {
        match &self.security {
            Some((_, settings)) => {
                ReplayServer::start_secured(exchanges, Acceptor::new(settings).unwrap()).address
            }
            None => ReplayServer::start_blocking(exchanges).address,
        }
    }
}

pub fn compute_median(samples: Vec<Duration>) -> Duration {
    Latencies::from_iter(samples).median()
}

/// Latency samples of one workload on HMS, the proxy and the replay server.
#[derive(Default)]
pub struct Comparison {
    pub transport: Transport,
    pub direct: Vec<Duration>,
    pub proxied: Vec<Duration>,
    pub replayed: Vec<Duration>,
}

impl Comparison {
    /// Times each exchange once on the proxy and on the replay server, and the first
    /// `hms_sample_count` exchanges on HMS.
    pub fn run_round(
        &mut self,
        hms: SocketAddr,
        proxy: SocketAddr,
        exchanges: &[Exchange],
        hms_sample_count: usize,
        prepare: impl Fn(),
    ) {
        let time_pass = |server, exchanges: &[Exchange]| {
            let mut timer = ExchangeTimer::connect(self.transport.build_target(server));
            exchanges.iter().map(|exchange| timer.time_call(exchange)).collect::<Vec<_>>()
        };
        self.direct.extend(time_pass(hms, &exchanges[..hms_sample_count.min(exchanges.len())]));
        prepare();
        // The JVM's garbage collector and JIT compiler are still using the shared cores.
        std::thread::sleep(Duration::from_millis(300));
        self.replayed.extend(time_pass(self.transport.start_replay(exchanges), exchanges));
        self.proxied.extend(time_pass(proxy, exchanges));
    }

    /// Measures one call, with sample counts that depend on its reply size, and prints the row.
    pub fn run(
        transport: &Transport,
        hms: SocketAddr,
        proxy: SocketAddr,
        label: &str,
        call: (&'static str, Value),
    ) {
        let exchange = record_exchange(transport.build_target(hms), call.clone());
        let (sample_count, hms_sample_count, round_count) = match exchange.reply.bytes.len() {
            ..20_000 => (1000, 100, 3),
            20_000..1_000_000 => (100, 5, 3),
            1_000_000..50_000_000 => (20, 2, 3),
            _ => (7, 1, 2),
        };
        let mut comparison = Self { transport: transport.clone(), ..Self::default() };
        for _ in 0..round_count {
            let warm = || drop(record_exchange(transport.build_target(proxy), call.clone()));
            comparison.run_round(
                hms,
                proxy,
                &vec![exchange.clone(); sample_count],
                hms_sample_count,
                warm,
            );
        }
        comparison.print(label);
    }

    pub fn print_header() {
        println!(
            "\n| Workload | HMS | Proxy | Replay | Speedup over HMS | Proxy / replay |\n|---|---|---|---|---|---|"
        );
    }

    pub fn print(self, label: &str) {
        let [direct, proxied, replayed] =
            [self.direct, self.proxied, self.replayed].map(compute_median);
        let (speedup, replay_ratio) =
            (direct.div_duration_f64(proxied), proxied.div_duration_f64(replayed));
        println!(
            "| {label} | {} | {} | {} | {speedup:.0}x | {replay_ratio:.2} |",
            format_duration(direct),
            format_duration(proxied),
            format_duration(replayed)
        );
    }
}

pub fn format_duration(time: Duration) -> String {
    format_milliseconds(time.as_secs_f64() * 1e3)
}

/// Returns the calls per second of a closed-loop load.
pub fn measure_throughput(
    server: impl Into<Target>,
    workload: impl Into<WorkloadSpec>,
    connections: usize,
    duration: Duration,
) -> f64 {
    let plan = Plan { connections, duration, ..Plan::new(workload, server) };
    let outcome = plan.run().unwrap().targets.remove(0);
    assert!(outcome.errors.is_empty(), "{:?}", outcome.errors);
    outcome.total.rate
}

impl From<&Exchange> for WorkloadSpec {
    fn from(exchange: &Exchange) -> Self {
        exchange.call.clone().into()
    }
}
