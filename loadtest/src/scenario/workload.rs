//! A scenario bound to a catalog. Operation number N depends only on N and the random seed.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::writes::Writer;
use super::{Catalog, Operation, Scenario, Selection};
use crate::client::{Call, calls};
use crate::session::{CallFailure, Session};
use crate::{Control, Error};

/// The most likely value of the first partition key advances by one after this many operations.
const OPERATIONS_PER_VALUE: u64 = 100;

#[derive(Clone, Default)]
pub struct Workload {
    pub connection_per_call: bool,
    catalog: Catalog,
    operations: Vec<WeightedOperation>,
    /// If not empty, these calls are sent round-robin instead of `operations`.
    calls: Vec<Call>,
    skew: f64,
    seed: u64,
}

#[derive(Clone)]
struct WeightedOperation {
    operation: Operation,
    /// The indexes of the tables that the operation supports. Empty if it needs no table.
    tables: Vec<usize>,
    /// The sum of the weights of this operation and all preceding ones.
    cumulative_weight: u64,
}

/// One simulated client.
pub struct SimulatedClient {
    pub session: Session,
    writer: Writer,
}

impl SimulatedClient {
    pub fn new(session: Session) -> Self {
        Self { session, writer: Writer::default() }
    }
}

impl Workload {
    pub fn from_calls(calls: Vec<Call>) -> Result<Self, Error> {
        if calls.is_empty() {
            return Err(Error::Input("the list of calls is empty".into()));
        }
        Ok(Self { calls, ..Self::default() })
    }

    pub fn new(
        scenario: &Scenario,
        catalog: Catalog,
        seed: u64,
        notes: &mut Vec<String>,
    ) -> Result<Self, Error> {
        let (mut operations, mut cumulative_weight) = (Vec::new(), 0);
        for operation in scenario.operations.iter().filter(|operation| operation.weight > 0) {
            let needs_table = operation.steps.iter().any(|step| step.needs_table());
            let is_supported =
                |&index: &usize| needs_table && operation.supports(&catalog.tables[index]);
            let mut tables: Vec<_> = (0..catalog.tables.len()).filter(is_supported).collect();
            if operation.largest_table {
                let largest = tables.iter().max_by_key(|&&index| catalog.tables[index].partitions);
                tables = largest.copied().into_iter().collect();
            }
            if needs_table && tables.is_empty() || catalog.databases.is_empty() {
                notes.push(format!(
                    "Skipped the operation {:?}: no table supports its steps.",
                    operation.name
                ));
                continue;
            }
            cumulative_weight += u64::from(operation.weight);
            operations.push(WeightedOperation {
                operation: operation.clone(),
                tables,
                cumulative_weight,
            });
        }
        if operations.is_empty() {
            let name = &scenario.name;
            return Err(Error::Input(format!(
                "no table supports the scenario {name} (discovered {catalog}): run `seed`"
            )));
        }
        let Scenario { connection_per_call, skew, .. } = *scenario;
        Ok(Self { connection_per_call, catalog, operations, calls: Vec::new(), skew, seed })
    }

    pub fn get_written_databases(&self) -> Vec<String> {
        let writing = self.operations.iter().filter(|weighted| weighted.operation.is_write());
        let tables =
            writing.flat_map(|weighted| &weighted.tables).map(|&index| &self.catalog.tables[index]);
        BTreeSet::from_iter(tables.map(|table| table.name.database.clone())).into_iter().collect()
    }

    /// Runs operation `number` up to its first failed step, as a client's statement would. Returns
    /// the operation's name and result.
    pub async fn run_operation(
        &self,
        number: u64,
        client: &mut SimulatedClient,
        control: &Control,
    ) -> (&str, Result<(), CallFailure>) {
        if !self.calls.is_empty() {
            let call = &self.calls[number as usize % self.calls.len()];
            return (call.method(), client.session.send(call).await);
        }
        let (operation, mut selection) = self.select_operation(number);
        for &step in &operation.steps {
            let result = match selection.build_read(step) {
                Some(call) => client.session.send(&call).await,
                None => {
                    let table = selection.table.expect("only database reads have no table");
                    Box::pin(client.writer.run_step(step, table, &mut client.session, control))
                        .await
                }
            };
            if result.is_err() {
                return (&operation.name, result);
            }
        }
        (&operation.name, Ok(()))
    }

    pub fn select_operation(&self, number: u64) -> (&Operation, Selection<'_>) {
        let mut rng =
            Rng::with_seed(Rng::with_seed(self.seed).u64(..) ^ Rng::with_seed(number).u64(..));
        let sampled_weight =
            rng.u64(..self.operations.last().map_or(1, |last| last.cumulative_weight));
        let WeightedOperation { operation, tables, .. } = &self.operations[self
            .operations
            .partition_point(|weighted| weighted.cumulative_weight <= sampled_weight)];
        let Catalog { databases, tables: all_tables } = &self.catalog;
        let table = tables
            .get(sample_zipf(&mut rng, tables.len(), self.skew))
            .map(|&index| &all_tables[index]);
        let database = match table {
            Some(table) => &table.name.database,
            None => &databases[sample_zipf(&mut rng, databases.len(), self.skew)],
        };
        let groups = table.map_or(0, |table| table.groups.len()).max(1);
        let current_group = (number / OPERATIONS_PER_VALUE) as usize % groups;
        let last = (current_group + groups - 1 - sample_zipf(&mut rng, groups, self.skew)) % groups;
        let first = last.saturating_sub(rng.usize(..usize::from(operation.span)));
        let limit = operation.limit.unwrap_or(calls::NO_LIMIT);
        (operation, Selection { catalog: &self.catalog, database, table, first, last, limit, rng })
    }
}

/// Samples a rank below `count` by inverting the continuous form of Zipf's law.
fn sample_zipf(rng: &mut Rng, count: usize, skew: f64) -> usize {
    if count <= 1 {
        return 0;
    }
    let (upper_bound, power) = ((count + 1) as f64, 1.0 - skew);
    let rank = match power.abs() < 1e-6 {
        true => upper_bound.powf(rng.f64()),
        false => (rng.f64() * (upper_bound.powf(power) - 1.0) + 1.0).powf(power.recip()),
    };
    (rank as usize).clamp(1, count) - 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skew_favours_low_ranks_and_still_samples_the_last() {
        let count_samples = |skew| {
            let (mut rng, mut counts) = (Rng::with_seed(1), [0; 100]);
            (0..100_000).for_each(|_| counts[sample_zipf(&mut rng, 100, skew)] += 1);
            (counts[0], counts[99])
        };
        assert!(matches!(count_samples(0.0), (900..1100, 900..1100)));
        assert!(matches!(count_samples(1.0), (14_000..16_000, 150..300)));
    }
}
