//! `steadfast reload`: has a running process apply its file again, and says what came of that.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use clap::Args;
use reqwest::StatusCode;
use serde_json::Value;

use crate::config::{self, flag};
use crate::exit::Exit;
use crate::output::{say, say_json};
use crate::overview::Changes;

/// A little longer than the admin listener waits for a reload.
const PATIENCE: Duration = Duration::from_secs(310);

#[derive(Args)]
pub(crate) struct Flags {
    /// The process's admin listener, if that is not where the file now says
    #[arg(long, value_name = "ADDR", value_parser = flag::<SocketAddr>)]
    admin: Option<SocketAddr>,
    /// Its token [default: the file's]
    #[arg(long, value_name = "TOKEN", env = "STEADFAST_ADMIN_TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(file: &Path, flags: Flags) -> Result<(), Exit> {
    let address = reachable(flags.admin.map_or_else(|| admin_in(file), Ok)?);
    // The file may be wrong in its very token, and the process may need none.
    let token = flags.admin_token.map_or_else(|| config::admin_token_in(file), |token| Ok(Some(token)));
    let client = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build()?;
    let request = client.post(format!("http://{address}/v1/reload"));
    let request = token.iter().flatten().fold(request, reqwest::RequestBuilder::bearer_auth);
    let response = request.send().await.map_err(|error| match error.is_connect() {
        true => Exit::failure(format!(
            "nothing answers at {address}; start steadfast, or if admin has changed, give the old address as --admin"
        )),
        false => Exit::failure(format!("{address} did not answer; its log says whether it has reloaded")),
    })?;
    let (status, answer) = (response.status(), response.bytes().await?);
    let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
    match (status, answer["detail"].as_str(), serde_json::from_value::<Changes>(answer.clone())) {
        (StatusCode::OK, _, Ok(_)) if flags.json => say_json(&answer),
        (StatusCode::OK, _, Ok(changes)) => {
            changes.warnings.iter().try_for_each(|warning| say(format!("warning: {warning}")))?;
            say(format!("The process at {address} has reloaded: {changes}."))
        }
        (StatusCode::UNAUTHORIZED, ..) => {
            token?;
            Err(Exit::failure(format!("{address} needs its admin_token; give it as --admin-token")))
        }
        (StatusCode::UNPROCESSABLE_ENTITY, Some(detail), _) => Err(Exit::usage(detail)),
        (_, Some(detail), _) => Err(Exit::failure(detail)),
        _ => Err(Exit::failure(format!("{address} answered {status}, and is not steadfast's admin listener"))),
    }
}

fn admin_in(file: &Path) -> Result<SocketAddr, Exit> {
    config::admin_address_in(file)?.filter(|address| address.port() != 0).ok_or_else(|| {
        let file = file.display();
        Exit::usage(format!("{file} gives the admin listener no port; give its address as --admin, or send SIGHUP"))
    })
}

fn reachable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}
