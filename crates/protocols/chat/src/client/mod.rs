//! Asking a model target without knowing its dialect.
//!
//! ```no_run
//! use pillion_chat::client::{Model, Prompt};
//!
//! # async fn ask(bus: &pillion_bus::Bus) -> Result<(), pillion_wire::Error> {
//! let completion = Model::new(bus, "gpt").complete(&Prompt::user("Say hello.")).await?;
//! println!("{}", completion.text);
//! # Ok(()) }
//! ```

mod prompt;

use std::collections::HashMap;
use std::sync::Arc;

use pillion_bus::{Bus, Frames, Kind, Request};
use pillion_wire::{Error, RunId, alias};
pub use prompt::{Message, Prompt, Tool};

use crate::assemble::{Assembler, Completion};
use crate::call::{Api, Dialect, ModelCall};
use crate::reply::{Head, Piece};

/// A model target. Used within a handler, its calls join that call's run.
#[derive(Clone)]
pub struct Model {
    bus: Bus,
    target: String,
    prepare: Option<Arc<Prepare>>,
}

type Prepare = dyn Fn(Request) -> Request + Send + Sync;

impl Model {
    /// The model served as `target`. One that declares no dialect, or that another node serves, is
    /// asked for a chat completion.
    pub fn new(bus: &Bus, target: &str) -> Self {
        Self { bus: bus.clone(), target: target.into(), prepare: None }
    }

    /// Files the calls under `run`.
    #[must_use]
    pub fn in_run(self, run: RunId) -> Self {
        self.preparing(move |call| call.run(run.clone()))
    }

    /// Passes each request through `prepare`, in place of [`Self::in_run`].
    #[must_use]
    pub fn preparing(self, prepare: impl Fn(Request) -> Request + Send + Sync + 'static) -> Self {
        Self { prepare: Some(Arc::new(prepare)), ..self }
    }

    /// Asks for a reply in one piece. A provider's error is an `Err`, with its `cause.status`.
    pub async fn complete(&self, prompt: &Prompt) -> Result<Completion, Error> {
        self.ask(prompt, false).await?.finish().await
    }

    /// Asks for a reply whose text can be read as it comes.
    pub async fn stream(&self, prompt: &Prompt) -> Result<Answer, Error> {
        self.ask(prompt, true).await
    }

    async fn ask(&self, prompt: &Prompt, stream: bool) -> Result<Answer, Error> {
        let target = self.bus.target(&self.target);
        if target.as_ref().is_some_and(|target| target.kind != Kind::Model) {
            return Err(Error::invalid(format!("{} is not a model", self.target)));
        }
        let dialect = target.as_deref().and_then(Dialect::of).unwrap_or(Dialect::OpenAi);
        let api = dialect.usual_api();
        let body = prompt.to_body(dialect, &self.target, stream)?;
        let (asked, mut call) = (body.len(), Request::from(ModelCall::new(api, body)));
        if let Some(prepare) = &self.prepare {
            call = prepare(call);
        }
        let names =
            prompt.tools.iter().map(|tool| (alias(&tool.name).into_owned(), tool.name.clone()));
        Ok(Answer {
            frames: self.bus.stream(&self.target, call).await?,
            asked,
            api,
            assembler: Some(Assembler::new(api, &Head::default())),
            names: names.collect(),
            told: 0,
            result: Err(Error::unavailable("the reply has no last frame")),
        })
    }
}

/// The error that ends a reply because its model has been replaced. The caller asks again.
pub fn swapped() -> Error {
    Error::unavailable("the model was replaced during its reply").with_cause("swapped", true)
}

/// Whether `error` is that of [`swapped`].
pub fn is_swap(error: &Error) -> bool {
    error.cause.as_ref().is_some_and(|cause| cause.contains_key("swapped"))
}

/// A reply on its way. Dropping it cancels the call.
pub struct Answer {
    frames: Frames,
    asked: usize,
    api: Api,
    assembler: Option<Assembler>,
    /// The real name behind each alias.
    names: HashMap<String, String>,
    /// How many bytes of text have been given out.
    told: usize,
    result: Result<Completion, Error>,
}

impl Answer {
    /// The size of the request, in bytes.
    pub fn asked(&self) -> usize {
        self.asked
    }

    /// The next piece of text, or `None` when the reply is over, well or badly: [`Self::finish`]
    /// says which. The pieces add up to the whole text, even if the provider did not stream.
    pub async fn text(&mut self) -> Option<String> {
        while let Some(frame) = self.frames.next().await {
            let piece = match Piece::read(&frame) {
                Ok(piece) => piece,
                Err(error) => {
                    (self.assembler, self.result) = (None, Err(error));
                    return None;
                }
            };
            let assembler = self.assembler.as_mut()?;
            if let Some(head) = piece.head {
                *assembler = Assembler::new(self.api, &head);
            }
            let text = assembler.push(piece.bytes);
            if !text.is_empty() {
                self.told += text.len();
                return Some(text);
            }
        }
        let mut completion = self.assembler.take()?.finish();
        completion.target = self.frames.info().target.to_string();
        let rest =
            completion.text.get(self.told..).filter(|rest| !rest.is_empty()).map(String::from);
        for call in &mut completion.tool_calls {
            if let Some(name) = self.names.get(&call.name) {
                call.name.clone_from(name);
            }
        }
        self.result = completion.failure.take().map_or(Ok(completion), Err);
        rest
    }

    /// Waits for the end. A reply that is cut or malformed is an `Err`, as a provider's error is.
    pub async fn finish(mut self) -> Result<Completion, Error> {
        while self.text().await.is_some() {}
        self.result
    }
}
