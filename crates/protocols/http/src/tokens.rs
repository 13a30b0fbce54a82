//! Managing stored tokens. An admin of some projects sees and makes only tokens within them.

use std::sync::Arc;

use http::StatusCode;
use http::header::CACHE_CONTROL;
use pillion_edge::Failure;
use pillion_edge::auth::{ExposeSecret, NewToken, TokenInfo};
use pillion_edge::server::{About, IntoResponse, Json, Request};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::Door;

const BODY_LIMIT: usize = 64 << 10;

#[derive(Serialize, JsonSchema)]
struct CreatedToken {
    #[serde(flatten)]
    info: TokenInfo,
    /// The secret, which is shown this once.
    token: String,
}

pub const CREATE: About =
    |op| op.is("createToken", "Make a token").takes::<NewToken>().answers::<CreatedToken>(201);

pub async fn create(door: Arc<Door>, mut request: Request) -> Result<impl IntoResponse, Failure> {
    let new: NewToken = request.json(BODY_LIMIT).await?;
    if !request.caller.projects.covers(&new.projects) {
        return Err(Failure::forbidden("a token cannot open more projects than its maker's does"));
    }
    let (info, token) = door.auth.create_token(new).await?;
    let created = CreatedToken { info, token: token.expose_secret().into() };
    Ok((StatusCode::CREATED, [(CACHE_CONTROL, "no-store")], Json(created)))
}

pub const LIST: About = |op| {
    op.is("listTokens", "List the tokens, revoked ones too").gives_under::<Vec<TokenInfo>>("tokens")
};

pub async fn list(door: Arc<Door>, request: Request) -> Result<impl IntoResponse, Failure> {
    Ok(Json(json!({"tokens": visible(&door, &request).await?})))
}

pub const REVOKE: About = |op| op.is("revokeToken", "Revoke a token").answers_empty(204);

pub async fn revoke(door: Arc<Door>, request: Request) -> Result<StatusCode, Failure> {
    let id = request.param()?;
    if !visible(&door, &request).await?.iter().any(|token| token.id == id) {
        return Err(Failure::not_found(format!("there is no token with the id {id:?}")));
    }
    door.auth.revoke_token(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn visible(door: &Door, request: &Request) -> Result<Vec<TokenInfo>, Failure> {
    let mut tokens = door.auth.tokens().await?;
    tokens.retain(|token| request.caller.projects.covers(&token.projects));
    Ok(tokens)
}
