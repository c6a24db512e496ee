//! Runs the model for one request at a time, in the order in which they came.

use std::ops::ControlFlow;
use std::sync::Arc;

use axum::http::StatusCode;
use lanefuse_model::{Error, Generate, Generation, Message, Stop, Streamed};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Served;
use crate::failure::Failure;
use crate::stop::StopStrings;

pub enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
    Chat(Vec<Message>),
}

pub struct Job {
    pub prompt: Prompt,
    pub options: Generate,
    pub stop_strings: Vec<String>,
}

pub enum Event {
    /// The text may be empty, or lag behind the tokens. Only a token has odds.
    Piece(String, Option<Odds>),
    End(End),
}

/// Tokens' texts with their log-probabilities.
pub struct Odds {
    pub drawn: (String, f32),
    pub candidates: Vec<(String, f32)>,
}

pub struct End {
    pub is_cut_short: bool,
    pub prompt_tokens: usize,
    pub generation: Generation,
}

/// A job's events. Dropping it ends the job. A client that reads slowly holds up no other, since
/// they pile up here, and there are at most as many as the context has tokens.
pub struct Events(UnboundedReceiver<Result<Event, Failure>>);

impl Events {
    pub async fn next(&mut self) -> Result<Event, Failure> {
        self.0
            .recv()
            .await
            .unwrap_or_else(|| Err(Failure::internal("the model's thread has failed")))
    }
}

pub struct Engine {
    pub served: Served,
    /// For the job that runs and those that wait.
    places: Arc<Semaphore>,
    turn: Arc<Semaphore>,
}

impl Engine {
    pub fn new(served: Served, queue: u16) -> Self {
        let [places, turn] = [usize::from(queue) + 1, 1].map(|it| Arc::new(Semaphore::new(it)));
        Self { served, places, turn }
    }

    pub fn has_chat_template(&self) -> bool {
        self.encode(Prompt::Chat(vec![Message::user("Hello")])).is_ok()
    }

    /// Waits for the job's turn. A caller that gives up meanwhile frees its place.
    pub async fn start(self: Arc<Self>, job: Job) -> Result<Events, Failure> {
        let is_full =
            |_| Failure::new(StatusCode::TOO_MANY_REQUESTS, "the queue is full; try again later");
        let place = self.places.clone().try_acquire_owned().map_err(is_full)?;
        let (engine, Job { prompt, options, stop_strings }) = (self.clone(), job);
        // The place goes along, so that callers who leave cannot pile up work.
        let encoded = tokio::task::spawn_blocking(move || (engine.tokens_of(prompt), place));
        let (prompt, place) = encoded.await.map_err(Failure::internal)?;
        let (prompt, turn) =
            (prompt?, self.turn.clone().acquire_owned().await.map_err(Failure::internal)?);

        let (sender, events) = unbounded_channel();
        tokio::task::spawn_blocking(move || {
            // Even the KV cache's allocation is too much for a client that has left.
            if sender.is_closed() {
                return;
            }
            let end = self.generate(&prompt, &options, StopStrings::new(stop_strings), &sender);
            // Before the client hears of the end, since it may ask again at once.
            drop::<[OwnedSemaphorePermit; 2]>([place, turn]);
            sender.send(end.map(Event::End)).ok();
        });
        Ok(Events(events))
    }

    fn encode(&self, prompt: Prompt) -> Result<Vec<u32>, Error> {
        let tokenizer = self.served.model.tokenizer()?;
        match prompt {
            Prompt::Text(text) => tokenizer.encode(&text),
            Prompt::Tokens(tokens) => Ok(tokens),
            Prompt::Chat(messages) => tokenizer.encode_chat(&messages),
        }
    }

    fn tokens_of(&self, prompt: Prompt) -> Result<Vec<u32>, Failure> {
        let field = if matches!(prompt, Prompt::Chat(_)) { "messages" } else { "prompt" };
        let tokens = self.encode(prompt).map_err(|error| match error {
            Error::File { cause, .. } => {
                Failure::wrong(field, format_args!("the model cannot take this: {cause}"))
            }
            other => other.into(),
        })?;
        let (len, context) = (tokens.len(), self.served.model.context());
        if len >= context {
            let fault =
                format_args!("{len} tokens leave no room in the model's context of {context}");
            return Err(Failure::wrong(field, fault).code("context_length_exceeded"));
        }
        Ok(tokens)
    }

    fn generate(
        &self,
        prompt: &[u32],
        options: &Generate,
        mut stops: StopStrings,
        sender: &UnboundedSender<Result<Event, Failure>>,
    ) -> Result<End, Failure> {
        let is_wanted = || !sender.is_closed();
        let generation = options.stream_while(&self.served.model, prompt, is_wanted, |new| {
            let (text, is_last) = stops.push(new.text);
            let is_heard = sender.send(Ok(Event::Piece(text, self.odds(&new)))).is_ok();
            if is_heard && !is_last { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        sender.send(Ok(Event::Piece(stops.rest(), None))).ok();
        let is_cut_short = matches!(generation.stop, Stop::MaxTokens | Stop::Context);
        Ok(End { is_cut_short, prompt_tokens: prompt.len(), generation })
    }

    fn odds(&self, new: &Streamed<'_>) -> Option<Odds> {
        let tokenizer = self.served.model.tokenizer().ok()?;
        let named = |token, logprob| (tokenizer.decode(&[token]).unwrap_or_default(), logprob);
        let drawn = named(new.token.filter(|_| !new.is_stop)?, new.logprob?);
        Some(Odds {
            drawn,
            candidates: new.candidates.iter().map(|it| named(it.token, it.logprob)).collect(),
        })
    }
}
