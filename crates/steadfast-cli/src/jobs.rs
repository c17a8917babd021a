//! `steadfast jobs`.

use std::io::Read;
use std::time::Duration;

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use steadfast::Key;
use steadfast_queue::internal::MAX_PAYLOAD;
use steadfast_queue::{Error, Filter, Job, Operator, Queue, State};

use crate::config::flag;
use crate::exit::Exit;
use crate::job_json;
use crate::output::{records, say, say_json};
use crate::store_flags::StoreFlags;

const COLUMNS: &[&str] = &["id", "state", "attempt_count", "status", "destination", "url", "created_at", "reason"];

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
    /// Add a job to a queue of the config file, and print its id
    #[command(after_help = "Example:\n  steadfast jobs add hooks '{\"order\": 42}' --destination acme")]
    Add(NewJob),
    /// List a queue's jobs, or with no queue, count the jobs of all
    #[command(after_help = "Example:\n  steadfast jobs list hooks --state dead")]
    List {
        queue: Option<String>,
        /// Only those that are waiting, running, done or dead
        #[arg(long, value_parser = flag::<State>, requires = "queue")]
        state: Option<State>,
        #[command(flatten)]
        which: Which,
        /// The most jobs to show
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
        /// Go on after this id
        #[arg(long, value_name = "ID", default_value_t = 0)]
        after: i64,
    },
    /// Show one job with its attempts
    #[command(after_help = "Example:\n  steadfast jobs show 42")]
    Show { id: i64 },
    /// Make dead jobs wait again, under the same ids and keys
    #[command(after_help = "Example:\n  steadfast jobs redrive hooks --status 404 --dry-run")]
    Redrive {
        queue: String,
        #[command(flatten)]
        which: Which,
        /// Send them under new keys, so that a receiver that stored its refusal runs them again
        #[arg(long)]
        new_key: bool,
        /// Only count them
        #[arg(long)]
        dry_run: bool,
    },
    /// Delete jobs for good
    #[command(after_help = "Example:\n  steadfast jobs purge hooks --id 42")]
    Purge {
        queue: String,
        /// Those that are waiting, done or dead
        #[arg(long, default_value = "dead", value_parser = flag::<State>)]
        state: State,
        #[command(flatten)]
        which: Which,
        /// Only count them
        #[arg(long)]
        dry_run: bool,
    },
    /// Stop sending a queue's jobs, in every process
    #[command(after_help = "Example:\n  steadfast jobs pause hooks")]
    Pause { queue: String },
    /// Send a paused queue's jobs again
    #[command(after_help = "Example:\n  steadfast jobs resume hooks")]
    Resume { queue: String },
}

#[derive(Args)]
struct Which {
    /// Only this job
    #[arg(long, requires = "queue")]
    id: Option<i64>,
    /// Only those for this destination
    #[arg(long, value_name = "NAME", requires = "queue")]
    destination: Option<String>,
    /// Only those whose last attempt got this status
    #[arg(long, requires = "queue")]
    status: Option<u16>,
}

#[derive(Args)]
struct NewJob {
    queue: String,
    /// The payload [default: standard input]
    payload: Option<String>,
    /// The payload's type
    #[arg(long, value_name = "TYPE", default_value = "application/json")]
    content_type: String,
    /// Send it here, and not to the queue's URL
    #[arg(long, conflicts_with = "destination")]
    url: Option<String>,
    /// Send it to this destination
    #[arg(long, value_name = "NAME")]
    destination: Option<String>,
    /// An idempotency key: adding it again gives the first job
    #[arg(long)]
    key: Option<Key>,
    /// Send it after the earlier jobs that have this key
    #[arg(long, value_name = "KEY")]
    ordering_key: Option<String>,
    /// Send it no sooner than this from now
    #[arg(long, value_name = "TIME", value_parser = flag::<Duration>)]
    delay: Option<Duration>,
}

impl Which {
    fn filter(self, state: Option<State>) -> Filter {
        Filter::with(|it| {
            (it.state, it.id, it.destination, it.status) = (state, self.id, self.destination, self.status)
        })
    }
}

