//! References to secrets and to the environment in config strings.

use std::env::VarError;
use std::io::Read;
use std::path::Path;

use pillion_journal::redact::{self, names_a_secret};
use pillion_journal::secrets::register;
use pillion_wire::Error;

use crate::SetupError;
use crate::document::rewrite;

/// Expands `{{secret:NAME}}`, `{{secret-file:PATH}}`, `${VAR}` and `${VAR:-default}` in `text`.
/// What a reference gives is not expanded again, and `$${` stands for `${`.
///
/// `key` is where `text` stands in the config, such as `config.env.API_KEY`. Secrets are registered
/// with the journal, which keeps them out of logs and the store: what a `secret` reference gives,
/// anything under a key that names a credential, and a `${VAR}` whose name, place or shape says
/// that it is one. Others, such as `${HOME}`, stay readable.
pub fn expand(text: &str, key: &str) -> Result<String, SetupError> {
    expand_from(text, key, |name| std::env::var(name))
}

/// Registers each of our variables whose name says that it holds a secret, for a command whose child
/// inherits them and may repeat one. Short values are placeholders, such as `not-needed`.
pub fn register_environment() {
    for (name, value) in std::env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
            && value.len() >= 12
            && names_secret(name, value)
            && !Path::new(value).exists()
        {
            register(value);
        }
    }
}

/// `error` without any secret that is registered or has a known shape.
pub fn scrubbed(mut error: Error) -> Error {
    error.message = redact::text(&error.message).into_owned();
    for value in error.cause.iter_mut().flat_map(|cause| cause.values_mut()) {
        rewrite(value, |text| redact::text(text).into_owned());
    }
    error
}

fn expand_from(
    text: &str,
    key: &str,
    env: impl Fn(&str) -> Result<String, VarError>,
) -> Result<String, SetupError> {
    let (mut out, mut rest) = (String::new(), text);
    while let Some(next) = rest.chars().next() {
        if let Some(after) = rest.strip_prefix("$${") {
            out += "${";
            rest = after;
        } else if let Some(after) = rest.strip_prefix("${") {
            let (reference, after) = closed(after, "${", "}")?;
            let (name, default) = match reference.split_once(":-") {
                Some((name, default)) => (name, Some(default)),
                None => (reference, None),
            };
            let value = variable(name, default, &env)?;
            let in_header = key.split('.').any(|part| part == "headers") && value.len() >= 16;
            if in_header
                || names_secret(name, &value)
                || follows_secret_label(&out, &value)
                || is_opaque(&value)
            {
                register(&value);
            }
            out += &value;
            rest = after;
        } else if let Some(after) = rest.strip_prefix("{{").map(str::trim_start)
            && let Some((kind @ ("secret" | "secret-file"), after)) = after.split_once(':')
        {
            let (name, after) = closed(after, "{{secret", "}}")?;
            let value = match kind {
                "secret" => variable(name.trim(), None, &env)?,
                _ => file(Path::new(name.trim()))?,
            };
            // Editors and `echo` add a line break that is never part of a secret.
            let value = value.trim_start_matches('\u{feff}').trim();
            if value.is_empty() {
                return Err(SetupError(format!("the secret {} is empty", name.trim())));
            }
            register(value);
            out += value;
            rest = after;
        } else {
            out.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    if names_secret(key.rsplit('.').next().unwrap_or(key), &out) {
        register(&out);
        if let Some((_, credential)) = out.split_once(' ').filter(|(word, _)| is_scheme(word)) {
            register(credential.trim());
        }
    }
    register_from_url(&out);
    Ok(out)
}

fn closed<'a>(text: &'a str, open: &str, close: &str) -> Result<(&'a str, &'a str), SetupError> {
    text.split_once(close).ok_or_else(|| SetupError(format!("`{open}` has no closing `{close}`")))
}

fn variable(
    name: &str,
    default: Option<&str>,
    env: impl Fn(&str) -> Result<String, VarError>,
) -> Result<String, SetupError> {
    // The name is not quoted: the likeliest mistake is to write the secret itself there.
    if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
        let rule = "a reference names an environment variable, in letters, digits and `_`";
        return Err(SetupError(format!("{rule}; write `$${{` for a plain `${{`")));
    }
    if default.is_some_and(|default| default.contains("${") || default.contains("{{")) {
        return Err(SetupError(format!("the default of {name} cannot hold another reference")));
    }
    match (env(name), default) {
        (Ok(value), _) => Ok(value),
        (Err(VarError::NotPresent), Some(default)) => Ok(default.to_owned()),
        (Err(VarError::NotPresent), None) => {
            Err(SetupError(format!("the environment variable {} is not set", redact::text(name))))
        }
        (Err(_), _) => Err(SetupError(format!("the environment variable {name} is not UTF-8"))),
    }
}

fn file(path: &Path) -> Result<String, SetupError> {
    const LIMIT: usize = 1 << 20;
    let mut text = String::new();
    match std::fs::File::open(path).and_then(|f| f.take(LIMIT as u64 + 1).read_to_string(&mut text))
    {
        Ok(0..=LIMIT) => Ok(text),
        Ok(_) => Err(SetupError::file("secret file", path, "it is over 1 MiB")),
        Err(error) => Err(SetupError::file("secret file", path, error)),
    }
}

