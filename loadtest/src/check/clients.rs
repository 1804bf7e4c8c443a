//! The concurrent clients of the consistency check: writers, readers and the comparison.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metafront::thrift::Value;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::history_checker::HistoryChecker;
use super::register::Register;
use crate::Control;
use crate::client::{Call, Endpoint};
use crate::scenario::Workload;
use crate::session::{CallFailure, Session};
use crate::statistics::SharedStatistics;

const WRITE_INTERVAL: Duration = Duration::from_millis(50);
/// Long enough for other clients to write between two failing writes.
const FAILING_WRITE_INTERVAL: Duration = Duration::from_millis(250);
const READ_INTERVAL: Duration = Duration::from_millis(2);
const COMPARE_INTERVAL: Duration = Duration::from_millis(20);
/// The wait before a retry, so that a write whose reply was lost can complete first.
const INDETERMINATE_WRITE_DELAY: Duration = Duration::from_secs(1);

pub struct CheckContext {
    pub endpoints: Vec<(Arc<Endpoint>, SharedStatistics)>,
    /// The indexes of the endpoints that receive writes.
    pub writable: Vec<usize>,
    pub registers: Vec<Register>,
    pub failing_writes: Vec<Call>,
    pub checker: Mutex<HistoryChecker>,
    /// An acknowledged write is lost if the first endpoint does not return it within this time.
    pub lost_write_timeout: Duration,
    /// Stops the client loops.
    pub client_control: Control,
}

impl CheckContext {
    pub fn create_sessions(&self) -> Vec<Session> {
        self.endpoints
            .iter()
            .map(|(endpoint, statistics)| Session::new(endpoint, statistics))
            .collect()
    }

    pub async fn run_writer(self: Arc<Self>, index: usize) {
        let (register, mut sessions) = (&self.registers[index], self.create_sessions());
        let (mut version, mut is_indeterminate) = (1, false);
        while !self.client_control.is_stopped() {
            let endpoint = self.writable[fastrand::usize(..self.writable.len())];
            let call = register.build_write(version);
            self.checker.lock().record_send(index, version);
            let result = sessions[endpoint].send(&call).await;
            let describe_write =
                || format!("{} (version {version}) on {}", call.method(), register.name);
            let stored = match result {
                Ok(()) => {
                    self.checker.lock().record_acknowledgement(index, Instant::now());
                    let stored = self
                        .is_stored(register, version, &mut sessions, self.lost_write_timeout)
                        .await;
                    let mut checker = self.checker.lock();
                    // If no endpoint replies, the acknowledged write is assumed to be stored.
                    checker.record_outcome(index, stored != Some(false));
                    let findings = &mut checker.endpoints[endpoint];
                    findings.counts.writes += 1;
                    if stored == Some(false) {
                        findings.counts.lost_writes += 1;
                        findings.add_example(format!(
                            "{} succeeded but was not stored.",
                            describe_write()
                        ));
                    }
                    stored != Some(false)
                }
                Err(failure) => {
                    if failure == CallFailure::Indeterminate {
                        is_indeterminate = true;
                        sleep(INDETERMINATE_WRITE_DELAY).await;
                    }
                    let stored =
                        self.is_stored(register, version, &mut sessions, Duration::ZERO).await;
                    let mut checker = self.checker.lock();
                    if stored == Some(true) {
                        checker.record_acknowledgement(index, Instant::now());
                        checker.record_outcome(index, true);
                    }
                    // A duplicated add or drop fails because the first copy has succeeded.
                    if stored == Some(true) && !is_indeterminate {
                        let findings = &mut checker.endpoints[endpoint];
                        findings.counts.duplicate_writes += 1;
                        findings
                            .add_example(format!("{} failed but took effect.", describe_write()));
                    }
                    stored == Some(true)
                }
            };
            version += u64::from(stored);
            is_indeterminate = !stored && (is_indeterminate || result.is_ok());
            sleep(WRITE_INTERVAL).await;
        }
    }

    /// Sends each of `failing_writes` round-robin through each writable endpoint.
    pub async fn send_failing_writes(self: Arc<Self>) {
        let mut sessions = self.create_sessions();
        // On a connection to HMS itself, only closing ends a leaked transaction.
        sessions.iter_mut().for_each(|session| session.connection_per_call = true);
        for call in
            self.failing_writes.iter().cycle().take_while(|_| !self.client_control.is_stopped())
        {
            for &endpoint in &self.writable {
                if sessions[endpoint].send_invalid(call).await == Ok(true) {
                    let findings = &mut self.checker.lock().endpoints[endpoint];
                    findings.counts.mismatches += 1;
                    findings.add_example(format!("An invalid {} succeeded.", call.method()));
                }
            }
            sleep(FAILING_WRITE_INTERVAL).await;
        }
    }

