//! The agent's key, and HTTP message signatures (RFC 9421).

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::Path;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use http::HeaderValue;
use pillion_wire::{Error, Timestamp};
use reqwest::Request;
use ring::signature::{Ed25519KeyPair, KeyPair};
use sha2::{Digest, Sha256};

use crate::SetupError;
use crate::auth::publish;

/// How the bytes of a signature are written.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Spelling {
    /// In base64, as RFC 9421 says.
    #[default]
    Standard,
    /// In base64url without padding, which is all that PyPI's `aauth` reads.
    UrlSafe,
}

impl Spelling {
    pub fn other(self) -> Self {
        if self == Self::Standard { Self::UrlSafe } else { Self::Standard }
    }
}

pub(super) struct Key(Ed25519KeyPair);

impl Key {
    /// The key in `path`, if the file is there.
    pub fn read(path: &Path) -> Result<Option<Self>, SetupError> {
        let text = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.map_err(|error| unusable(path, error))?,
        };
        let text = text.trim_start_matches('\u{feff}').trim().trim_end_matches('=');
        let seed = BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed)
            .map_err(|_| unusable(path, "it does not hold a 32-byte Ed25519 seed in base64url"))?;
        pillion_journal::secrets::register(text);
        Ok(Some(Self(pair)))
    }

    /// The key in `path`, which is made if need be. Processes that start together get the same.
    pub fn open(path: &Path) -> Result<Self, SetupError> {
        if !path.exists() {
            let mut seed = [0; 32];
            getrandom::fill(&mut seed).expect("the system gives random numbers");
            let text = format!("{}\n", BASE64_URL_SAFE_NO_PAD.encode(seed));
            let made = path.parent().map_or(Ok(()), std::fs::create_dir_all);
            made.and_then(|()| publish(path, &text)).map_err(|error| unusable(path, error))?;
        }
        Self::read(path)?.ok_or_else(|| unusable(path, "it is a link to nothing"))
    }

    /// The `x` of the key's JWK.
    pub fn public(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.0.public_key())
    }

    /// Signs `request` under the label `sig`, whose `Signature-Key` is `presented`. Beyond what
    /// AAuth always covers, the signature takes in those of `wanted` that the request has.
    pub fn sign(
        &self,
        request: &mut Request,
        presented: &str,
        wanted: &[String],
        spelling: Spelling,
    ) -> Result<(), Error> {
        set(request, "signature-key", format!("sig={presented}"))?;
        // A body that is streamed has no digest until it has been sent.
        if wanted.iter().any(|name| name == "content-digest")
            && let Some(body) = request.body().map_or(Some(&[][..]), |body| body.as_bytes())
        {
            let digest = BASE64_STANDARD.encode(Sha256::digest(body));
            set(request, "content-digest", format!("sha-256=:{digest}:"))?;
        }
        let usual = ["@method", "@authority", "@path", "signature-key", "authorization"];
        let (mut base, mut names) = (String::new(), Vec::new());
        for name in usual.into_iter().chain(wanted.iter().map(String::as_str)) {
            let quoted = format!("\"{name}\"");
            if let Some(value) = component(request, name).filter(|_| !names.contains(&quoted)) {
                base += &format!("{quoted}: {value}\n");
                names.push(quoted);
            }
        }
        let parameters = format!("({});created={}", names.join(" "), Timestamp::now().as_second());
        let signature =
            self.0.sign(format!("{base}\"@signature-params\": {parameters}").as_bytes());
        set(request, "signature-input", format!("sig={parameters}"))?;
        let signature = match spelling {
            Spelling::Standard => BASE64_STANDARD.encode(signature),
            Spelling::UrlSafe => BASE64_URL_SAFE_NO_PAD.encode(signature),
        };
        set(request, "signature", format!("sig=:{signature}:"))
    }
}

fn component(request: &Request, name: &str) -> Option<String> {
    let url = request.url();
    match name {
        "@method" => Some(request.method().to_string()),
        "@authority" => {
            let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
            let given = component(request, "host").map(|host| host.to_lowercase());
            given.or_else(|| Some(format!("{}{port}", url.host_str()?)))
        }
        "@path" => Some(url.path().into()),
        "@query" => Some(format!("?{}", url.query()?)),
        _ => {
            let values = request.headers().get_all(name).iter();
            let values: Option<Vec<_>> =
                values.map(|value| Some(value.to_str().ok()?.trim())).collect();
            values.filter(|values| !values.is_empty()).map(|values| values.join(", "))
        }
    }
}

fn set(request: &mut Request, name: &'static str, value: String) -> Result<(), Error> {
    let value = HeaderValue::try_from(value);
    let value = value.map_err(|_| Error::invalid(format!("{name} cannot be sent as a header")))?;
    request.headers_mut().insert(name, value);
    Ok(())
}

fn unusable(path: &Path, why: impl Display) -> SetupError {
    SetupError::file("AAuth key", path, why)
}
