//! `pillion token`: credentials. A change needs no restart.

use clap::{Args, Subcommand};
use pillion_edge::auth::{Role, TokenInfo};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::{Api, Connect, Needs, fetch, send};
use super::output;

#[derive(Args)]
pub struct Token {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Subcommand)]
enum Action {
    /// Make a token and print it, this once
    Create {
        /// Who it is for: the actor of its calls in the record
        subject: String,
        /// reader, writer, operator or admin; each includes those before it
        #[arg(long, default_value = "writer")]
        role: Role,
        /// The projects that it opens, split by commas, or `*` for all [default: the config's]
        #[arg(long, alias = "projects", value_delimiter = ',')]
        project: Vec<String>,
    },
    /// List the tokens that have been made
    List,
    /// Make a token stop working
    Revoke {
        /// An id from `pillion token list`
        id: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Listing {
    tokens: Vec<TokenInfo>,
}

impl Token {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { action, connect } = self;
        let json = connect.json;
        match action {
            Action::Create { subject, role, mut project } => {
                if project.is_empty() {
                    project.push(connect.place.config()?.project);
                }
                let new = json!({"subject": subject, "role": role, "projects": project});
                connect.with(Needs::Store, |api| create(api, new, json)).await
            }
            Action::List => connect.with(Needs::Reading, |api| list(api, json)).await,
            Action::Revoke { id } => connect.with(Needs::Store, |api| revoke(api, id, json)).await,
        }
    }
}

async fn create(api: Api, new: Value, json: bool) -> anyhow::Result<()> {
    let created: Value = fetch(api.post(&["v1", "tokens"])?.json(&new)).await?;
    if json {
        return output::json(&created);
    }
    let text = |key: &str| created[key].as_str().unwrap_or_default();
    let (id, role, projects) = (text("id"), text("role"), &created["projects"]);
    eprintln!("token {id}: {role} on {projects}. It cannot be shown again.");
    Ok(output::line(text("token"))?)
}

async fn list(api: Api, json: bool) -> anyhow::Result<()> {
    let listing: Listing = fetch(api.get(&["v1", "tokens"])?).await?;
    if json {
        return output::json(&listing);
    }
    if listing.tokens.is_empty() {
        return Ok(output::line("No tokens. Make one with `pillion token create SUBJECT`.")?);
    }
    let row = |token: TokenInfo| {
        [
            token.id,
            token.subject,
            token.role.to_string(),
            Vec::from(token.projects).join(","),
            output::time(token.created),
            token.revoked.map(output::time).unwrap_or_default(),
        ]
    };
    let headings = ["ID", "SUBJECT", "ROLE", "PROJECTS", "CREATED", "REVOKED"];
    Ok(output::table(headings, listing.tokens.into_iter().map(row))?)
}

async fn revoke(api: Api, id: String, json: bool) -> anyhow::Result<()> {
    send(api.request(Method::DELETE, &["v1", "tokens", &id])?).await?;
    if json {
        output::json(&json!({"revoked": id}))
    } else {
        Ok(output::line(format!("revoked {id}"))?)
    }
}
