//! Durable events from a shell: `groups`, `dead-letters` and `tail --group`.

use anyhow::Context;
use clap::{Args, Subcommand};
use pillion_bus::GroupStatus;
use pillion_http::{DeadLetter, DeadLetters as Page};
use pillion_wire::{Envelope, Name};
use reqwest::{Method, RequestBuilder};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::client::{Api, Connect, Needs, fetch, send};
use super::output;

#[derive(Args)]
pub struct Groups {
    #[command(subcommand)]
    action: Option<GroupAction>,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Subcommand)]
enum GroupAction {
    /// Show how far each group has come (the default)
    List,
    /// Forget a group, so that no event is kept for it
    Remove { name: Name },
}

impl Groups {
    pub async fn run(self) -> anyhow::Result<()> {
        #[derive(Serialize, Deserialize)]
        struct Listing {
            groups: Vec<GroupStatus>,
        }
        let Self { action, connect } = self;
        let json = connect.json;
        let work = |api: Api| async move {
            if let Some(GroupAction::Remove { name }) = action {
                send(api.request(Method::DELETE, &["v1", "groups", &name])?).await?;
                return if json { output::json(&json!({"removed": name})) } else { Ok(()) };
            }
            let listing: Listing = fetch(api.get(&["v1", "groups"])?).await?;
            if json {
                return output::json(&listing);
            }
            if listing.groups.is_empty() {
                return Ok(output::line("No groups. `pillion tail --group NAME` makes one.")?);
            }
            let row = |GroupStatus { name, pattern, waiting, unacknowledged, .. }| {
                [name, pattern, waiting.to_string(), unacknowledged.to_string()]
            };
            let headings = ["GROUP", "PATTERN", "WAITING", "UNACKNOWLEDGED"];
            Ok(output::table(headings, listing.groups.into_iter().map(row))?)
        };
        connect.with(Needs::Broker, work).await
    }
}

#[derive(Args)]
pub struct DeadLetters {
    #[command(subcommand)]
    action: Option<LetterAction>,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Subcommand)]
enum LetterAction {
    /// Show them, oldest first (the default); with --json, one a line
    List,
    /// Give them back to their groups
    Retry(Chosen),
    /// Delete them
    Discard(Chosen),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Chosen {
    /// Ids from `pillion dead-letters list`
    #[arg(value_name = "ID")]
    ids: Vec<u64>,
    /// Every one that is there now
    #[arg(long)]
    all: bool,
}

impl DeadLetters {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { action, connect } = self;
        let json = connect.json;
        let work = |api: Api| async move {
            let (Chosen { mut ids, all }, retry) = match action {
                None | Some(LetterAction::List) => return list(&api, json).await,
                Some(LetterAction::Retry(chosen)) => (chosen, true),
                Some(LetterAction::Discard(chosen)) => (chosen, false),
            };
            if all {
                ids = letters(&api, |letter| Ok(letter.id)).await?;
            }
            for id in ids.iter().map(u64::to_string) {
                let request = match retry {
                    true => api.post(&["v1", "dead-letters", &id, "retry"]),
                    false => api.request(Method::DELETE, &["v1", "dead-letters", &id]),
                };
                send(request?).await?;
            }
            let done = if retry { "retried" } else { "discarded" };
            if json {
                return output::json(&json!({done: ids}));
            }
            Ok(output::line(format!("{done} {}", ids.len()))?)
        };
        connect.with(Needs::Broker, work).await
    }
}

async fn list(api: &Api, json: bool) -> anyhow::Result<()> {
    if json {
        let print = |letter| Ok(output::raw(&serde_json::to_string(&letter)?)?);
        return letters(api, print).await.map(drop);
    }
    let row = |DeadLetter { id, at, group, attempts, error, event }| {
        let name = Envelope::decode(event.get().to_owned())?.event_type.to_string();
        let error = output::brief(&error, 80);
        Ok([id.to_string(), output::time(at), group, name, attempts.to_string(), error])
    };
    match letters(api, row).await? {
        rows if rows.is_empty() => Ok(output::line("No dead letters.")?),
        rows => Ok(output::table(["ID", "AT", "GROUP", "EVENT", "ATTEMPTS", "ERROR"], rows)?),
    }
}

/// What `keep` makes of each dead letter.
async fn letters<T>(
    api: &Api,
    keep: impl Fn(DeadLetter) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    let (mut kept, mut after) = (Vec::new(), 0);
    loop {
        let page: Page =
            fetch(api.get(&["v1", "dead-letters"])?.query(&[("after", after)])).await?;
        let Some(last) = page.letters.last() else { return Ok(kept) };
        after = last.id;
        for letter in page.letters {
            kept.push(keep(letter)?);
        }
    }
}

/// Repeats `pull` until `count` events are printed, and acknowledges each once it is. It takes them
/// one by one, so that a command which is stopped holds back at most one.
pub async fn read(
    api: &Api,
    pull: RequestBuilder,
    mut count: u64,
    print: impl Fn(&str) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    #[derive(Deserialize)]
    struct Delivery {
        receipt: String,
        event: Box<RawValue>,
    }
    #[derive(Deserialize)]
    struct Pulled {
        deliveries: Vec<Delivery>,
    }
    let pull = pull.query(&[("wait", 5)]);
    while count > 0 {
        let pulled: Pulled = fetch(pull.try_clone().context("the pull is not valid")?).await?;
        for Delivery { receipt, event } in pulled.deliveries {
            print(event.get())?;
            send(api.post(&["v1", "acks"])?.json(&json!({"receipt": receipt}))).await?;
            count -= 1;
        }
    }
    Ok(())
}
