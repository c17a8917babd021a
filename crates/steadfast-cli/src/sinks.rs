//! `steadfast sinks`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use steadfast_kafka::internal::{Sink, lag_now};

use crate::config::{Config, DEFAULT_FILE, SinkConfig};
use crate::exit::Exit;
use crate::output::{dated, page, records, say, say_json};

#[derive(Args)]
pub(crate) struct Flags {
    #[command(subcommand)]
    action: Action,
    /// The config file that declares the sinks
    #[arg(long, value_name = "FILE", global = true, default_value = DEFAULT_FILE)]
    config: PathBuf,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Show each sink's lag, dead messages and collisions
    #[command(after_help = "Example:\n  steadfast sinks status")]
    Status {
        /// Only this sink
        sink: Option<String>,
    },
    /// List the messages that could not be written
    #[command(after_help = "Example:\n  steadfast sinks dead vitals")]
    Dead(Page),
    /// List the versions that lost to another with the same key
    #[command(after_help = "Example:\n  steadfast sinks collisions vitals --json")]
    Collisions(Page),
    /// Write dead messages again, after a fix to the table or the settings
    #[command(after_help = "Example:\n  steadfast sinks redrive vitals --dry-run")]
    Redrive {
        /// The sink, if the file has several
        sink: Option<String>,
        /// Only this message
        #[arg(long)]
        id: Option<i64>,
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args)]
struct Page {
    /// The sink, if the file has several
    sink: Option<String>,
    /// The most to show
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    limit: u32,
    /// Go on after this id
    #[arg(long, value_name = "ID", default_value_t = 0)]
    after: i64,
}

fn chosen<'a>(config: &'a Config, name: Option<&str>) -> Result<&'a SinkConfig, Exit> {
    let mut matching = config.sinks.iter().filter(|sink| name.is_none_or(|name| sink.name() == name));
    let only = matching.next().filter(|_| matching.next().is_none());
    only.ok_or_else(|| match config.sinks.iter().map(SinkConfig::name).collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => Exit::usage("the file has no sink; declare one as [sink.NAME]"),
        names => Exit::usage(format!("name one of the file's sinks: {names}")),
    })
}

async fn open(sink: &SinkConfig) -> Result<Sink, Exit> {
    Ok(Sink::new(sink.settings.clone(), sink.database.open_existing().await?))
}

pub(crate) async fn run(Flags { action, config, json }: Flags) -> Result<(), Exit> {
    let config = Config::load(&config)?;
    let named = async |name: Option<String>| open(chosen(&config, name.as_deref())?).await;
    let (value, text) = match action {
        Action::Status { sink } => {
            let only = sink.map(|name| chosen(&config, Some(&name))).transpose()?;
            let mut rows = Vec::new();
            for sink in only.map_or(&config.sinks[..], std::slice::from_ref) {
                let (mut row, lag) = (json!(open(sink).await?.counts().await?), lag_now(&sink.settings.consumer).await);
                (row["name"], row["problem"]) =
                    (sink.name().into(), lag.as_ref().err().map(ToString::to_string).into());
                row["lag"] = lag.ok().into();
                rows.push(row);
            }
            let rows = Value::from(rows);
            (
                json!({ "sinks": rows }),
                records(&["name", "lag", "dead_messages", "stored_collisions", "problem"], &rows),
            )
        }
        Action::Dead(Page { sink, limit, after }) => {
            let dead = dated(&named(sink).await?.dead(after, limit).await?);
            (dead.clone(), page(&["id", "partition", "offset", "created_at", "reason"], &dead, "dead"))
        }
        Action::Collisions(Page { sink, limit, after }) => {
            let collisions = dated(&named(sink).await?.collisions(after, limit).await?);
            (collisions.clone(), page(&["id", "partition", "offset", "key", "displaced"], &collisions, "collisions"))
        }
        Action::Redrive { sink, id, dry_run } => {
            let done = named(sink).await?.redrive(id, dry_run).await.map_err(Exit::failure)?;
            let (would, collisions) = (if dry_run { "would be " } else { "" }, done.collisions);
            let collided = if collisions > 0 { format!(", with {collisions} collision(s)") } else { String::new() };
            (json!(done), format!("{} {would}redriven{collided}; {} still dead", done.redriven, done.still_dead))
        }
    };
    if json { say_json(&value) } else { say(text) }
}
