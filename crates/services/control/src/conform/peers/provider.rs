//! An AAuth provider that enrols anyone. Its tokens are well formed, and signed by nobody.

use std::io;

use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::HeaderMap;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Host, header};

const AGENT: &str = "aauth:conform@localhost";

pub async fn start() -> io::Result<Host> {
    let enroll = post(async || Json(json!({"agent": AGENT})));
    Host::start(Router::new().route("/enroll", enroll).route("/agent-token", post(token))).await
}

async fn token(headers: HeaderMap) -> Json<Value> {
    let key = header(&headers, "signature-key");
    let x = key.split(';').find_map(|field| field.trim().strip_prefix("x="));
    let jwk = json!({"kty": "OKP", "crv": "Ed25519", "x": x.unwrap_or_default().trim_matches('"')});
    let (issuer, now) =
        (format!("http://{}", header(&headers, "host")), Timestamp::now().as_second());
    let claims =
        json!({"iss": issuer, "sub": AGENT, "iat": now, "exp": now + 3600, "cnf": {"jwk": jwk}});
    let head = json!({"alg": "EdDSA", "typ": "aa-agent+jwt"});
    let pieces = [head.to_string().into_bytes(), claims.to_string().into_bytes(), vec![0; 64]];
    let token = pieces.map(|piece| URL_SAFE_NO_PAD.encode(piece)).join(".");
    Json(json!({"agent_token": token, "expires_in": 3600, "agent": AGENT}))
}
