//! Headless Chromium and Firefox, driven through their WebDrivers.

use std::process::Stdio;

use http::{Method, Request};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::{Address, Client, until};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
const HEIGHT: u32 = 800;

/// Runs each `async fn(Browser)` in Chromium and in Firefox, on a desktop's screen and on a phone's.
#[macro_export]
macro_rules! in_every_browser {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            $crate::in_every_browser!(@each $test: chromium_wide Chromium 1280, chromium_narrow Chromium 390,
                firefox_wide Firefox 1280, firefox_narrow Firefox 390);
        }
    )*};
    (@each $test:ident: $($name:ident $engine:ident $width:literal),*) => {$(
        #[tokio::test]
        #[ignore = "needs Chromium and Firefox; run scripts/test"]
        async fn $name() {
            super::$test($crate::Browser::of($crate::Engine::$engine, $width).await).await;
        }
    )*};
}

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Chromium,
    Firefox,
}

pub struct Browser {
    session: String,
    _driver: Child,
}

impl Browser {
    /// Chromium, on a desktop's screen.
    pub async fn start() -> Self {
        Self::of(Engine::Chromium, 1280).await
    }

    pub async fn of(engine: Engine, width: u32) -> Self {
        // Left to itself, a driver picks a port that is free on IPv6, and gives up if that is taken on IPv4.
        let address = Address::default();
        let (mut command, options) = match engine {
            Engine::Chromium => {
                // On a pipe, Chromium ends when its driver does.
                let args = [
                    "--headless",
                    "--no-sandbox",
                    "--disable-dev-shm-usage",
                    "--no-proxy-server",
                    "--remote-debugging-pipe",
                ];
                (Command::new("chromedriver"), json!({ "goog:chromeOptions": { "args": args } }))
            }
            Engine::Firefox => {
                let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/geckodriver"));
                command.args(["--allow-system-access", "--websocket-port=0"]).stderr(Stdio::null());
                (
                    command,
                    json!({ "moz:firefoxOptions": { "args": ["-headless"], "prefs": { "network.proxy.type": 0 } } }),
                )
            }
        };
        command.arg(format!("--port={}", address.socket_address().port())).stdout(Stdio::null()).kill_on_drop(true);
        let driver =
            command.spawn().unwrap_or_else(|error| panic!("cannot start the driver ({error}); run scripts/test"));
        address.until_it_listens().await;
        let mut browser = Self { session: format!("{}/session", address.url()), _driver: driver };
        let session = browser.command("", json!({ "capabilities": { "alwaysMatch": options } })).await;
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.set_width(engine, width).await;
        browser
    }

    /// Neither browser lets its window be as narrow as a phone, so this sizes the page within it.
    async fn set_width(&self, engine: Engine, width: u32) {
        if engine == Engine::Chromium {
            let params = json!({ "width": width, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": false });
            self.command("/goog/cdp/execute", json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params }))
                .await;
        } else {
            self.command("/moz/context", json!({ "context": "chrome" })).await;
            self.run(&format!("gBrowser.tabpanels.style.maxWidth = '{width}px'")).await;
            self.command("/moz/context", json!({ "context": "content" })).await;
        }
        until("the page has its width", async || self.run("return innerWidth").await == width).await;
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

    /// Scrolls an element into view, and clicks it with the mouse so many times, this far apart.
    pub async fn click(&self, selector: &str, times: usize, apart: std::time::Duration) {
        self.shows(selector, "").await;
        let centre = format!(
            "const it = document.querySelector({selector:?});
             const {{ top, bottom }} = it.getBoundingClientRect();
             if (top < 60 || bottom > innerHeight) it.scrollIntoView({{ block: 'center' }});
             const {{ x, y, width, height }} = it.getBoundingClientRect();
             return [x + width / 2, y + height / 2].map(Math.round)"
        );
        let centre = self.run(&centre).await;
        let mut actions = vec![json!({ "type": "pointerMove", "x": centre[0], "y": centre[1] })];
        for click in 0..times {
            actions.extend((click > 0).then(|| json!({ "type": "pause", "duration": apart.as_millis() as u64 })));
            actions.extend(["pointerDown", "pointerUp"].map(|kind| json!({ "type": kind, "button": 0 })));
        }
        self.command("/actions", json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": actions }] }))
            .await;
    }

    /// Says yes to the page's question.
    pub async fn confirm(&self) {
        until("it asks", async || self.try_command("/alert/accept", json!({})).await.is_ok()).await;
    }

    /// The texts of the page that stick out of it sideways, or that wrap after only a few characters.
    pub async fn unreadable_texts(&self) -> Value {
        self.run(
            "const width = document.documentElement.clientWidth;
             const isUnreadable = (it) => {
                 const [box, range] = [it.getBoundingClientRect(), document.createRange()];
                 range.selectNodeContents(it);
                 const lines = new Set([...range.getClientRects()].map((line) => Math.round(line.top))).size;
                 return box.width > 0 && (box.left < 0 || box.right > width || (lines > 2 && it.textContent.length / lines < 8));
             };
             return [...document.querySelectorAll('td, th, dd, p, button, input, select')].filter(isUnreadable).map((it) => it.outerHTML)",
        )
        .await
    }
}

/// Firefox would outlive its driver.
impl Drop for Browser {
    fn drop(&mut self) {
        let head = Request::delete(&self.session);
        let ending = async move { drop(Client::http1().send(head, "").await) };
        let _ = std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(ending)).join();
    }
}
