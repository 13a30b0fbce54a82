//! Signing in and out.

use http::StatusCode;
use http::header::CACHE_CONTROL;
use pillion_edge::Failure;
use pillion_edge::auth::ExposeSecret;
use pillion_edge::server::{IntoResponse, Json, Request};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Console;

pub async fn invite(console: Console, request: Request) -> Result<impl IntoResponse, Failure> {
    Ok(secret(json!({"code": console.auth.invite(&request.caller).expose_secret()})))
}

pub async fn begin(console: Console, mut request: Request) -> Result<impl IntoResponse, Failure> {
    #[derive(Deserialize)]
    struct Offer {
        code: String,
    }
    let Offer { code } = request.json(1024).await?;
    let why = "this link has been used, has expired or is another node's; `pillion console` prints \
               a new one";
    let token = console.auth.redeem(&code).ok_or(Failure::new(StatusCode::UNAUTHORIZED, why))?;
    Ok(secret(json!({"token": token.expose_secret()})))
}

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

pub async fn end(console: Console, request: Request) -> Result<StatusCode, Failure> {
    console.auth.sign_out(&request.caller);
    Ok(StatusCode::NO_CONTENT)
}

fn secret(body: Value) -> impl IntoResponse {
    (StatusCode::CREATED, [(CACHE_CONTROL, "no-store")], Json(body))
}