    /// Returns whether the first endpoint returns `version` within `timeout`. A proxy could return
    /// a write that was never committed, so the others are read only if the first does not reply.
    /// Returns `None` if the first does not reply and no other returns `version`.
    async fn is_stored(
        &self,
        register: &Register,
        version: u64,
        sessions: &mut [Session],
        timeout: Duration,
    ) -> Option<bool> {
        let started = Instant::now();
        loop {
            let mut has_first_replied = false;
            for (endpoint, session) in sessions.iter_mut().enumerate() {
                let Ok(reply) = session.fetch(&register.reads[0]).await else { continue };
                if register.parse_version(&reply) == Some(version) {
                    return Some(true);
                }
                if endpoint == 0 {
                    has_first_replied = true;
                    break;
                }
            }
            if started.elapsed() >= timeout {
                return has_first_replied.then_some(false);
            }
            sleep(WRITE_INTERVAL).await;
        }
    }

    pub async fn run_reader(self: Arc<Self>, endpoint: usize) {
        let mut session = self.create_sessions().swap_remove(endpoint);
        while !self.client_control.is_stopped() {
            let index = fastrand::usize(..self.registers.len());
            let register = &self.registers[index];
            let call = &register.reads[fastrand::usize(..register.reads.len())];
            let started = Instant::now();
            let reply = session.fetch(call).await;
            if let Ok(reply) = &reply {
                let description = format!("{} on {}", call.method(), register.name);
                self.checker.lock().record_read(
                    index,
                    endpoint,
                    started,
                    register.parse_version(reply),
                    &description,
                );
            }
            sleep(if reply.is_ok() { READ_INTERVAL } else { WRITE_INTERVAL }).await;
        }
    }

    /// Compares reads of tables that receive no writes.
    pub async fn compare_unmodified_tables(self: Arc<Self>, workload: Workload) {
        let mut sessions = self.create_sessions();
        for number in (0..).take_while(|_| !self.client_control.is_stopped()) {
            let (operation, mut selection) = workload.select_operation(number);
            let object_name =
                selection.table.map_or(selection.database.into(), |table| table.name.to_string());
            if let Some(call) = selection.build_read(operation.steps[0]) {
                self.compare_replies(&call, &object_name, &mut sessions).await;
            }
            sleep(COMPARE_INTERVAL).await;
        }
    }

    pub async fn compare_replies(&self, call: &Call, object_name: &str, sessions: &mut [Session]) {
        let [first, others @ ..] = sessions else { return };
        let Ok(expected) = fetch_normalized(first, call).await else { return };
        for (endpoint, session) in (1..).zip(others) {
            let difference = match fetch_normalized(session, call).await {
                Ok(reply) => {
                    (reply != expected).then(|| describe_first_difference(&expected, &reply))
                }
                Err(CallFailure::Definite) => Some(": the call failed".into()),
                Err(CallFailure::Indeterminate) => continue,
            };
            // An external client may have written between the two reads.
            if difference.is_some() && fetch_normalized(first, call).await.as_ref() != Ok(&expected)
            {
                return;
            }
            let findings = &mut self.checker.lock().endpoints[endpoint];
            findings.counts.compared += 1;
            if let Some(difference) = difference {
                findings.counts.mismatches += 1;
                findings.add_example(format!(
                    "{} on {object_name} differs{difference}.",
                    call.method()
                ));
            }
        }
    }
}

async fn fetch_normalized(session: &mut Session, call: &Call) -> Result<Value, CallFailure> {
    let mut reply = session.fetch(call).await?;
    // HMS returns the result of a partial specification in no defined order.
    if let Value::List(items) = &mut reply
        && call.method().contains("_ps")
    {
        items.sort();
    }
    Ok(reply)
}

/// Describes the path to the first value that differs, and both values.
fn describe_first_difference(expected: &Value, actual: &Value) -> String {
    let inner = match (expected, actual) {
        (Value::Struct(a), Value::Struct(b)) => a.iter().find_map(|(id, a)| {
            let b = b.get(id).filter(|b| a != *b)?;
            Some(format!(", field {id}{}", describe_first_difference(a, b)))
        }),
        (Value::Map(a), Value::Map(b)) => a.iter().find_map(|(key, a)| {
            let b = b.get(key).filter(|b| a != *b)?;
            Some(format!(", entry {key:?}{}", describe_first_difference(a, b)))
        }),
        (Value::List(a), Value::List(b)) if a.len() != b.len() => {
            Some(format!(": {} items, not {}", b.len(), a.len()))
        }
        (Value::List(a), Value::List(b)) => {
            let index = a.iter().zip(b).position(|(a, b)| a != b);
            index.map(|index| {
                format!(", item {index}{}", describe_first_difference(&a[index], &b[index]))
            })
        }
        _ => None,
    };
    inner.unwrap_or_else(|| {
        format!(": {:.80}, not {:.80}", format!("{actual:?}"), format!("{expected:?}"))
    })
}
