//! Runs the fuzz targets on seeded mutations. `scripts/fuzz` runs them under libFuzzer.

use metafront_test_support::fuzzing::TARGETS;

#[test]
fn fuzz_invariants_hold_for_mutated_seeds() {
    for target in TARGETS {
        let (seeds, mut rng) = ((target.build_seeds)(), fastrand::Rng::with_seed(1));
        for _ in 0..30_000 {
            let mut bytes = rng.choice(&seeds).unwrap().clone();
            for _ in 0..rng.usize(0..4) {
                let (start, donor) = (rng.usize(..=bytes.len()), rng.choice(&seeds).unwrap());
                let (end, donor_start) =
                    ((start + rng.usize(..4)).min(bytes.len()), rng.usize(..donor.len()));
                match rng.bool() {
                    true => drop(bytes.splice(start..end, (start..end).map(|_| rng.u8(..)))),
                    false => {
                        drop(bytes.splice(start..end, donor[donor_start..].iter().copied().take(8)))
                    }
                }
            }
            let outcome = std::panic::catch_unwind(|| (target.check)(&bytes));
            assert!(outcome.is_ok(), "{}: b\"{}\"", target.name, bytes.escape_ascii());
        }
    }
}

#[test]
fn large_field_id_deltas_survive_reencoding() {
    let scanner = TARGETS.into_iter().find(|target| target.name == "scanner").unwrap();
    let fragments = [
        b"\x82\x21\x01\x00\x06\xff\xff\x23\x01\x06\x00\x21\x00\x00\x00\x00\x00".as_slice(),
        b"\x00\x00\x00\x00\x00\xee\xf7\x40\x68\x03\x00\x00\x00\x00\x00\x00\x04".as_slice(),
        b"\x69\x00\x00\x00\x00\x00\x00\x00\x00\x76\x65\x23\x64\x01\x74\x00".as_slice(),
    ];
    (scanner.check)(&fragments.concat());
}
