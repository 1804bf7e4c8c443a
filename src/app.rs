//! Builds the components from a configuration, and owns every task that they run.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{error, info, warn};

use crate::admin::serve_admin;
use crate::backend::Backend;
use crate::blocking::run_blocking;
use crate::clock::Clock;
use crate::config::{Config, ConfigError, TablePath};
use crate::environment::Environment;
use crate::proxy::Proxy;
use crate::security::{Acceptor, SecurityConnector, SecurityError};
use crate::server::{Authenticator, BindError, ConnectionHandler, accept_clients, bind_listener};
use crate::telemetry::AuditLog;
use crate::upstream::{Network, Pool};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
/// Tools that renew certificates replace the files, and send no signal.
const CERTIFICATE_RELOAD_INTERVAL: Duration = Duration::from_mins(1);

/// Dropping it stops the tasks that calls have started in the background.
pub struct App {
    pub environment: Arc<Environment>,
    pub pool: Arc<Pool>,
    pub backend: Arc<Backend>,
    pub handler: Arc<ConnectionHandler>,
    _stop_tasks: DropGuard,
}

pub struct Listeners {
    main: TcpListener,
    lean: Option<TcpListener>,
    admin: TcpListener,
}

impl Listeners {
    pub fn bind(config: &Config) -> Result<Self, BindError> {
        Ok(Self {
            main: bind_listener(config.listen, "--listen")?,
            lean: config
                .lean_listen
                .map(|address| bind_listener(address, "--lean-listen"))
                .transpose()?,
            admin: bind_listener(config.admin, "--admin")?,
        })
    }

    /// Names the addresses, with the ports that the system chose for port 0.
    pub fn format_addresses(&self) -> String {
        let get_address = |listener: &TcpListener| -> SocketAddr {
            listener.local_addr().expect("the socket is bound")
        };
        let lean =
            self.lean.as_ref().map(|lean| format!(", lean on thrift://{}", get_address(lean)));
        let (main, admin) = (get_address(&self.main), get_address(&self.admin));
        format!("thrift://{main}{}, admin on http://{admin}", lean.unwrap_or_default())
    }
}

/// Reads and parses every certificate and keytab.
pub fn load_security(config: &Config) -> Result<(Acceptor, SecurityConnector), ConfigError> {
    let in_section = |section| {
        move |error: SecurityError| ConfigError::InvalidSetting(section, error.to_string())
    };
    Ok((
        Acceptor::new(&config.to_acceptor_settings()).map_err(in_section("clients"))?,
        SecurityConnector::new(&config.upstream.to_connector_settings())
            .map_err(in_section("upstream"))?,
    ))
}

impl App {
    /// Fails if a file that the configuration names cannot be used.
    pub fn new(
        config: Config,
        network: Arc<dyn Network>,
        clock: Arc<Clock>,
    ) -> Result<Self, ConfigError> {
        let (acceptor, connector) = load_security(&config)?;
        let stop_tasks = CancellationToken::new();
        let environment = Arc::new(Environment::new(config, clock.clone(), stop_tasks.clone()));
        let (config, telemetry) = (environment.config(), environment.telemetry.clone());
        let open_audit_log =
            |path| AuditLog::open(path, telemetry.get_counter("metafront_audit_lost_total", &[]));
        let audit_log = (config.log.audit.as_deref().map(open_audit_log).transpose())
            .map_err(|error| ConfigError::InvalidSetting("log.audit", error.to_string()))?;
        let pool =
            Arc::new(Pool::new(config.upstream.clone(), network, connector, clock, telemetry));
        let backend = Arc::new(Backend::new(environment.clone(), pool.clone()));
        let (proxy, authenticator) = (
            Proxy::new(backend.clone(), audit_log),
            Authenticator { acceptor, pool: pool.clone() },
        );
        let handler = Arc::new(ConnectionHandler::new(proxy, authenticator, backend.clone()));
        Ok(Self { environment, pool, backend, handler, _stop_tasks: stop_tasks.drop_guard() })
    }

    pub fn audit_log(&self) -> Option<&AuditLog> {
        self.handler.proxy.instrumentation.audit_log.as_ref()
    }

