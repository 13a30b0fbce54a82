//! How far a pass rate can be trusted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A share from 0 to 1, and its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Estimate {
    /// What was seen.
    pub estimate: f64,
    /// The lower end.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

/// The chance that `k` trials of a case all pass.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PassK {
    /// How many trials.
    pub k: u32,
    /// The mean over the cases.
    #[serde(flatten)]
    pub chance: Estimate,
}

impl Estimate {
    /// Wilson's interval for a share of `samples`, which must not be zero. It holds for a mean of
    /// values from 0 to 1 too, since those vary no more than values that are only 0 or 1.
    pub fn of(share: f64, samples: usize) -> Self {
        const Z: f64 = 1.959_964;
        let n = samples as f64;
        let centre = share + Z * Z / (2.0 * n);
        let reach = Z * (share * (1.0 - share) / n + Z * Z / (4.0 * n * n)).sqrt();
        let end = |reach: f64| (centre + reach) / (1.0 + Z * Z / n);
        Self {
            estimate: share,
            low: end(-reach).clamp(0.0, share),
            high: end(reach).clamp(share, 1.0),
        }
    }
}

/// `passed` says for each case how many of its `trials` passed. A case is one sample, since its
/// trials are not independent of each other.
pub(super) fn pass_k(passed: &[usize], trials: u32) -> Vec<PassK> {
    let mut chances = vec![1.0; passed.len()];
    let ks = (1..=trials).filter(|_| !passed.is_empty());
    ks.map(|k| {
        // That k trials, drawn without putting back, are all among those that passed.
        for (chance, passed) in chances.iter_mut().zip(passed) {
            *chance *= passed.saturating_sub(k as usize - 1) as f64 / f64::from(trials - k + 1);
        }
        let mean = chances.iter().sum::<f64>() / passed.len() as f64;
        PassK { k, chance: Estimate::of(mean, passed.len()) }
    })
    .collect()
}
