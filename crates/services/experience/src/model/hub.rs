//! Fetches a model's files from the Hugging Face Hub into the user's cache, once.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use data_encoding::HEXLOWER;
use indicatif::{ProgressBar, ProgressStyle};
use pillion_edge::client;
use reqwest::{Client, Response, StatusCode, Url};
use sha2::{Digest, Sha256};

use super::{DEFAULT_COMMIT, variable};
use crate::blocking;

/// The most bytes in one file. ONNX allows no more.
const LIMIT: u64 = 2 << 30;

pub struct Hub {
    endpoint: Url,
    token: Option<String>,
    /// Where Hugging Face's own clients keep files. It is only read.
    shared: PathBuf,
    /// The place that they set aside for other programs.
    own: PathBuf,
    offline: bool,
    quiet: bool,
    patience: Duration,
}

impl Hub {
    /// Reads the standard `HF_*` variables. As in Hugging Face's clients, a path may begin with `~`.
    pub fn from_environment() -> Result<Self, String> {
        let at_home = |path: &Path| Some(std::env::home_dir()?.join(path.strip_prefix("~").ok()?));
        let path = |name| variable(name).map(PathBuf::from).map(|it| at_home(&it).unwrap_or(it));
        let cache = path("XDG_CACHE_HOME").or_else(|| at_home("~/.cache".as_ref()));
        let home = path("HF_HOME").or_else(|| Some(cache?.join("huggingface")));
        let home = home.ok_or("there is no home folder to keep it in: set HF_HOME")?;
        let is_on = |name| {
            variable(name)
                .is_some_and(|on| matches!(&*on.to_lowercase(), "1" | "on" | "yes" | "true"))
        };
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        Ok(Self {
            endpoint: client::parse_url(&endpoint)
                .map_err(|e| format!("HF_ENDPOINT: {}", e.message))?,
            token: variable("HF_TOKEN"),
            shared: path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            own: path("HF_ASSETS_CACHE").unwrap_or_else(|| home.join("assets")).join("pillion"),
            offline: is_on("HF_HUB_OFFLINE"),
            quiet: is_on("HF_HUB_DISABLE_PROGRESS_BARS"),
            patience: Duration::from_secs(seconds.unwrap_or(30)),
        })
    }

    /// The first of `files` that `model` has. A copy with another checksum is never used.
    pub async fn file(
        &self,
        model: &str,
        files: &[&str],
        sha256: Option<&'static str>,
    ) -> Result<PathBuf, String> {
        let folder = model.replace('/', "--");
        let (own, shared) = (self.own.join(&folder), self.shared.join(format!("models--{folder}")));
        let revision = std::fs::read_to_string(shared.join("refs/main")).unwrap_or_default();
        let snapshot = shared.join("snapshots").join(revision.trim());
        let copies: Vec<_> = files.iter().flat_map(|f| [own.join(f), snapshot.join(f)]).collect();
        let is_good = move |path: &PathBuf| match sha256 {
            Some(sum) => std::fs::read(path)
                .is_ok_and(|bytes| HEXLOWER.encode(&Sha256::digest(bytes)) == sum),
            None => path.is_file(),
        };
        if let Some(copy) = blocking(move || copies.into_iter().find(is_good)).await {
            return Ok(copy);
        }
        if self.offline {
            return Err("it is not in the cache, and HF_HUB_OFFLINE is set".into());
        }
        for file in files {
            let at =
                async |revision| self.request(&format!("{model}/resolve/{revision}/{file}")).await;
            // A checksum holds for one commit, and `main` may move. But a mirror may have only `main`.
            let mut response = at(sha256.map_or("main", |_| DEFAULT_COMMIT)).await?;
            if sha256.is_some() && !response.status().is_success() {
                response = at("main").await?;
            }
            if response.status() != StatusCode::NOT_FOUND {
                let response = client::success(response).await.map_err(|error| error.message)?;
                let (from, path) = (self.endpoint.origin().ascii_serialization(), own.join(file));
                tracing::warn!("fetching {model} from {from}, once, to {}", path.display());
                return self.save(response, &path, sha256).await.map(|()| path);
            }
        }
        Err(format!("the hub has no {} for it", files[0]))
    }

    async fn request(&self, path: &str) -> Result<Response, String> {
        // The shared client follows no redirect to another host, as the hub needs. Asking for it
        // still sets up TLS for the process.
        client::for_url(&self.endpoint).map_err(|error| error.message)?;
        let client = Client::builder().connect_timeout(self.patience).read_timeout(self.patience);
        let failed = |error| client::network_error(&error).message;
        let url = format!("{}/{path}", self.endpoint.as_str().trim_end_matches('/'));
        let mut request = client.build().map_err(failed)?.get(url);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        request.send().await.map_err(failed)
    }

    /// The file appears whole or not at all, so processes may fetch it at the same time.
    async fn save(
        &self,
        mut from: Response,
        to: &Path,
        sha256: Option<&str>,
    ) -> Result<(), String> {
        let unwritable = |error| format!("cannot write {}: {error}", to.display());
        let folder = to.parent().unwrap_or(to);
        std::fs::create_dir_all(folder).map_err(unwritable)?;
        let mut file = tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?;
        let style =
            ProgressStyle::with_template("embedding model {wide_bar} {bytes}/{total_bytes}");
        let bar = if self.quiet { ProgressBar::hidden() } else { ProgressBar::no_length() };
        bar.set_style(style.expect("the template is valid"));
        from.content_length().inspect(|length| bar.set_length(*length));
        let mut digest = Sha256::new();
        while let Some(chunk) = from.chunk().await.map_err(|e| client::network_error(&e).message)? {
            digest.update(&chunk);
            file.write_all(&chunk).map_err(unwritable)?;
            bar.inc(chunk.len() as u64);
            if bar.position() > LIMIT {
                return Err(format!("the file is over {LIMIT} bytes"));
            }
        }
        let found = HEXLOWER.encode(&digest.finalize());
        if let Some(expected) = sha256.filter(|expected| **expected != found) {
            return Err(format!("the download has SHA-256 {found}, not {expected}"));
        }
        file.as_file().sync_all().map_err(unwritable)?;
        file.persist(to).map(drop).map_err(|error| unwritable(error.error))
    }
}
