//! Rebuilds what a run's models were sent, and what they replied.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::RunDetail;
use crate::content::Unpacker;
use crate::error::Result;
use crate::json::{Fields, Json};
use crate::{Journal, Provenance, Scope};

/// One model call, redacted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exchange {
    /// The id of its step.
    pub step: String,
    /// The provider's API, as its path below `/v1/`, if the call named it.
    pub api: Option<String>,
    /// The request, byte for byte apart from redaction. `None` if the store has lost it.
    pub request: Option<Json>,
    /// The provider's HTTP status, if it answered.
    pub status: Option<u16>,
    /// The reply. A stream is folded into the shape that it has when it is not streamed.
    pub reply: Option<Json>,
    /// A reply that could not be read, or not to its end, as text.
    pub raw: Option<String>,
}

impl Journal {
    /// The recorded model calls of `run`, in the order they began. Each request holds its history,
    /// so together they can be far larger than the record.
    pub async fn exchanges(&self, run: &RunDetail, scope: &Scope) -> Result<Vec<Exchange>> {
        let project = &run.run.project;
        scope.require(project)?;
        let mut unpacker = Unpacker { store: &self.store, project, known: Default::default() };
        let mut body = async |data: &Fields<'_>, key: &str| match data.get(&format!("{key}_ref")) {
            Some(tree) => unpacker.unpack(tree).await,
            None => Ok(data.get(key).map(ToOwned::to_owned)),
        };
        let (mut exchanges, mut places) = (Vec::<Exchange>::new(), HashMap::new());
        for event in run.events.iter().filter(|event| event.provenance == Provenance::Observed) {
            let Some(verb) = event.r#type.strip_prefix("model.") else { continue };
            let data = event.fields();
            if verb == "started" {
                places.insert(&event.event_id, exchanges.len());
                exchanges.push(Exchange {
                    step: event.event_id.clone(),
                    api: data.text("api").map(Into::into),
                    request: body(&data, "input").await?,
                    ..Exchange::default()
                });
            } else if let Some(&place) = places.get(&event.context.parent_event_id) {
                let exchange = &mut exchanges[place];
                exchange.status = data.count("status").and_then(|status| status.try_into().ok());
                exchange.reply = body(&data, "output").await?;
                exchange.raw = data.text("raw").map(Into::into);
            }
        }
        Ok(exchanges)
    }
}
