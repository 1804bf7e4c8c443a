//! A proxy that runs in the test process.

use std::sync::Arc;

use metafront::app::App;
use metafront::clock::Clock;
use metafront::config::Config;
use metafront::hms::TableName;
use metafront::proxy::Peer;
use metafront::thrift::Encoding;
use metafront::upstream::Network;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{BINARY, Client};

pub struct InProcessProxy {
    pub app: App,
    pub clock: Arc<Clock>,
    shutdown: CancellationToken,
    _shutdown_on_drop: DropGuard,
    _tasks: JoinSet<()>,
}

impl InProcessProxy {
    /// `config_toml` is the content of a config file. `uris` replaces its `upstream.uris`.
    pub async fn start(network: Arc<dyn Network>, uris: &str, config_toml: &str) -> Self {
        let mut config: Config = toml::from_str(config_toml).unwrap();
        config.upstream.uris = uris.parse().unwrap();
        config.validate().unwrap();
        let clock = Arc::<Clock>::default();
        let app = App::new(config, network, clock.clone()).unwrap();
        let shutdown = CancellationToken::new();
        let _tasks = app.spawn_background_tasks();
        app.pool.wait_for_capabilities().await.unwrap();
        Self { app, _tasks, clock, _shutdown_on_drop: shutdown.clone().drop_guard(), shutdown }
    }

    pub fn connect_client(&self) -> Client {
        self.connect_client_with(BINARY, false)
    }

    pub fn connect_client_with(&self, encoding: Encoding, is_lean: bool) -> Client {
        let (client_stream, mut proxy_stream) = tokio::io::duplex(64 * 1024);
        let (handler, shutdown) = (self.app.handler.clone(), self.shutdown.clone());
        let peer = Peer { address: ([192, 0, 2, 1], 1).into(), is_lean };
        tokio::spawn(async move { handler.serve_client(&mut proxy_stream, peer, &shutdown).await });
        Client::from_stream(client_stream, encoding)
    }

    pub async fn warm(&self, database: &str, table: &str) -> usize {
        self.app.backend.warm_table(TableName::new(database, table)).await.unwrap()
    }

    pub fn get_metric(&self, series: &str) -> u64 {
        self.app.backend.run_maintenance();
        sum_metric(&self.app.environment.telemetry.render_metrics(), series)
    }
}

/// Sums the samples in the Prometheus `exposition` that match `series`: a metric name without its
/// prefix, followed by space-separated label values.
pub fn sum_metric(exposition: &str, series: &str) -> u64 {
    let terms: Vec<_> = series.split(' ').collect();
    sum_samples(exposition, terms[0], &terms[1..]) as u64
}

/// Sums the samples of `metafront_{name}` whose labels include all of `label_values`.
fn sum_samples(exposition: &str, name: &str, label_values: &[&str]) -> f64 {
    let samples = exposition.lines().filter_map(|line| {
        let suffix = line.strip_prefix("metafront_")?.strip_prefix(name)?;
        let (labels, value) = suffix.rsplit_once(' ').filter(|_| suffix.starts_with(['{', ' ']))?;
        let is_match = label_values.iter().all(|value| labels.contains(&format!("=\"{value}\"")));
        value.parse::<f64>().ok().filter(|_| is_match)
    });
    samples.sum()
}