/// Config and environment have short forms, such as `STRIPE_KEY`, that in a payload mean nothing.
/// A short value under `_KEY` is more likely a field name, which must stay readable.
fn names_secret(name: &str, value: &str) -> bool {
    let last_word = name.rsplit_once(['_', '-']).map(|(_, word)| word.to_ascii_lowercase());
    names_a_secret(name)
        || matches!(
            (last_word.as_deref(), value.len()),
            (Some("pass" | "pat"), _) | (Some("key"), 8..)
        )
}

/// Whether a `value` that comes after `before` is a credential, as after `Bearer ` or `--token=`.
fn follows_secret_label(before: &str, value: &str) -> bool {
    let label = before.trim_end_matches([' ', '=', ':', '"', '\'']);
    let word = label.rsplit(|c: char| !c.is_alphanumeric() && c != '_' && c != '-').next();
    label.len() < before.len()
        && word.is_some_and(|word| is_scheme(word) || names_secret(word, value))
}

fn is_scheme(word: &str) -> bool {
    ["bearer", "basic", "token"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme))
}

/// Whether `value` looks generated: it is no path, and has a long run of mixed letters and digits.
fn is_opaque(value: &str) -> bool {
    let mixed = |run: &str| {
        let digits = run.bytes().filter(u8::is_ascii_digit).count();
        run.len() >= 16 && (1..run.len()).contains(&digits)
    };
    let generated = value.split(|c: char| !c.is_ascii_alphanumeric()).any(mixed);
    (generated || value.parse::<pillion_wire::Uuid>().is_ok()) && !Path::new(value).is_absolute()
}

/// Registers the password of a URL, and what its query holds under a credential's name.
fn register_from_url(text: &str) {
    let Ok(url) = reqwest::Url::parse(text) else { return };
    if let Some(password) = url.password() {
        register(password);
        register(&percent_encoding::percent_decode_str(password).decode_utf8_lossy());
    }
    for (_, value) in
        url.query_pairs().filter(|(name, value)| name == "key" || names_secret(name, value))
    {
        register(&value);
    }
}

#[cfg(test)]
mod tests {
    use pillion_journal::secrets::scrub;

    use super::*;

    fn with(text: &str, key: &str, name: &str, value: &str) -> Result<String, SetupError> {
        let env = |asked: &str| (asked == name).then(|| value.into()).ok_or(VarError::NotPresent);
        expand_from(text, key, env)
    }

    #[test]
    fn references_expand_once() {
        let text = "${A}|{{ secret:A }}|${B:-b c}|${A:-unused}|$${A}|$A|{{name}}|é";
        let expanded = with(text, "args", "A", "${B} once").unwrap();
        assert_eq!(expanded, "${B} once|${B} once|b c|${B} once|${A}|$A|{{name}}|é");
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("${MISSING}", "MISSING is not set"),
            ("{{secret:MISSING}}", "MISSING is not set"),
            ("{{secret:EMPTY}}", "EMPTY is empty"),
            ("${A", "no closing"),
            ("{{secret:A}", "no closing"),
            ("{{secret:the-secret-itself}}", "names an environment variable"),
            ("${A:-${B}}", "another reference"),
            ("{{secret-file:no/such/file}}", "no/such/file"),
        ] {
            let error = with(text, "token", "EMPTY", "").unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("itself"), "{text}: {error}");
        }
    }

    #[test]
    fn secret_file_loses_its_line_end() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}from-a-file\r\n").unwrap();
        let text = format!("{{{{secret-file:{}}}}}", file.path().display());
        assert_eq!(expand(&text, "args").unwrap(), "from-a-file");
        assert!(!scrub("x from-a-file").contains("from-a-file"));
    }

    #[test]
    fn credentials_are_hidden_however_given() {
        for (text, key, name, value) in [
            ("{{secret:X}}", "args", "X", "value-one"),
            ("${X}", "config.token", "X", "value-two"),
            ("${GITHUB_PAT}", "args", "GITHUB_PAT", "value-three"),
            ("--api-key=${X}", "args", "X", "value-four"),
            ("Authorization: Bearer ${X}", "args", "X", "value-five"),
            ("${X}", "args", "X", "q8Zr41LmPa0937xkWv"),
            ("${X}", "config.headers.X-Custom", "X", "six-is-a-long-header"),
            ("postgres://me:${X}@db/x", "store", "X", "value-seven"),
            ("https://host/mcp?key=${X}", "http_url", "X", "value-eight"),
            ("Basic value-nine", "headers.Authorization", "X", "value-nine"),
        ] {
            assert!(with(text, key, name, value).unwrap().contains(value));
            assert!(!scrub(&format!("it is {value}.")).contains(value), "{text} under {key}");
        }
    }

    #[test]
    fn ordinary_values_stay_readable() {
        for (text, key, name, value) in [
            ("${HOME}/docs", "args", "HOME", "/home/someone"),
            ("http://db:${PORT}", "http_url", "PORT", "54321"),
            ("${MODEL}", "model", "MODEL", "claude-3-5-sonnet-20241022"),
            ("${TOKEN_FILE}", "tls.key", "TOKEN_FILE", "certs/node.pem"),
            ("${STAGE}", "headers.X-Stage", "STAGE", "production"),
            ("${SORT_KEY}", "env.SORT_KEY", "SORT_KEY", "title"),
            ("${X}", "max_tokens", "X", "10000000"),
        ] {
            with(text, key, name, value).unwrap();
            assert_eq!(scrub(value), value);
        }
    }
}
