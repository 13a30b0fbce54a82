//! The wire types, through their public API.

mod envelope;
mod parts;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { rng_seed, failure_persistence: None, ..ProptestConfig::with_cases(128) }
}

/// Any JSON value, with strings full of what a careless scanner would trip over.
fn any_json() -> impl Strategy<Value = Value> {
    let text = r#"[\[\]{}"\\\n\raé😀 ]{0,12}"#;
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text.prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}
