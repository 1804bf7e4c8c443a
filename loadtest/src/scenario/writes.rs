//! The write steps. They never modify a table's existing partitions.

use std::time::{Duration, Instant};

use metafront::hms::fields::{partition, storage, table};
use metafront::record;
use metafront::thrift::Value;

use super::Step;
use super::catalog::{METADATA_LOCATION, NEW_PARTITION_DATE, Table};
use crate::Control;
use crate::client::Call;
use crate::client::calls::{self, get_parameter, set_parameter};
use crate::session::{CallFailure, Session};

/// These three constants are Iceberg's defaults.
const COMMIT_ATTEMPTS: usize = 5;
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);
const LOCK_TIMEOUT: Duration = Duration::from_mins(3);

const ACQUIRED: Value = Value::I32(1);
const WAITING: Value = Value::I32(2);

pub struct Writer {
    /// Distinguishes this client's partitions from those of other clients and runs.
    id: u32,
    /// Incremented only if the previous partition may still exist, since HMS leaves a directory for
    /// each value.
    serial: u64,
    /// Whether the last added partition may still exist.
    may_exist: bool,
    writes: u64,
}

impl Default for Writer {
    fn default() -> Self {
        Self { id: fastrand::u32(..), serial: 0, may_exist: false, writes: 0 }
    }
}

impl Writer {
    pub async fn run_step(
        &mut self,
        step: Step,
        table: &Table,
        session: &mut Session,
        control: &Control,
    ) -> Result<(), CallFailure> {
        let name = &table.name;
        self.writes += 1;
        if matches!(step, Step::GetNewPartition | Step::AddPartition) {
            self.serial += u64::from(std::mem::replace(&mut self.may_exist, step.is_write()));
        }
        let values =
            Value::list([NEW_PARTITION_DATE.into(), format!("W{:08x}_{}", self.id, self.serial)]);
        let get_new = || calls::build_table_call("get_partition", name, [values.clone()]);
        match step {
            Step::GetNewPartition => session.send_with_options(&get_new(), true).await,
            Step::AddPartition => {
                let new = calls::build_partition(name, &table.object, values, self.writes);
                session.send(&calls::add_partitions(vec![new])).await
            }
            Step::AlterPartition => {
                let mut object = session.fetch(&get_new()).await?;
                set_parameter(&mut object, partition::PARAMETERS, "numRows", self.writes);
                session.send(&calls::build_table_call("alter_partition", name, [object])).await
            }
            Step::DropPartition => {
                session.send(&calls::drop_partition(name, values)).await?;
                self.may_exist = false;
                Ok(())
            }
            Step::AlterTable => {
                let mut object = fetch_table(table, session).await?;
                set_parameter(&mut object, table::PARAMETERS, "numRows", self.writes);
                session.send(&calls::alter_table(name, object)).await
            }
            Step::IcebergCommit => self.commit(table, session, control).await,
            read => unreachable!("{read:?} is a read step"),
        }
    }

    /// Reads the table, locks it, and updates its metadata location unless another commit changed
    /// that first.
    async fn commit(
        &self,
        table: &Table,
        session: &mut Session,
        control: &Control,
    ) -> Result<(), CallFailure> {
        let Table { name, .. } = table;
        // An exclusive lock on the table, outside any transaction.
        let component =
            record! { 1: 3, 2: 2, 3: name.database.as_str(), 4: name.table.as_str(), 6: 5 };
        let request = record! { 1: Value::list([component]), 3: "metafront-load", 4: "localhost" };
        let lock = Call::new("lock", record! { 1: request });
        for _ in 0..COMMIT_ATTEMPTS {
            let base = fetch_table(table, session).await?;
            let lock_response = session.fetch(&lock).await?;
            let id = record! { 1: record! { 1: lock_response.get_path(&[1]).ok_or(CallFailure::Definite)?.clone() } };
            let is_finished = async {
                if !wait_for_lock(lock_response, &id, session, control).await? {
                    return if control.is_stopped() {
                        Ok(true)
                    } else {
                        Err(CallFailure::Definite)
                    };
                }
                self.swap_metadata_location(table, &base, session).await
            }
            .await;
            session.send(&Call::new("unlock", id)).await?;
            if is_finished? {
                return Ok(());
            }
            session.statistics.lock().conflicts += 1;
        }
        Err(CallFailure::Definite)
    }

    async fn swap_metadata_location(
        &self,
        table: &Table,
        base: &Value,
        session: &mut Session,
    ) -> Result<bool, CallFailure> {
        let get_metadata_location =
            |object| get_parameter(object, table::PARAMETERS, METADATA_LOCATION);
        let object = fetch_table(table, session).await?;
        if get_metadata_location(&object) != get_metadata_location(base) {
            return Ok(false);
        }
        let root = object.get_path(&[table::STORAGE, storage::LOCATION]).and_then(Value::as_str);
        let file = format!("{:08x}-{}.metadata.json", self.id, self.writes);
        let next = format!("{}/metadata/{file}", root.unwrap_or_default());
        let mut new = object.clone();
        set_parameter(&mut new, table::PARAMETERS, METADATA_LOCATION, next);
        session.send(&calls::alter_table(&table.name, new)).await.map(|()| true)
    }
}

async fn wait_for_lock(
    mut lock: Value,
    id: &Value,
    session: &mut Session,
    control: &Control,
) -> Result<bool, CallFailure> {
    let (started, check) = (Instant::now(), Call::new("check_lock", id.clone()));
    while lock.get_path(&[2]) == Some(&WAITING)
        && started.elapsed() < LOCK_TIMEOUT
        && !control.is_stopped()
    {
        tokio::time::sleep(LOCK_POLL_INTERVAL).await;
        lock = session.fetch(&check).await?;
    }
    Ok(lock.get_path(&[2]) == Some(&ACQUIRED))
}

async fn fetch_table(table: &Table, session: &mut Session) -> Result<Value, CallFailure> {
    session.fetch(&table.get_table_req).await?.get_path(&[1]).cloned().ok_or(CallFailure::Definite)
}
