//! `steadfast keys`.

use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;
use steadfast_idempotency::internal::{Filter, Summary, list, release};
use steadfast_store::internal::Store;

use crate::exit::Exit;
use crate::output::{dated, records, say, say_json};
use crate::store_flags::StoreFlags;

const COLUMNS: &[&str] =
    &["key", "scope", "namespace", "request", "state", "status", "bytes", "created_at", "expires_at"];

#[derive(Args)]
pub(crate) struct Flags {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    store: StoreFlags,
    /// Only this caller's keys
    #[arg(long, global = true)]
    scope: Option<String>,
    /// For show and release: the key that was sent to this service
    #[arg(long, global = true)]
    namespace: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// List keys, in order
    #[command(after_help = "Example:\n  steadfast keys list --state unknown")]
    List {
        /// Only the keys in this state
        #[arg(long, ignore_case = true)]
        state: Option<State>,
        /// The most keys to show
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
        /// Go on after this key
        #[arg(long, num_args = 3, value_names = ["KEY", "SCOPE", "NAMESPACE"])]
        after: Vec<String>,
    },
    /// Show one key, without the stored answer's headers or body
    #[command(after_help = "Example:\n  steadfast keys show order-42 --scope account-7")]
    Show { key: String },
    /// Free a key whose outcome is unknown, once you know that its request had no effect
    #[command(after_help = "Example:\n  steadfast keys release order-42 --scope account-7")]
    Release {
        key: String,
        /// Free it even if it is running or done, so that its request can take effect twice
        #[arg(long)]
        force: bool,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum State {
    Running,
    Done,
    Unknown,
}

pub(crate) async fn run(Flags { action, store, scope, namespace, json }: Flags) -> Result<(), Exit> {
    let (store, scope) = (store.open().await?, scope.as_deref());
    match action {
        Action::List { state, limit, after } => {
            let filter = state.map_or(Filter::All, |state| match state {
                State::Running => Filter::Running,
                State::Done => Filter::Done,
                State::Unknown => Filter::Unknown,
            });
            let after = std::array::from_fn(|index| after.get(index).map_or("", String::as_str));
            let mut keys = list(&store, filter, scope, after, limit + 1).await?;
            let more = keys.drain(keys.len().min(limit as usize)..).count() > 0;
            match (json, more) {
                (true, _) => say_json(&json!({ "keys": dated(&keys), "more": more })),
                (false, true) => say(records(COLUMNS, &dated(&keys)) + "\nThere are more: use --after, or --limit."),
                (false, false) => say(records(COLUMNS, &dated(&keys))),
            }
        }
        Action::Show { key } => {
            let found = find(&store, &key, scope, namespace).await?;
            if json { say_json(&dated(&found)) } else { say(records(COLUMNS, &dated(&[found]))) }
        }
        Action::Release { key, force } => {
            let found = find(&store, &key, scope, namespace).await?;
            if !release(&store, [&found.key, &found.scope, &found.namespace], force).await? {
                let state = found.state;
                return Err(Exit::failure(format!(
                    "the key is {state}, so a release could make its request run twice; --force does it anyway"
                )));
            }
            if json {
                say_json(&json!({ "released": 1 }))
            } else {
                say("Released. The next request with this key will be forwarded.")
            }
        }
    }
}

async fn find(store: &Store, key: &str, scope: Option<&str>, namespace: Option<String>) -> Result<Summary, Exit> {
    let mut found = list(store, Filter::Named(key), scope, [""; 3], 1000).await?;
    found.retain(|it| namespace.as_ref().is_none_or(|namespace| it.namespace == *namespace));
    match (found.pop(), found.is_empty()) {
        (Some(only), true) => Ok(only),
        (Some(_), false) => {
            Err(Exit::usage("this key has been used more than once; choose with --scope or --namespace"))
        }
        (None, _) => Err(Exit::failure("there is no such key; it may have expired or been released")),
    }
}
