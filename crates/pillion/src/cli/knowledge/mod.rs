//! `pillion knowledge`: what is believed, and correcting it.

mod entry;
mod transfer;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use jiff::Timestamp;
use pillion_experience::{Curation, Kind, Lesson, LessonPage, LessonQuery};
use pillion_journal::{Actor, Event};
use reqwest::RequestBuilder;
use serde_json::Value;

use self::entry::Entry;
use super::client::{Api, Connect, Needs, fetch};
use super::output::{self, brief};

/// The most lessons that the API gives at once.
const PAGE: usize = 500;

#[derive(Args)]
pub struct Knowledge {
    #[command(subcommand)]
    action: Action,
    /// Whose lessons [default: the config's]
    #[arg(long, global = true)]
    project: Option<String>,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Subcommand)]
enum Action {
    /// List lessons, the latest to have changed first
    List {
        /// Only lessons that have all these words
        words: Vec<String>,
        /// Only this state, or `alive` or `at_risk`
        #[arg(long)]
        state: Option<String>,
        /// As things stood at this time, such as 2026-01-05T10:00:00Z
        #[arg(long, value_name = "TIME")]
        as_of: Option<Timestamp>,
        /// How many to list
        #[arg(long, short = 'n', value_name = "N", default_value = "50")]
        limit: NonZeroUsize,
    },
    /// Show a lesson, with its evidence and history
    Show {
        /// The lesson
        id: String,
    },
    /// Propose a lesson
    Add {
        /// What is believed
        text: String,
        /// Its id [default: one made from the text]
        #[arg(long)]
        id: Option<String>,
        /// What it is about; may be repeated
        #[arg(long = "topic", value_name = "NAME")]
        topics: Vec<String>,
        /// A thing that it names; may be repeated
        #[arg(long = "entity", value_name = "NAME")]
        entities: Vec<String>,
        /// It says what happened, and not what holds in general
        #[arg(long)]
        observation: bool,
    },
    /// Say that a lesson holds
    Confirm(Verdict),
    /// Put a lesson in doubt
    Challenge(Verdict),
    /// Retire a lesson for good
    Invalidate {
        #[command(flatten)]
        verdict: Verdict,
        /// The lesson that takes its place
        #[arg(long, value_name = "ID")]
        replacement: Option<String>,
    },
    /// Share a lesson with every project, or with those of a unit
    Promote {
        #[command(flatten)]
        verdict: Verdict,
        /// A unit from `knowledge.units` in the config
        #[arg(long)]
        unit: Option<String>,
    },
    /// Write the project's lessons, one JSON object a line
    Export {
        /// Where to write [default: standard output]
        file: Option<PathBuf>,
    },
    /// Add the lessons of a file; those that are there already are left alone
    Import {
        /// JSON objects, one a line or in a list; `-` for standard input
        file: PathBuf,
        /// Also share with other projects the lessons that the file says were shared
        #[arg(long)]
        share: bool,
    },
    /// Work out every project's lessons again from the record
    Rebuild,
}

#[derive(Args)]
struct Verdict {
    /// The lesson
    id: String,
    /// Why
    #[arg(long)]
    reason: Option<String>,
}

impl Knowledge {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { action, project, connect } = self;
        let project = project.map_or_else(|| connect.place.config().map(|c| c.project), Ok)?;
        let adds = matches!(action, Action::Add { .. } | Action::Import { .. });
        let needs = if adds { Needs::Store } else { Needs::Reading };
        connect.with(needs, |api| Library { api, project, json: connect.json }.run(action)).await
    }
}

/// One project's lessons on one node.
struct Library {
    api: Api,
    project: String,
    json: bool,
}

impl Library {
    async fn run(self, action: Action) -> anyhow::Result<()> {
        let plain = Curation::default();
        match action {
            Action::List { words, state, as_of, limit } => {
                let query = LessonQuery { q: Some(words.join(" ")), state, as_of, ..self.query() };
                self.list(query, limit.get()).await
            }
            Action::Show { id } => self.show(id).await,
            Action::Add { text, id, topics, entities, observation } => {
                let mut entry = Entry::default();
                entry.kind = if observation { Kind::Observation } else { Kind::Claim };
                (entry.id, entry.proposition) = (id.unwrap_or_default(), text);
                (entry.topics, entry.entities) = (topics, entities);
                self.add(entry).await
            }
            Action::Confirm(verdict) => self.curate("confirm", verdict, plain).await,
            Action::Challenge(verdict) => self.curate("challenge", verdict, plain).await,
            Action::Invalidate { verdict, replacement } => {
                let replacement_id = replacement.unwrap_or_default();
                self.curate("invalidate", verdict, Curation { replacement_id, ..plain }).await
            }
            Action::Promote { verdict, unit } => {
                let scope_kind = if unit.is_some() { "org_unit" } else { "organization" }.into();
                let scope_id = unit.unwrap_or_default();
                self.curate("promote", verdict, Curation { scope_kind, scope_id, ..plain }).await
            }
            Action::Export { file } => self.export(file).await,
            Action::Import { file, share } => self.import(&file, share).await,
            Action::Rebuild => {
                let done: Value = fetch(self.api.post(&route("rebuild"))?).await?;
                self.say(&done, "rebuilt")
            }
        }
    }

