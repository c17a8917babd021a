//! Headless Chromium, driven through chromedriver.

use std::process::Stdio;

use http::{Method, Request};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::{Address, Client, until};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    session: String,
    _driver: Child,
}

impl Browser {
    pub async fn start() -> Self {
        // Left to itself, the driver picks a port that is free on IPv6, and gives up if that is taken on IPv4.
        let address = Address::default();
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", address.socket_address().port())).stdout(Stdio::null()).kill_on_drop(true);
        let driver =
            command.spawn().unwrap_or_else(|error| panic!("cannot start chromedriver ({error}); run scripts/test"));
        address.until_it_listens().await;
        let mut browser = Self { session: format!("{}/session", address.url()), _driver: driver };
        // On a pipe, Chromium ends when its driver does.
        let args =
            ["--headless", "--no-sandbox", "--disable-dev-shm-usage", "--no-proxy-server", "--remote-debugging-pipe"];
        let wanted = json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": args } } } });
        let session = browser.command("", wanted).await;
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn try_command(&self, path: &str, body: Value) -> Result<Value, Value> {
        let head = Request::builder().method(Method::POST).uri(format!("{}{path}", self.session));
        let answer = Client::http1().send(head, body.to_string()).await;
        let value = answer.json()["value"].take();
        if answer.status == 200 { Ok(value) } else { Err(value) }
    }

    async fn command(&self, path: &str, body: Value) -> Value {
        self.try_command(path, body).await.unwrap()
    }

    pub async fn open(&self, url: &str) {
        self.command("/url", json!({ "url": url })).await;
    }

    /// Runs the body of a function in the page, and waits for what it returns.
    pub async fn run(&self, script: &str) -> Value {
        self.command("/execute/sync", json!({ "script": script, "args": [] })).await
    }

    /// Waits until an element that matches `selector` has this text in it.
    pub async fn shows(&self, selector: &str, text: &str) {
        let script = format!(
            "return [...document.querySelectorAll({selector:?})].some(it => it.textContent.includes({text:?}))"
        );
        until(&format!("{selector} shows {text}"), async || self.run(&script).await == true).await;
    }

    /// Types into an element once it is there. A line end is the Enter key.
    pub async fn press(&self, selector: &str, keys: &str) {
        let press = async || {
            let found = self.try_command("/element", json!({ "using": "css selector", "value": selector })).await?;
            let path = format!("/element/{}/value", found[ELEMENT].as_str().unwrap());
            self.try_command(&path, json!({ "text": keys.replace('\n', "\u{e007}") })).await
        };
        until(&format!("{selector} takes keys"), async || press().await.is_ok()).await;
    }

    /// Says yes to the page's question.
    pub async fn confirm(&self) {
        until("it asks", async || self.try_command("/alert/accept", json!({})).await.is_ok()).await;
    }
}
