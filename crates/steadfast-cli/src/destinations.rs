//! `steadfast destinations`.

use clap::{Args, Subcommand};
use serde_json::{Map, json};
use steadfast_queue::internal::{Destination, Destinations};

use crate::exit::Exit;
use crate::output::{records, say, say_json};
use crate::store_flags::StoreFlags;

#[derive(Args)]
pub(crate) struct Flags {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    store: StoreFlags,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Add a destination, or change what is given of one
    #[command(
        after_help = "Example:\n  steadfast destinations set acme --url https://acme.example/hook --secret \"$SECRET\""
    )]
    Set {
        name: String,
        /// Where its jobs go
        #[arg(long)]
        url: Option<String>,
        /// A Standard Webhooks secret; give two during a rotation, or '' for none
        #[arg(long, env = "STEADFAST_DESTINATION_SECRET", hide_env_values = true)]
        secret: Vec<String>,
        /// A header for its requests, as 'Name: value'; give several, or '' for none
        #[arg(long)]
        header: Vec<String>,
    },
    /// List the destinations, without their secrets
    #[command(after_help = "Example:\n  steadfast destinations list")]
    List {
        /// The most to show
        #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
        /// Go on after this name
        #[arg(long, value_name = "NAME", default_value = "")]
        after: String,
    },
    /// Let its jobs wait
    #[command(after_help = "Example:\n  steadfast destinations pause acme")]
    Pause { name: String },
    /// Send its jobs again
    #[command(after_help = "Example:\n  steadfast destinations resume acme")]
    Resume { name: String },
    /// Remove it; its waiting jobs become dead
    #[command(after_help = "Example:\n  steadfast destinations remove acme")]
    Remove { name: String },
}

pub(crate) async fn run(Flags { action, store, json }: Flags) -> Result<(), Exit> {
    let store =
        if matches!(action, Action::Set { .. }) { store.settings()?.open().await? } else { store.open().await? };
    let destinations = Destinations(&store);
    let (done, found) = match action {
        Action::List { limit, after } => {
            let all = json!(destinations.list(&after, limit).await?);
            return if json {
                say_json(&json!({ "destinations": all }))
            } else {
                say(records(&["name", "url", "secrets", "paused"], &all))
            };
        }
        Action::Set { name, url, secret, header } => {
            let known = destinations.get(&name).await?;
            let url = url
                .or(known.as_ref().map(|known| known.url.clone()))
                .ok_or(Exit::usage("a new destination needs --url"))?;
            let mut destination = Destination { name, url, ..known.unwrap_or_default() };
            if !secret.is_empty() {
                destination.secrets = Some(secret.join(" "));
            }
            if !header.is_empty() {
                let pairs = header
                    .iter()
                    .filter(|line| !line.is_empty())
                    .map(|line| line.split_once(':').map(|(name, value)| (name.into(), value.trim().into())));
                let pairs: Map<_, _> = pairs
                    .collect::<Option<_>>()
                    .ok_or(Exit::usage("--header has no colon; write it as 'Name: value'"))?;
                destination.headers = Some(json!(pairs).to_string());
            }
            destination.check().map_err(Exit::usage)?;
            ("set", destinations.set(destination).await.map(|()| true)?)
        }
        Action::Pause { name } => ("paused", destinations.pause(&name, true).await?),
        Action::Resume { name } => ("resumed", destinations.pause(&name, false).await?),
        Action::Remove { name } => ("removed", destinations.remove(&name).await?),
    };
    match (found, json) {
        (false, _) => Err(Exit::failure("there is no such destination; `steadfast destinations list` shows them")),
        (true, true) => say_json(&json!({ done: true })),
        (true, false) => say(done),
    }
}
