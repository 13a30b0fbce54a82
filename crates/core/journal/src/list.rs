//! Lists events.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::event::{Event, nanos};
use crate::{Journal, Scope};

/// Which events to list. Text filters are exact, and a blank one is no filter.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EventQuery {
    /// Without it, every project that the caller may see.
    pub project: Option<String>,
    /// By `source.id`.
    pub source_id: Option<String>,
    /// By `event_id`.
    pub event_id: Option<String>,
    /// By `context.run`.
    pub run: Option<String>,
    /// By `context.task`.
    pub task: Option<String>,
    /// By `context.actor.id`.
    pub actor: Option<String>,
    /// By `type`.
    pub r#type: Option<String>,
    /// By any of these types, split by commas. The first 32 count.
    pub types: Option<String>,
    /// Occurred at or after this.
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    pub since: Option<Timestamp>,
    /// Occurred at or before this.
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    pub until: Option<Timestamp>,
    /// Received at or before this.
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    pub known_at: Option<Timestamp>,
    /// `asc` (the default) or `desc`, by time of occurrence and then by arrival.
    pub order: Option<String>,
    /// From 1 to 500; 100 by default.
    pub limit: Option<usize>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

/// One page of events.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct EventPage {
    /// The events.
    pub events: Vec<Event>,
    /// How many this page holds.
    pub count: usize,
    /// Where the next page begins, or blank at the end.
    pub next_cursor: String,
}

impl Journal {
    /// One page of the events that match `query` and lie within `scope`.
    pub async fn events(&self, query: EventQuery, scope: &Scope) -> Result<EventPage> {
        let page = Page::new(query.limit, query.cursor)?;
        let descending = match given(query.order).as_deref() {
            None | Some("asc") => false,
            Some("desc") => true,
            Some(_) => return Err(Error::Query("order must be asc or desc".into())),
        };
        let listed = query.types.iter().flat_map(|list| list.split(',')).map(str::trim);
        let listed: Vec<_> = listed.filter(|t| !t.is_empty()).take(32).map(String::from).collect();
        let types = match given(query.r#type) {
            Some(one) if listed.is_empty() || listed.contains(&one) => Some(vec![one]),
            Some(_) => Some(Vec::new()),
            None => Some(listed).filter(|listed| !listed.is_empty()),
        };
        let filter = Filter {
            projects: scope.narrow(given(query.project).as_deref())?,
            source: given(query.source_id),
            event_id: given(query.event_id),
            run: given(query.run),
            task: given(query.task),
            actor: given(query.actor),
            types,
            since: query.since.map(nanos),
            until: query.until.map(nanos),
            known_at: query.known_at,
            descending,
        };
        self.catch_up().await;
        let (events, next_cursor) = page.cut(self.store.events(filter, page).await?);
        Ok(EventPage { count: events.len(), events, next_cursor })
    }

    /// The event with this id. Where several sources use the id, the first to have sent it.
    pub async fn event(
        &self,
        id: &str,
        project: Option<&str>,
        source_id: Option<&str>,
        scope: &Scope,
    ) -> Result<Option<Event>> {
        let query = EventQuery {
            event_id: Some(id.into()),
            project: project.map(Into::into),
            source_id: source_id.map(Into::into),
            ..EventQuery::default()
        };
        let mut found = self.events(query, scope).await?.events;
        // A client cannot put its own event in front of a recorded one by borrowing the id.
        found.sort_by_key(|event| (event.source.id != crate::RECORDER_SOURCE, event.received_at));
        Ok(found.into_iter().find(|event| event.event_id == id))
    }
}

/// A checked query. `None` lets every value pass.
#[derive(Default)]
pub(crate) struct Filter {
    pub projects: Option<Vec<String>>,
    pub source: Option<String>,
    pub event_id: Option<String>,
    pub run: Option<String>,
    pub task: Option<String>,
    pub actor: Option<String>,
    pub types: Option<Vec<String>>,
    pub since: Option<i64>,
    pub until: Option<i64>,
    pub known_at: Option<Timestamp>,
    pub descending: bool,
}

impl Filter {
    pub fn matches(&self, event: &Event) -> bool {
        let is = |wanted: &Option<String>, value| wanted.as_ref().is_none_or(|one| one == value);
        let at = nanos(event.occurred_at);
        among(&self.projects, &event.context.project)
            && among(&self.types, &event.r#type)
            && is(&self.source, &event.source.id)
            && is(&self.event_id, &event.event_id)
            && is(&self.run, &event.context.run)
            && is(&self.task, &event.context.task)
            && is(&self.actor, &event.context.actor.id)
            && self.since.is_none_or(|since| at >= since)
            && self.until.is_none_or(|until| at <= until)
            && self.known_at.is_none_or(|known| event.received_at <= Some(known))
    }
}

pub(crate) fn among(wanted: &Option<Vec<String>>, value: &String) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted.contains(value))
}

pub(crate) fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

/// A place in a listing: a time, a record's number, and an event's place in that record.
pub(crate) type Position = [i64; 3];

/// A stretch of a listing.
#[derive(Clone, Copy)]
pub(crate) struct Page {
    pub after: Option<Position>,
    /// How many items to fetch. The last only shows that there is another page.
    pub fetch: usize,
}

impl Page {
    pub const ALL: Self = Self { after: None, fetch: usize::MAX };

    pub fn new(limit: Option<usize>, cursor: Option<String>) -> Result<Self> {
        let limit = limit.unwrap_or(100);
        if !(1..=500).contains(&limit) {
            return Err(Error::Query("limit must be from 1 to 500".into()));
        }
        let after = given(cursor).map(|cursor| {
            let json = BASE64_URL_SAFE_NO_PAD.decode(cursor).unwrap_or_default();
            serde_json::from_slice(&json)
                .map_err(|_| Error::Query("cursor must be the next_cursor of a page".into()))
        });
        Ok(Self { after: after.transpose()?, fetch: limit + 1 })
    }

    /// The items of this page, and the cursor of the next.
    pub fn cut<T>(self, mut found: Vec<(Position, T)>) -> (Vec<T>, String) {
        let mut next = String::new();
        if found.len() == self.fetch {
            found.pop();
            next = cursor(found[found.len() - 1].0);
        }
        (found.into_iter().map(|(_, item)| item).collect(), next)
    }
}

/// The cursor of what follows `place`.
pub(crate) fn cursor(place: Position) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(format!("{place:?}"))
}
