use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::Reach;

/// The `knowledge` section of the configuration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "KnowledgeSettings")]
pub struct Settings {
    /// A folder, a model on the Hugging Face Hub (`owner/name`), or `none` to match on words alone.
    /// Without it `PILLION_EMBEDDING_MODEL` decides, and without that it is all-MiniLM-L6-v2.
    pub embedding_model: Option<String>,
    /// The cosine below which the model's vectors count as unrelated. The default suits the default
    /// model; one that scores all text as alike needs more.
    #[serde(deserialize_with = "cosine")]
    pub min_similarity: f32,
    /// Whether a node serves its project's hints as the tool `pillion.hints`.
    pub tool: bool,
    /// Whether hints are added to the prompts of the model door and of built-in agents.
    pub inject: bool,
    /// The projects in each organisational unit, those of its sub-units included.
    pub units: BTreeMap<String, Vec<String>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            embedding_model: None,
            min_similarity: 0.25,
            tool: true,
            inject: false,
            units: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// The defaults, but with no model, so that nothing is ever downloaded.
    pub fn words_only() -> Self {
        Self { embedding_model: Some("none".into()), ..Self::default() }
    }

    /// Whether a lesson of another project, with this reach, is shown to `project`.
    pub(crate) fn shares(&self, reach: &Reach, project: &str) -> bool {
        match reach {
            Reach::Project => false,
            Reach::OrgUnit(unit) => {
                self.units.get(unit).is_some_and(|all| all.iter().any(|name| name == project))
            }
            Reach::Organization => true,
        }
    }
}

fn cosine<'de, D: Deserializer<'de>>(from: D) -> Result<f32, D::Error> {
    let cosine = Some(f32::deserialize(from)?).filter(|cosine| (0.0..1.0).contains(cosine));
    cosine.ok_or_else(|| D::Error::custom("expected a cosine from 0 up to 1"))
}
