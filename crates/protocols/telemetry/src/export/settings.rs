//! The standard `OTEL_*` variables.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use pillion_edge::client::{Url, parse_url};
use pillion_journal::{redact, secrets};

use crate::otlp::Encoding;

/// What a timeout of 0 stands for.
const NO_LIMIT: Duration = Duration::from_millis(u32::MAX as u64);

/// Where spans go, and how. It has no `Debug`, since it may hold secrets.
pub struct Settings {
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) encoding: Encoding,
    pub(super) resource: BTreeMap<String, String>,
    pub(super) content: bool,
    pub(super) timeout: Duration,
    pub(super) delay: Duration,
}

impl Settings {
    /// Reads the variables through `variable`. It gives `None` if they ask for no export, and an
    /// error that names the variable if they ask for one that cannot be made.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let get = |name: &str| {
            let value = variable(name)?.trim().to_owned();
            (!value.is_empty()).then(|| Variable { name: name.into(), value })
        };
        let word = |name| get(name).map(|set| set.value.to_ascii_lowercase()).unwrap_or_default();
        let otlp = |name| {
            let general = || get(&format!("OTEL_EXPORTER_OTLP_{name}"));
            get(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(general)
        };

        let exporters = word("OTEL_TRACES_EXPORTER");
        let chosen = exporters.split(',').any(|name| name.trim() == "otlp");
        if word("OTEL_SDK_DISABLED") == "true" || exporters == "none" {
            return Ok(None);
        }
        if !chosen && !exporters.is_empty() {
            return Err(format!("OTEL_TRACES_EXPORTER is {exporters}, and Pillion has only otlp"));
        }
        let url = match otlp("ENDPOINT") {
            Some(endpoint) => endpoint.url()?,
            None if chosen => Url::parse("http://localhost:4318/v1/traces").expect("it is a URL"),
            None => return Ok(None),
        };
        let encoding = otlp("PROTOCOL").map_or(Ok(Encoding::Protobuf), |set| set.encoding())?;

        let pairs = get("OTEL_RESOURCE_ATTRIBUTES").map(|set| set.pairs()).transpose()?;
        let mut resource = BTreeMap::from([("service.name".into(), "pillion".into())]);
        resource.extend(pairs.unwrap_or_default());
        resource.extend(get("OTEL_SERVICE_NAME").map(|set| ("service.name".into(), set.value)));
        let time = |set: Option<Variable>, usual| {
            set.map_or(Ok(Duration::from_secs(usual)), |set| set.time())
        };
        let timeout = time(otlp("TIMEOUT"), 10)?;
        let content = word("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT");
        Ok(Some(Self {
            url,
            headers: otlp("HEADERS").map(|set| set.headers()).transpose()?.unwrap_or_default(),
            encoding,
            resource,
            content: matches!(&*content, "true" | "span_only" | "span_and_event"),
            timeout: if timeout.is_zero() { NO_LIMIT } else { timeout },
            delay: time(get("OTEL_BSP_SCHEDULE_DELAY"), 5)?,
        }))
    }
}

struct Variable {
    name: String,
    value: String,
}

impl Variable {
    /// The traces endpoint is used as it stands, and the general one is a base.
    fn url(&self) -> Result<Url, String> {
        let mut url = parse_url(&self.value).map_err(|error| self.wrong(&error.message))?;
        if !self.name.contains("TRACES") {
            url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
        }
        Ok(url)
    }

    fn encoding(&self) -> Result<Encoding, String> {
        match &*self.value.to_ascii_lowercase() {
            "http/protobuf" => Ok(Encoding::Protobuf),
            "http/json" => Ok(Encoding::Json),
            other => Err(self.wrong(&format!(
                "Pillion does not speak {other}; use http/protobuf or http/json, usually on port 4318"
            ))),
        }
    }

    fn headers(&self) -> Result<HeaderMap, String> {
        let header = |(name, value): (String, String)| {
            if redact::names_a_secret(&name) {
                secrets::register(value.rsplit(' ').next().unwrap_or_default());
            }
            let (name, mut value) =
                (HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?);
            value.set_sensitive(true);
            Some((name, value))
        };
        let headers = self.pairs()?.into_iter().map(header).collect::<Option<_>>();
        headers.ok_or_else(|| self.wrong("a name or a value cannot stand in an HTTP header"))
    }

    fn pairs(&self) -> Result<Vec<(String, String)>, String> {
        let plain = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
        let pairs = self.value.split(',').filter(|pair| !pair.trim().is_empty());
        let pairs = pairs.map(|pair| pair.split_once('=').map(|(k, v)| (plain(k), plain(v))));
        pairs.collect::<Option<_>>().ok_or_else(|| self.wrong("expected NAME=VALUE,NAME=VALUE"))
    }

    fn time(&self) -> Result<Duration, String> {
        let time: u32 = self.value.parse().map_err(|_| self.wrong("expected milliseconds"))?;
        Ok(Duration::from_millis(time.into()))
    }

    fn wrong(&self, why: &str) -> String {
        format!("{}: {why}", self.name)
    }
}
