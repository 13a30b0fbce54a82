//! Signing in and out.

use http::StatusCode;
use http::header::CACHE_CONTROL;
use pillion_edge::Failure;
use pillion_edge::auth::{ExposeSecret, Projects, Role};
use pillion_edge::server::{About, IntoResponse, Json, Request};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Console;

pub const INVITE: About = |op| {
    op.is("createSignInCode", "Make a code that signs one browser in")
        .answers_under::<String>(201, "code")
};

pub async fn invite(console: Console, request: Request) -> Result<impl IntoResponse, Failure> {
    Ok(secret(json!({"code": console.auth.invite(&request.caller).expose_secret()})))
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "SignIn")]
struct Offer {
    code: String,
}

pub const BEGIN: About = |op| {
    op.is("signIn", "Trade a code for a session's token")
        .takes::<Offer>()
        .answers_under::<String>(201, "token")
};

pub async fn begin(console: Console, mut request: Request) -> Result<impl IntoResponse, Failure> {
    let Offer { code } = request.json(1024).await?;
    let why = "this link has been used, has expired or is another node's; `pillion console` prints \
               a new one";
    let token = console.auth.redeem(&code).ok_or(Failure::new(StatusCode::UNAUTHORIZED, why))?;
    Ok(secret(json!({"token": token.expose_secret()})))
}

pub const DESCRIBE: About = |op| {
    op.is("getCaller", "Ask what the token opens")
        .gives_under::<String>("subject")
        .gives_under::<Role>("role")
        .gives_under::<Projects>("projects")
        .gives_under::<Option<String>>("node_project")
        .gives_under::<String>("version")
};

pub async fn describe(console: Console, request: Request) -> Result<impl IntoResponse, Failure> {
    let caller = &request.caller;
    Ok(Json(json!({
        "subject": caller.subject,
        "role": caller.role,
        "projects": caller.projects,
        "node_project": caller.projects.contains(&console.project).then_some(&console.project),
        "version": env!("CARGO_PKG_VERSION"),
    })))
}

pub const END: About = |op| op.is("signOut", "End the session").answers_empty(204);

pub async fn end(console: Console, request: Request) -> Result<StatusCode, Failure> {
    console.auth.sign_out(&request.caller);
    Ok(StatusCode::NO_CONTENT)
}

fn secret(body: Value) -> impl IntoResponse {
    (StatusCode::CREATED, [(CACHE_CONTROL, "no-store")], Json(body))
}
