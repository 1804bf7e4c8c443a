//! Runs one fuzz target under libFuzzer. `scripts/fuzz` builds and starts it.

#![no_main]

use std::sync::LazyLock;

use metafront_test_support::fuzzing::{FuzzTarget, TARGETS};

static TARGET: LazyLock<&FuzzTarget> = LazyLock::new(|| {
    let name = std::env::var("METAFRONT_FUZZ_TARGET").unwrap();
    TARGETS
        .iter()
        .find(|target| target.name == name)
        .expect("METAFRONT_FUZZ_TARGET is not a fuzz target")
});

libfuzzer_sys::fuzz_target!(
    init: for (index, seed) in (TARGET.build_seeds)().into_iter().enumerate() {
        std::fs::write(format!("corpus/seed-{index}"), seed).unwrap();
    },
    |bytes: &[u8]| (TARGET.check)(bytes)
);