    /// Starts the work that no call starts. It runs until the returned set is dropped.
    pub fn spawn_background_tasks(&self) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        let (backend, pool) = (self.backend.clone(), self.pool.clone());
        tasks.spawn(async move { backend.follow_log().await });
        tasks.spawn(async move { pool.run_health_checks().await });
        let backend = self.backend.clone();
        tasks.spawn(async move { backend.follow_database().await });
        let backend = self.backend.clone();
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(MAINTENANCE_INTERVAL).await;
                backend.run_maintenance();
                backend.environment.telemetry.extend_history();
            }
        });
        let (config, handler) = (self.environment.config(), self.handler.clone());
        if config.clients.tls.is_some() || config.upstream.tls.is_some() {
            tasks.spawn(async move {
                loop {
                    tokio::time::sleep(CERTIFICATE_RELOAD_INTERVAL).await;
                    reload_certificates(handler.clone()).await;
                }
            });
        }
        self.spawn_warming(config.warm.clone());
        tasks
    }

    /// Serves until `stop`, and then lets the calls in flight finish. Fails if a task panics.
    pub async fn serve(
        &self,
        listeners: Listeners,
        stop: CancellationToken,
    ) -> Result<(), JoinError> {
        let mut tasks = self.spawn_background_tasks();
        tasks.spawn(serve_admin(listeners.admin, self.backend.clone(), stop.clone()));
        // On a worker, a new connection reaches its task without waking another thread.
        tasks.spawn(accept_clients(self.handler.clone(), listeners.main, listeners.lean, stop));
        tasks.join_next().await.expect("the set is not empty")
    }

    /// Reads the certificates again and reopens the audit log.
    pub async fn reload_files(&self) {
        reload_certificates(self.handler.clone()).await;
        if let Some(audit_log) = self.audit_log() {
            audit_log.reopen().await;
        }
    }

    /// Applies `config` without dropping a connection or the cache. Returns the settings that have
    /// changed and keep their previous values until a restart.
    pub fn reload_config(&self, mut config: Config) -> Vec<&'static str> {
        let (previous, mut ignored_settings) = (self.environment.config(), Vec::new());
        macro_rules! keep_previous {
            ($($($key:ident).+),*) => {$(
                if config.$($key).+ != previous.$($key).+ {
                    config.$($key).+.clone_from(&previous.$($key).+);
                    ignored_settings.push(stringify!($($key).+));
                }
            )*};
        }
        keep_previous!(
            listen,
            lean_listen,
            admin,
            cache.size,
            upstream.user,
            upstream.hive4_bridge
        );
        keep_previous!(
            clients,
            upstream.tls,
            upstream.kerberos,
            upstream.protection,
            log.format,
            log.audit
        );
        keep_previous!(database);
        if config.upstream.password.is_some() != previous.upstream.password.is_some() {
            keep_previous!(upstream.password);
        }
        let new_tables =
            config.warm.iter().filter(|table| !previous.warm.contains(table)).cloned().collect();
        let upstream = config.upstream.clone();
        self.environment.replace_config(config);
        self.pool.reconfigure(upstream);
        self.spawn_warming(new_tables);
        ignored_settings
    }

    fn spawn_warming(&self, tables: Vec<TablePath>) {
        let backend = self.backend.clone();
        self.environment.spawn_task(async move {
            for TablePath(name) in tables {
                while backend.pool.wait_for_capabilities().await.is_err() {}
                match backend.warm_table(name.clone()).await {
                    Ok(partitions) => info!(partitions, "{name} is warm"),
                    Err(error) => warn!("cannot warm {name}: {error}"),
                }
            }
        });
    }
}

/// An invalid file changes nothing, and open connections keep their certificates.
async fn reload_certificates(handler: Arc<ConnectionHandler>) {
    let results = run_blocking(move || {
        let Authenticator { acceptor, pool } = &handler.authenticator;
        [acceptor.reload(), pool.security_connector().reload()]
    });
    for error in results.await.into_iter().filter_map(Result::err) {
        error!("cannot reload the certificates, so the previous ones stay in use: {error}");
    }
}
