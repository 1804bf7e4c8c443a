//! Runs the background load together with writers that detect lost and duplicate writes.

use std::time::Duration;

use metafront_load::check::ConsistencyCheck;
use metafront_load::report::format_count;
use metafront_load::{Control, block_on, seed};
use metafront_test_support::{ProxyProcess, Testbed};

use crate::results::TargetResults;
use crate::traffic::{Outcomes, Traffic, is_read};

const DELAY_BEFORE_FAULT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct WriteChecker {
    pub outcomes: Outcomes,
    /// The number of alter events in the notification log beyond the alters that clients sent.
    extra_alter_count: u64,
}

impl WriteChecker {
    pub fn run_during(
        &mut self,
        testbed: &mut Testbed,
        proxy: &ProxyProcess,
        inject_fault: impl FnOnce(&mut Testbed),
    ) {
        let check = ConsistencyCheck {
            targets: vec![proxy.address.into()],
            write_to: Vec::new(),
            database: seed::DATABASE.into(),
            duration: Duration::from_hours(1),
            writers: 3,
            readers: 1,
            max_staleness: Duration::ZERO,
            lost_after: Duration::from_secs(5),
        };
        let (control, initial_alter_count) = (Control::default(), count_logged_alters(testbed));
        let traffic = Traffic::start(proxy.address);
        let check_thread = std::thread::spawn({
            let control = control.clone();
            move || block_on(check.run(&control)).unwrap()
        });
        while control.get_progress().is_none() && !check_thread.is_finished() {
            std::thread::sleep(Duration::from_millis(20));
        }
        std::thread::sleep(DELAY_BEFORE_FAULT);
        inject_fault(testbed);
        control.stop();
        let mut outcomes = traffic.stop();
        outcomes.0.extend(check_thread.join().unwrap().targets);

        // An alter is idempotent, so only the notification log reveals a duplicate.
        let sent_count = outcomes.sum(|method| method.starts_with("alter_"), |row| row.count);
        self.extra_alter_count +=
            (count_logged_alters(testbed) - initial_alter_count).saturating_sub(sent_count);
        self.outcomes.0.extend(outcomes.0);
    }

    pub fn evaluate_writes(&self, results: &mut TargetResults) {
        let (mut duplicate_count, mut lost_count, mut incorrect_count) =
            (self.extra_alter_count, 0, 0);
        for consistency in self.outcomes.0.iter().filter_map(|outcome| outcome.consistency.as_ref())
        {
            consistency.examples.iter().for_each(|example| println!("{example}"));
            duplicate_count += consistency.duplicate_writes;
            lost_count += consistency.lost_writes;
            incorrect_count += consistency.stale_reads + consistency.mismatches;
        }
        let is_write = |method: &str| !is_read(method);
        let write_count = format_count(self.outcomes.sum(is_write, |row| row.count));
        let failed_count = self.outcomes.sum(is_write, |row| row.errors);
        results.add(
            "no duplicate or lost write",
            format!("{duplicate_count} duplicate and {lost_count} lost of {write_count}; {failed_count} returned an error"),
            duplicate_count + lost_count == 0,
        );
        results.add("no stale or incorrect read", incorrect_count, incorrect_count == 0);
    }
}

fn count_logged_alters(testbed: &Testbed) -> u64 {
    let query = r#"SELECT count(*) FROM "NOTIFICATION_LOG" WHERE "EVENT_TYPE" LIKE 'ALTER%'"#;
    testbed.execute_sql(query).trim().parse().unwrap()
}
