//! Turns text into a vector with a sentence-transformer in ONNX form.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use data_encoding::HEXLOWER;
use rten::{Model, ModelOptions, RunOptions, ThreadPool, Value};
use sha2::{Digest, Sha256};
use tokenizers::{EncodeOptions, Override, Tokenizer, TruncationParams};

use crate::search::vectors::{Direction, THREADS};

/// Sentence models are trained on about this many tokens, and time grows faster than length.
const TOKENS: usize = 256;

/// No more of a text than this can fall within [`TOKENS`].
const BYTES: usize = 16 * TOKENS;

pub struct Encoder {
    /// A checksum of its files, under which its vectors are stored.
    pub id: String,
    /// Whether it knows only the Latin script.
    latin: bool,
    model: Model,
    tokenizer: Tokenizer,
    threads: Arc<ThreadPool>,
}

impl Encoder {
    pub fn load(weights: &Path, tokenizer: &Path, latin: bool) -> Result<Self, String> {
        let named = |path: &Path, error: &dyn Error| format!("{}: {error}", path.display());
        let read = |path| std::fs::read(path).map_err(|error| named(path, &error));
        let (graph, vocabulary) = (read(weights)?, read(tokenizer)?);
        let id = Sha256::new().chain_update(&graph).chain_update(&vocabulary).finalize();
        let model = ModelOptions::with_all_ops().prepack_weights(true).load(graph);
        let encoder = Self {
            id: HEXLOWER.encode(&id),
            latin,
            model: model.map_err(|error| named(weights, &error))?,
            tokenizer: tokenizers::from_bytes(vocabulary).map_err(|e| named(tokenizer, &*e))?,
            threads: Arc::new(ThreadPool::with_num_threads(*THREADS)),
        };
        encoder.run("a trial").map_err(|error| named(weights, &*error))?;
        Ok(encoder)
    }

    /// Whether the vector of `text` would mean something. To a model that does not know a script,
    /// all texts in that script are alike.
    pub fn reads(&self, text: &str) -> bool {
        let letters = text[..text.floor_char_boundary(BYTES)].chars().filter(|c| c.is_alphabetic());
        let weight = |letter: char| match letter {
            ..='\u{24f}' | '\u{1e00}'..='\u{1eff}' => 1,
            other => -(other.len_utf8() as i32),
        };
        !self.latin || text.is_ascii() || letters.map(weight).sum::<i32>() >= 0
    }

    /// The mean of the vectors of the text's tokens. Texts go one at a time, since a quantised
    /// model's result depends on what else is in the batch.
    pub fn embed(&self, text: &str) -> Option<Direction> {
        self.run(text).inspect_err(|error| tracing::warn!(%error, "cannot embed a text")).ok()
    }

    fn run(&self, text: &str) -> Result<Direction, Box<dyn Error + Send + Sync>> {
        let mut options = EncodeOptions::default();
        options.padding = Override::Off;
        options.truncation = TruncationParams::new(TOKENS).into();
        let text = &text[..text.floor_char_boundary(BYTES)];
        let encodings = self.tokenizer.encode(text, &options).wait()?;
        let ids = encodings.first().ok_or("the tokenizer gave nothing")?.ids();
        let mut inputs = Vec::new();
        for &input in self.model.input_ids() {
            let values = match self.model.node_info(input).and_then(|node| node.name()) {
                Some("input_ids") => ids.iter().map(|id| *id as i32).collect(),
                Some("attention_mask") => vec![1; ids.len()],
                _ => vec![0; ids.len()],
            };
            inputs.push((input, Value::from_shape([1, ids.len()], values)?.into()));
        }
        let output = *self.model.output_ids().first().ok_or("the model has no output")?;
        let options = RunOptions::default().with_thread_pool(Some(Arc::clone(&self.threads)));
        let [tokens] = self.model.run_n(inputs, [output], Some(options))?;
        let ([_, _, width], values) = tokens.into_shape_vec::<f32, 3>()?;
        let mut sum = vec![0.0; width];
        for token in values.chunks_exact(width) {
            sum.iter_mut().zip(token).for_each(|(sum, value)| *sum += value);
        }
        Ok(Direction::of(&sum))
    }
}
