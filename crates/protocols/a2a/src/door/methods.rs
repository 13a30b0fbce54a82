//! The methods, and where their meaning differs between dialects.

use std::sync::Arc;

use futures_util::StreamExt;
use http::StatusCode;
use pillion_edge::auth::Role;
use pillion_edge::context;
use pillion_edge::rpc::{self, Fault, events, whole};
use pillion_edge::server::{Request, Response};
use pillion_wire::{Envelope, Payload, Text, Timestamp, event_type};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use super::show::{Outcome, Shown};
use super::stream::Follower;
use super::{Settings, message};
use crate::dialect::{Dialect, Method, old_list, old_result, old_task};
use crate::faults::{NO_PUSH, NOT_CANCELABLE, UNSUPPORTED, internal, invalid};
use crate::tasks::{Query, Sent, Tasks};
use crate::types::{Message, State, given};

/// How many tasks the contract's list holds, since it has no pages.
const CONTRACT_LIST: usize = 1000;

/// One request.
pub struct Exchange<'a> {
    pub tasks: &'a Arc<Tasks>,
    pub settings: &'a Settings,
    pub dialect: Dialect,
    pub call: &'a rpc::Request,
    pub http: &'a Request,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a `message`")]
struct SendParams {
    message: Message,
    configuration: Option<Configuration>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Configuration {
    #[serde(alias = "return_immediately")]
    return_immediately: Option<bool>,
    blocking: Option<bool>,
    #[serde(alias = "history_length")]
    history_length: Option<usize>,
    #[serde(alias = "pushNotificationConfig")]
    task_push_notification_config: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with an `id`")]
struct TaskParams {
    id: Text,
    #[serde(alias = "history_length")]
    history_length: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListParams {
    #[serde(alias = "context_id")]
    context_id: Option<Text>,
    status: Option<State>,
    #[serde(alias = "page_size")]
    page_size: Option<usize>,
    #[serde(alias = "page_token")]
    page_token: Option<Text>,
    #[serde(alias = "history_length")]
    history_length: Option<usize>,
    #[serde(alias = "status_timestamp_after")]
    status_timestamp_after: Option<Timestamp>,
    #[serde(alias = "include_artifacts")]
    include_artifacts: Option<bool>,
}

impl Exchange<'_> {
    pub async fn answer(&self, method: Method) -> Result<Response, Fault> {
        match method {
            Method::Send => self.send(false).await,
            Method::Stream => self.send(true).await,
            // Boxed, so that they add nothing to the size of every request's future.
            Method::List => Box::pin(self.list()).await,
            Method::Get | Method::Cancel | Method::Subscribe => Box::pin(self.task(method)).await,
            Method::Push => Err(no_push()),
            Method::ExtendedCard => Err(Fault::new(UNSUPPORTED, "there is no extended agent card")),
        }
    }

    async fn send(&self, streams: bool) -> Result<Response, Fault> {
        let Self { tasks, dialect, http, .. } = *self;
        let SendParams { mut message, configuration } = self.params()?;
        let asked = configuration.unwrap_or_default();
        if asked.task_push_notification_config.is_some() && dialect != Dialect::Contract {
            return Err(no_push());
        }
        let waits = asked.return_immediately.map(|now| !now).or(asked.blocking).unwrap_or(true);
        let text = message::check(&mut message, dialect, &self.settings.files)?;
        let sent = Sent { message, text, request: self.context()? };
        let (held, opening) = tasks.send(&http.caller, sent, streams || !waits).await?;

        let mut news = held.subscribe();
        let (response, run) = match opening {
            Some(task) if streams => {
                let (follower, first) = Follower::open(dialect, &task, asked.history_length, true);
                let frames = follower.stream(first, tasks.clone(), news, self.call.id.clone());
                (events(frames), task.run)
            }
            Some(task) => {
                tasks.flush().await;
                let shown = Outcome::Task(Shown::new(&task, dialect, asked.history_length));
                (self.reply(dialect.write(&shown, old_result)), task.run)
            }
            None => {
                let (result, run, waiting) = {
                    let task = news.wait_for(|task| !task.here).await.map_err(internal)?;
                    let outcome = Outcome::of(&task, dialect, asked.history_length);
                    let waiting = task.state().is_waiting();
                    (dialect.write(&outcome, old_result), task.run.clone(), waiting)
                };
                // The follow-up may go to another node.
                if waiting {
                    tasks.flush().await;
                }
                (self.reply(result), run)
            }
        };
        Ok(context::name_run(response, tasks.is_recorded().then_some(&run)))
    }

    async fn task(&self, method: Method) -> Result<Response, Fault> {
        let Self { tasks, dialect, http, .. } = *self;
        let TaskParams { id, history_length } = self.params()?;
        if id.is_empty() {
            return Err(invalid("`id` is empty"));
        }
        let mut held = tasks.get(&http.caller, &id).await?;
        // Under the contract, whatever is asked of a finished task reads it.
        let strict = dialect != Dialect::Contract;
        if method == Method::Subscribe {
            let mut news = held.subscribe();
            let task = news.borrow_and_update().clone();
            if strict && task.state().is_over() {
                return Err(Fault::new(UNSUPPORTED, "the task is over: get it instead"));
            }
            let (follower, first) = Follower::open(dialect, &task, history_length, strict);
            let stream = follower.stream(first, tasks.clone(), news, self.call.id.clone());
            return Ok(events(stream.take_until(http.endless())));
        }
        if method == Method::Cancel {
            let was_over = held.borrow().state().is_over();
            held = tasks.cancel(&http.caller, held).await?;
            if strict && (was_over || held.borrow().state() != State::Canceled) {
                return Err(Fault::new(NOT_CANCELABLE, "the task is already over"));
            }
        }
        let task = held.borrow();
        Ok(self.reply(dialect.write(&Shown::new(&task, dialect, history_length), old_task)))
    }

    async fn list(&self) -> Result<Response, Fault> {
        let asked = self.params::<Option<ListParams>>()?.unwrap_or_default();
        let contract = self.dialect == Dialect::Contract;
        let size = match asked.page_size {
            _ if contract => CONTRACT_LIST,
            None => 50,
            Some(size @ 1..=100) => size,
            Some(_) => return Err(invalid("`pageSize` must be from 1 to 100")),
        };
        let query = Query {
            context: given(asked.context_id),
            state: asked.status.filter(|state| *state != State::Unknown),
            since: asked.status_timestamp_after,
            size,
            token: given(asked.page_token).filter(|_| !contract),
            counts: !contract,
        };
        let page = self.tasks.list(&self.http.caller, &query).await?;
        let show = |task| match Shown::new(task, self.dialect, asked.history_length) {
            shown if contract || asked.include_artifacts == Some(true) => shown,
            shown => shown.without_artifacts(),
        };
        let mut list = json!({"tasks": page.tasks.iter().map(show).collect::<Vec<_>>()});
        if !contract {
            list["nextPageToken"] = page.next.into();
            (list["pageSize"], list["totalSize"]) = (size.into(), page.total.into());
        }
        Ok(self.reply(self.dialect.write(&list, old_list)))
    }

    /// A gateway, which calls as an operator, says whose request it passes on. A guest speaks only
    /// for themselves.
    fn context(&self) -> Result<pillion_bus::Request, Fault> {
        let envelope = Envelope::new(event_type::REQUEST, Payload::default());
        let mut request = context::read(self.http, envelope).map_err(|e| invalid(e.message))?;
        if self.http.caller.guest {
            request.envelope.user_id = Some(self.http.caller.subject.clone());
        } else if self.http.caller.role >= Role::Operator
            && let Some(Ok(user)) = self.http.head.headers.get("x-auth-subject").map(|v| v.to_str())
        {
            request.envelope.user_id = Some(user.into());
        }
        Ok(request)
    }

    fn params<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        let params = &self.call.params;
        serde_json::from_str(if params.is_empty() { "null" } else { params.as_str() })
            .map_err(|error| invalid(format!("bad params: {:.300}", error.to_string())))
    }

    fn reply(&self, result: Payload) -> Response {
        whole(StatusCode::OK, &self.call.id, &Ok(result))
    }
}

fn no_push() -> Fault {
    Fault::new(NO_PUSH, "push notifications are not sent: stream, or poll the task")
}
