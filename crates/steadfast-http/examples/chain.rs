//! Three axum services in a chain, above one that is dead: `cargo run -p steadfast-http --all-features --example chain`.

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use reqwest_middleware::ClientBuilder;
use steadfast_http::{BoxError, Guard, Middleware};

async fn serve(app: Router) -> Result<String, BoxError> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async { axum::serve(listener, app).await });
    Ok(url)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let dead = async |headers: HeaderMap| {
        println!("the dead service got Retry-Count {:?}", headers["retry-count"]);
        StatusCode::SERVICE_UNAVAILABLE
    };
    let mut below = serve(Router::new().fallback(dead)).await?;
    for _ in 0..3 {
        let client =
            ClientBuilder::new(reqwest::Client::builder().no_proxy().build()?).with(Middleware::default()).build();
        let handler = async move || match client.get(&below).send().await {
            Ok(answer) if answer.status().is_success() => StatusCode::OK,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        below = serve(Router::new().fallback(handler).layer(Guard::default())).await?;
    }
    let answer = reqwest::Client::builder().no_proxy().build()?.get(below).send().await?;
    println!("the caller got {}, X-Should-Retry {:?}", answer.status(), answer.headers()["x-should-retry"]);
    Ok(())
}