pub(crate) async fn run(Flags { action, store: flags, json }: Flags) -> Result<(), Exit> {
    let declared = flags.config()?.map(|config| config.queues).unwrap_or_default();
    let report = |value: Value, text: String| if json { say_json(&value) } else { say(text) };
    if let Action::Add(job) = action {
        let id = add(job, &declared, &flags).await?.to_string();
        return report(json!({ "id": id }), id);
    }
    let operator = Operator::from(flags.open().await?);
    let known = async |queue: String| match declared.iter().any(|it| it.name == queue)
        || operator.counts().await?.contains_key(&queue)
    {
        true => Ok(queue),
        false => Err(unknown(&queue)),
    };
    let changed = |verb: &str, count: usize, dry_run| {
        report(
            json!({ verb: count, "dry_run": dry_run }),
            format!("{count} {}{verb}", if dry_run { "would be " } else { "" }),
        )
    };
    match action {
        Action::Add(_) => Ok(()),
        Action::List { queue: None, .. } => {
            let mut counts = operator.counts().await?;
            for queue in &declared {
                counts.entry(queue.name.clone()).or_default();
            }
            let row = |(name, counts): (&String, _)| {
                let mut row = json!(counts);
                (row["queue"], row["declared"]) =
                    (json!(name), declared.iter().any(|queue| queue.name == *name).into());
                row
            };
            let rows: Value = counts.iter().map(row).collect();
            let columns = [
                "queue",
                "waiting",
                "running",
                "done",
                "dead",
                "held_back",
                "oldest_due_seconds",
                "paused",
                "declared",
            ];
            report(json!({ "queues": rows }), records(&columns, &rows))
        }
        Action::List { queue: Some(queue), state, which, limit, after } => {
            let page = job_json::page(&operator.list(&known(queue).await?, &which.filter(state), after, limit).await?);
            report(page.clone(), crate::output::page(COLUMNS, &page, "jobs"))
        }
        Action::Show { id } => {
            let job = operator.job(id).await?.as_ref().map(job_json::details);
            let job = job.ok_or(Exit::failure("there is no such job; a finished one is deleted after keep_done"))?;
            let fields = job.as_object().into_iter().flatten().filter(|(name, _)| *name != "attempts");
            let fields = records(
                &["field", "value"],
                &fields.map(|(field, value)| json!({ "field": field, "value": value })).collect(),
            );
            report(job.clone(), format!("{fields}\n\n{}", records(&["ended_at", "status", "answer"], &job["attempts"])))
        }
        Action::Redrive { queue, which, new_key, dry_run } => {
            let dead = which.filter(Some(State::Dead));
            changed("redriven", redrive(&operator, &known(queue).await?, &dead, new_key, dry_run).await?, dry_run)
        }
        Action::Purge { state: State::Running, .. } => {
            Err(Exit::usage("a running job cannot be purged; pause its queue and let it end"))
        }
        Action::Purge { queue, state, which, dry_run } => {
            let (queue, filter) = (known(queue).await?, which.filter(Some(state)));
            let count =
                if dry_run { operator.count(&queue, &filter).await } else { operator.purge(&queue, &filter).await };
            changed("purged", count?, dry_run)
        }
        Action::Pause { ref queue } | Action::Resume { ref queue } => {
            let paused = matches!(action, Action::Pause { .. });
            let queue = known(queue.clone()).await?;
            if paused {
                operator.pause(&queue).await?
            } else {
                operator.resume(&queue).await?
            }
            report(json!({ "paused": paused }), if paused { "paused" } else { "resumed" }.into())
        }
    }
}

/// A redrive with the options that the command and the admin route share.
pub(crate) async fn redrive(
    operator: &Operator,
    queue: &str,
    dead: &Filter,
    new_key: bool,
    dry_run: bool,
) -> Result<usize, Error> {
    match (dry_run, new_key) {
        (true, _) => operator.count(queue, dead).await,
        (false, true) => operator.redrive_with_new_keys(queue, dead).await,
        (false, false) => operator.redrive(queue, dead).await,
    }
}

fn unknown(queue: &str) -> Exit {
    Exit::usage(format!("there is no queue {queue:?}; declare it in the config file as [queue.NAME]"))
}

async fn add(new: NewJob, declared: &[Queue], flags: &StoreFlags) -> Result<i64, Exit> {
    let queue = declared.iter().find(|queue| queue.name == new.queue).ok_or_else(|| unknown(&new.queue))?;
    let mut payload = new.payload.clone().unwrap_or_default().into_bytes();
    if new.payload.is_none() {
        std::io::stdin().take(MAX_PAYLOAD as u64 + 1).read_to_end(&mut payload)?;
    }
    let job = new.url.into_iter().fold(Job::new(&queue.name, &new.content_type, payload), Job::url);
    let job =
        new.ordering_key.into_iter().fold(new.destination.into_iter().fold(job, Job::destination), Job::ordering_key);
    let job = new.delay.into_iter().fold(new.key.into_iter().fold(job, Job::key), Job::delay);
    job.add(&flags.settings()?.open().await?, queue).await.map_err(|error| match error {
        Error::Store(error) => error.into(),
        wrong => Exit::usage(wrong),
    })
}
