//! The files of `web/`, built into the binary.

use pillion_edge::Failure;
use pillion_edge::server::{IntoResponse, Request};

use crate::Console;

/// Only the node's own files run or load, no script can turn a string into markup, and no other
/// page can frame this one.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "app.js",
    "console.css",
    "dom.js",
    "format.js",
    "icon.svg",
    "index.html",
    "pages/call.js",
    "pages/case.js",
    "pages/compare.js",
    "pages/curate.js",
    "pages/evaluation.js",
    "pages/evaluations.js",
    "pages/knowledge.js",
    "pages/lesson.js",
    "pages/node.js",
    "pages/queue.js",
    "pages/run.js",
    "pages/runs.js",
    "pages/sign-in.js",
    "pages/steps.js",
    "pages/timeline.js",
    "pages/topics.js",
    "plot.js",
    "route.js",
    "widgets.js",
];

pub async fn serve(_: Console, request: Request) -> Result<impl IntoResponse, Failure> {
    let asked = request.param()?;
    let name = if asked.is_empty() { "index.html" } else { &asked };
    let found = FILES.iter().find(|(known, _)| *known == name);
    let (_, text) = found.ok_or_else(|| Failure::not_found("the console has no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        ("content-type", kind),
        ("cache-control", "no-cache"),
        ("content-security-policy", POLICY),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
    ];
    Ok((headers, *text))
}
