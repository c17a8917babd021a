//! Named receivers. Each is read at every attempt, so a change applies to the jobs that are waiting already.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::Serialize;
use steadfast_store::internal::{Conn, Row, Sql, Store};
use steadfast_store::{Error, args, sql};

use super::list_of_names;
use super::queue_row::wake_workers;
use crate::delivery::address::redact;
use crate::delivery::destination::Destination;
use crate::delivery::signature::Secrets;

macro_rules! select {
    ($($condition:tt)+) => {
        sql!(
            "SELECT" (to_utf8 "name") "AS name," (to_utf8 "url") "AS url," (to_utf8 "secrets") "AS secrets,"
                     (to_utf8 "headers") "AS headers, paused,"
                     (as_stored "name") "AS name_as_stored
             FROM steadfast_destinations WHERE" $($condition)+
        )
    };
}
const FIND: Sql = select!("name = $1");
const FIND_AS_STORED: Sql = select!([
    "name IN (SELECT CAST(unhex(value) AS TEXT) FROM json_each($1))",
    "name = ANY (ARRAY (SELECT convert_from(decode(value, 'hex'), 'SQL_ASCII') COLLATE \"default\"
                        FROM json_array_elements_text($1::json)))"
]);
const LIST: Sql = select!("name > $1 ORDER BY steadfast_destinations.name LIMIT $2");
const SET: Sql = sql!(
    "INSERT INTO steadfast_destinations (name, url, secrets, headers) VALUES ($1, $2, $3, $4)
     ON CONFLICT (name) DO UPDATE SET url = excluded.url, secrets = excluded.secrets, headers = excluded.headers"
);
const PAUSE: Sql = sql!("UPDATE steadfast_destinations SET paused = ($2 = 1) WHERE name = $1 RETURNING 1");
const REMOVE: Sql = sql!("DELETE FROM steadfast_destinations WHERE name = $1 RETURNING 1");

/// A destination without its secrets.
#[derive(Debug, Serialize)]
pub struct DestinationSummary {
    name: String,
    url: String,
    secrets: usize,
    paused: bool,
}

fn destination_of(row: &Row) -> Result<Destination, Error> {
    let (name, url) = (row.text("name")?.unwrap_or_default(), row.text("url")?.unwrap_or_default());
    Ok(Destination { name, url, secrets: row.text("secrets")?, headers: row.text("headers")? })
}

/// Those of the named destinations that exist. A name is the bytes that the database holds.
pub(super) async fn find(
    conn: &mut Conn<'_>,
    names: BTreeSet<&Vec<u8>>,
) -> Result<HashMap<Vec<u8>, Arc<Destination>>, Error> {
    if names.is_empty() {
        return Ok(HashMap::new());
    }
    let named = |row: &Row| Ok((row.bytes("name_as_stored")?.unwrap_or_default(), Arc::new(destination_of(row)?)));
    conn.run(FIND_AS_STORED, args![list_of_names(names)]).await?.iter().map(named).collect()
}

/// The destinations of a store.
pub struct Destinations<'a>(pub &'a Store);

impl Destinations<'_> {
    /// The one with this name.
    pub async fn get(&self, name: &str) -> Result<Option<Destination>, Error> {
        self.0.read(FIND, args![name]).await?.first().map(destination_of).transpose()
    }

    /// Those after this name, in order.
    pub async fn list(&self, after: &str, limit: u32) -> Result<Vec<DestinationSummary>, Error> {
        let summary = |row: &Row| {
            let Destination { name, url, secrets, .. } = destination_of(row)?;
            let secrets = Secrets::parse(&secrets.unwrap_or_default()).unwrap_or_default().count();
            Ok(DestinationSummary { name, url: redact(&url), secrets, paused: row.flag("paused")? })
        };
        self.0.read(LIST, args![after, limit]).await?.iter().map(summary).collect()
    }

    /// Adds or replaces one. Its pause stays as it is.
    pub async fn set(&self, Destination { name, url, secrets, headers }: Destination) -> Result<(), Error> {
        self.0.write(SET, args![name, url, secrets, headers]).await.map(drop)
    }

    /// Says whether it exists.
    pub async fn pause(&self, name: &str, paused: bool) -> Result<bool, Error> {
        let exists = !self.0.write(PAUSE, args![name, paused]).await?.is_empty();
        if exists && !paused {
            wake_workers(self.0).await;
        }
        Ok(exists)
    }

    /// Says whether it existed.
    pub async fn remove(&self, name: &str) -> Result<bool, Error> {
        Ok(!self.0.write(REMOVE, args![name]).await?.is_empty())
    }
}
