//! `pillion hints`: the lessons that fit a task.

use clap::Args;
use pillion_experience::{HintRequest, Hints as Reply};

use super::client::{Api, Connect, Needs, fetch};
use super::output;

#[derive(Args)]
pub struct Hints {
    /// The task or the error, in plain words
    #[arg(required = true)]
    text: Vec<String>,
    /// Whose lessons to search [default: the config's]
    #[arg(long)]
    project: Option<String>,
    /// Always consider lessons that name this; may be repeated
    #[arg(long = "entity", value_name = "NAME")]
    entities: Vec<String>,
    /// Always consider lessons on this topic; may be repeated
    #[arg(long = "topic", value_name = "NAME")]
    topics: Vec<String>,
    /// The most hints
    #[arg(long, short = 'n', value_name = "N", default_value = "5", value_parser = 1..=20)]
    limit: i64,
    /// The longest wait for the embedding model and for new lessons' vectors
    #[arg(long, value_name = "SECONDS", default_value = "120")]
    wait: f64,
    #[command(flatten)]
    connect: Connect,
}

impl Hints {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { text, project, entities, topics, limit, wait, connect } = self;
        let request = HintRequest {
            project: project.map_or_else(|| connect.place.config().map(|c| c.project), Ok)?,
            query: text.join(" "),
            entities,
            topics,
            limit,
            wait: Some(wait),
            ..HintRequest::default()
        };
        connect.with(Needs::Reading, |api| ask(api, request, connect.json)).await
    }
}

async fn ask(api: Api, request: HintRequest, json: bool) -> anyhow::Result<()> {
    let reply: Reply = fetch(api.post(&["v1", "observations", "hints"])?.json(&request)).await?;
    if json {
        return output::json(&reply);
    }
    match &reply.notice {
        Some(notice) => eprintln!("{}", output::printable(notice)),
        None if reply.pending > 0 => eprintln!("{} texts are not embedded yet", reply.pending),
        None => {}
    }
    if reply.hints.is_empty() {
        eprintln!("No lesson fits.");
    }
    for (rank, lesson) in (1..).zip(reply.hints.into_iter().map(|hint| hint.lesson)) {
        let standing = lesson.caution.as_deref().unwrap_or(lesson.state.as_str());
        output::line(format!("{rank}. {}", lesson.proposition.replace('\n', "\n   ")))?;
        let reasons = lesson.matched_by.join(" ");
        output::line(format!("   {} | {standing} | {reasons}", lesson.knowledge_id))?;
    }
    Ok(())
}