    async fn list(&self, query: LessonQuery, limit: usize) -> anyhow::Result<()> {
        let page = self.lessons(query, limit).await?;
        if self.json {
            return output::json(&page);
        }
        if page.count == 0 {
            return Ok(output::line("No lessons. Add one with `pillion knowledge add TEXT`.")?);
        }
        let row = |lesson: &Lesson| {
            [
                lesson.id.clone(),
                state(lesson),
                lesson.helpful_outcomes.to_string(),
                output::time(lesson.updated_at),
                brief(&lesson.proposition, 80),
            ]
        };
        output::table(
            ["ID", "STATE", "HELPED", "UPDATED", "LESSON"],
            page.knowledge.iter().map(row),
        )?;
        if page.count < page.total {
            eprintln!("{} of {}; --limit shows more", page.count, page.total);
        }
        Ok(())
    }

    async fn show(&self, id: String) -> anyhow::Result<()> {
        let query = LessonQuery { knowledge_id: Some(id), ..self.query() };
        for lesson in self.page(&query).await?.knowledge {
            if self.json { output::json(&lesson)? } else { describe(&lesson)? }
        }
        Ok(())
    }

    async fn curate(&self, verb: &str, verdict: Verdict, more: Curation) -> anyhow::Result<()> {
        let curation = Curation {
            knowledge_id: verdict.id,
            project: self.project.clone(),
            actor: user(),
            reason: verdict.reason.unwrap_or_default(),
            ..more
        };
        let event: Event = fetch(self.api.post(&route(verb))?.json(&curation)).await?;
        let done = event.r#type.trim_start_matches("knowledge.");
        self.say(&event, &format!("{done} {}", curation.knowledge_id))
    }

    /// Up to `limit` lessons, as one page.
    async fn lessons(&self, mut query: LessonQuery, limit: usize) -> anyhow::Result<LessonPage> {
        let mut knowledge = Vec::new();
        loop {
            query.limit = Some(PAGE.min(limit - knowledge.len()));
            let mut page = self.page(&query).await?;
            knowledge.append(&mut page.knowledge);
            if page.next_cursor.is_empty() || knowledge.len() >= limit {
                return Ok(LessonPage { count: knowledge.len(), knowledge, ..page });
            }
            query.cursor = Some(page.next_cursor);
        }
    }

    async fn page(&self, query: &LessonQuery) -> anyhow::Result<LessonPage> {
        fetch(self.request(query)?).await
    }

    fn request(&self, query: &LessonQuery) -> anyhow::Result<RequestBuilder> {
        Ok(self.api.get(&["v1", "observations", "knowledge"])?.query(query))
    }

    fn query(&self) -> LessonQuery {
        LessonQuery { project: self.project.clone(), ..LessonQuery::default() }
    }

    fn say(&self, value: &impl serde::Serialize, words: &str) -> anyhow::Result<()> {
        if self.json { output::json(value) } else { Ok(output::line(words)?) }
    }
}

fn route(verb: &str) -> [&str; 4] {
    ["v1", "observations", "knowledge", verb]
}

fn user() -> Actor {
    let name = std::env::var("USER").ok().filter(|name| !name.trim().is_empty());
    Actor { id: name.unwrap_or_else(|| "cli".into()), r#type: "human".into() }
}

fn state(lesson: &Lesson) -> String {
    format!("{}{}", lesson.state.as_str(), if lesson.at_risk { ", at risk" } else { "" })
}

fn describe(lesson: &Lesson) -> std::io::Result<()> {
    let links =
        lesson.relationships.iter().map(|link| format!("{} {}", link.r#type, link.target_id));
    let evidence = lesson.evidence.iter().map(|evidence| &*evidence.r#ref);
    let (usage, helped, harmed) = (lesson.usage, lesson.helpful_outcomes, lesson.harmful_outcomes);
    let (offered, used) = (usage.hint_offers, usage.reuse_count);
    output::line(format!("{}\n", lesson.proposition))?;
    for (name, value) in [
        ("id", lesson.id.clone()),
        ("state", state(lesson)),
        ("project", lesson.project.clone()),
        ("scope", lesson.reach.unit().unwrap_or(lesson.reach.kind()).into()),
        ("topics", lesson.topics.join(", ")),
        ("entities", lesson.entities.join(", ")),
        ("record", format!("offered {offered}, used {used}, helped {helped}, harmed {harmed}")),
        ("links", links.collect::<Vec<_>>().join(", ")),
        ("rests on", lesson.risk_sources.join(", ")),
        ("replaced by", lesson.replacement_id.clone().unwrap_or_default()),
        ("evidence", evidence.collect::<Vec<_>>().join(", ")),
    ] {
        if !value.is_empty() {
            output::line(format!("{name:<12} {value}"))?;
        }
    }
    output::line("")?;
    let rows = lesson.history.iter().cloned().map(|entry| {
        let why = entry.reason.or(entry.rule).unwrap_or_default();
        [output::time(entry.at), entry.r#type, entry.state.as_str().into(), entry.actor.id, why]
    });
    output::table(["TIME", "EVENT", "STATE", "BY", "WHY"], rows)
}
