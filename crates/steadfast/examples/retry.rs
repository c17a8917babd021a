//! Hides a brief fault of any async operation: `cargo run -p steadfast --example retry`.

use std::io::{Error, ErrorKind};

use steadfast::Policy;

async fn stock(sku: &str, retry_count: u32) -> Result<usize, Error> {
    if retry_count == 0 { Err(ErrorKind::ConnectionReset.into()) } else { Ok(sku.len()) }
}

#[tokio::main]
async fn main() -> Result<(), steadfast::Error<Error>> {
    let inventory = Policy::default();
    let count = inventory
        .idempotent(|attempt| stock("hat", attempt.retry_count()))
        .when(|error| error.kind() == ErrorKind::ConnectionReset)
        .await?;
    println!("{count} in stock, after {} attempts", inventory.snapshot().attempts);
    Ok(())
}
