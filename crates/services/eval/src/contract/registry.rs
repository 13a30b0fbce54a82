//! `agent-target-registry-v1`: where Targets are. It names variables, and holds no URL or secret.

use std::collections::BTreeMap;
use std::path::Path;

use pillion_edge::SetupError;
use pillion_edge::client::parse_url;
use pillion_edge::document::{Source, read_text};
use pillion_edge::settings::headers;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::request::{Request, require};
use crate::suite::{ControllerSpec, Endpoint};
use crate::{Connector, invocation};

/// The entry that a request chose.
pub(super) struct Deployment {
    entry: Entry,
    source: Source,
    key: String,
}

#[derive(Deserialize)]
struct Registry {
    schema_version: String,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    target_id: String,
    deployments: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    deployment_profile_id: String,
    invocation_protocol: String,
    target_profile: Map<String, Value>,
    target_capability: Map<String, Value>,
    endpoint: Address,
    auth: Option<Auth>,
    state_controller: Option<Value>,
}

#[derive(Deserialize)]
struct Address {
    endpoint_ref: Option<String>,
    base_url_env: String,
    run_path: Option<String>,
    health_path: Option<String>,
    #[serde(default)]
    allow_insecure_http: bool,
}

#[derive(Deserialize)]
struct Auth {
    secret_ref: Option<String>,
    value_env: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Service {
    endpoint: Address,
    auth: Option<Auth>,
}

impl Deployment {
    /// `asked` is where the keys of `request` stand.
    pub fn find(path: &Path, request: &Request, asked: &Source) -> Result<Self, SetupError> {
        let (source, value) = Source::parse(&path.display().to_string(), &read_text(path)?)?;
        let registry: Registry = source.read("", value)?;
        if registry.schema_version != "agent-target-registry-v1" {
            return Err(source.error("schema_version", "expected agent-target-registry-v1"));
        }
        let profile = |key: &str| request.target_profile.get(key).and_then(Value::as_str);
        let mut targets = registry.targets.into_iter().enumerate();
        let unknown = || asked.error("target_profile.target_id", "the registry has no such Target");
        let target = targets.find(|(_, target)| Some(&*target.target_id) == profile("target_id"));
        let (at, target) = target.ok_or_else(unknown)?;
        let mut entries = target.deployments.into_iter().enumerate();
        let unknown = || asked.error("deployment_profile_id", "the Target has no such deployment");
        let entry =
            entries.find(|(_, it)| it.deployment_profile_id == request.deployment_profile_id);
        let (index, entry) = entry.ok_or_else(unknown)?;
        let key = format!("targets[{at}].deployments[{index}]");

        let capability = &entry.target_capability;
        let allowed = capability.get("scenario_allowlist").and_then(Value::as_array);
        let is_allowed =
            allowed.is_none_or(|ids| ids.iter().any(|id| *id == request.case.scenario_id));
        let agrees = request.target_capability.as_ref().is_none_or(|it| it == capability);
        let differs = "it differs from the registry's";
        let rules = [
            ("target_profile", request.target_profile == entry.target_profile, differs),
            ("target_capability", agrees, differs),
            ("case.scenario_id", is_allowed, "it is not on the Target's `scenario_allowlist`"),
        ];
        require(asked, "", &rules)?;
        let speaks = entry.invocation_protocol == invocation::SCHEMA;
        let connects = profile("connector_id") == Some(invocation::CONNECTOR);
        let endpoint = entry.endpoint.endpoint_ref.as_deref() == profile("endpoint_ref");
        let secret = entry.auth.as_ref().and_then(|auth| auth.secret_ref.as_deref());
        let secret = secret == profile("auth_secret_ref");
        let rules = [
            ("invocation_protocol", speaks, "expected target-invocation-v1"),
            ("target_profile.connector_id", connects, "expected business-http-json-v1"),
            ("endpoint.endpoint_ref", endpoint, "it differs from the profile's"),
            ("auth.secret_ref", secret, "it differs from the profile's `auth_secret_ref`"),
        ];
        require(&source, &format!("{key}."), &rules)?;
        Ok(Self { entry, source, key })
    }

    pub fn declares_evidence(&self) -> bool {
        let channels =
            self.entry.target_capability.get("evidence_channels").and_then(Value::as_array);
        ["messages", "tools"].iter().all(|name| channels.into_iter().flatten().any(|it| it == name))
    }

    pub fn connector(&self) -> Result<Connector, SetupError> {
        let Entry { endpoint, auth, .. } = &self.entry;
        let mut connector = Connector::new(self.endpoint(&self.key, endpoint, auth.as_ref())?);
        let absolute = |path: &String| format!("/{}", path.trim_start_matches('/'));
        connector.run_path = endpoint.run_path.as_ref().map_or(connector.run_path, absolute);
        connector.health_path =
            endpoint.health_path.as_ref().map_or(connector.health_path, absolute);
        Ok(connector)
    }

    pub fn controller(&self) -> Result<Option<ControllerSpec>, SetupError> {
        let Some(value) = self.entry.state_controller.clone() else { return Ok(None) };
        let key = format!("{}.state_controller", self.key);
        if value.get("command").is_some() {
            return ControllerSpec::read(&self.source, &key, value).map(Some);
        }
        let Service { endpoint, auth } = self.source.read(&key, value)?;
        Ok(Some(ControllerSpec::Url(self.endpoint(&key, &endpoint, auth.as_ref())?)))
    }

    fn endpoint(
        &self,
        key: &str,
        address: &Address,
        auth: Option<&Auth>,
    ) -> Result<Endpoint, SetupError> {
        let wrong = |name: &str, why: &str| self.source.error(&format!("{key}.{name}"), why);
        let variable = |key, name: &str| {
            let value = std::env::var(name).ok().filter(|value| !value.trim().is_empty());
            value.ok_or_else(|| wrong(key, &format!("the variable {name} is not set")))
        };
        let at = "endpoint.base_url_env";
        let url = parse_url(&variable(at, &address.base_url_env)?)
            .map_err(|why| wrong(at, &why.message))?;
        if url.scheme() == "http" && !address.allow_insecure_http {
            return Err(wrong(at, "an http:// URL needs `allow_insecure_http`"));
        }
        let at = "auth.value_env";
        let token = auth.map(|auth| variable(at, &auth.value_env)).transpose()?;
        let headers =
            headers(&BTreeMap::new(), token.as_deref()).map_err(|why| wrong(at, &why.message))?;
        Ok(Endpoint { url, headers })
    }
}
