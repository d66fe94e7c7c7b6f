//! A headless Chromium, driven over WebDriver.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::Process;
use crate::servers::free_port;
use crate::{eventually, http, until};

pub struct Browser {
    session: String,
    _driver: Process,
    _directory: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        let mut driver = Command::new("chromedriver");
        let driver =
            Process::spawn(driver.arg(format!("--port={port}")), directory.path().join("log"));
        driver.await_log("started successfully");
        let profile = format!("--user-data-dir={}", directory.path().join("profile").display());
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-dev-shm-usage",
            "--window-size=1280,900",
            &profile,
        ];
        // Chromium refuses to start as root unless its sandbox is off.
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut browser = Self {
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: driver,
            _directory: directory,
        };
        let options = json!({"goog:chromeOptions": {"args": args}, "acceptInsecureCerts": true});
        let made = browser.ask("", json!({"capabilities": {"alwaysMatch": options}})).unwrap();
        browser.session = format!("{}/{}", browser.session, made["sessionId"].as_str().unwrap());
        browser
    }

    fn ask(&self, path: &str, body: Value) -> Result<Value, String> {
        let reply =
            http::send("POST", &format!("{}{path}", self.session), &[], &body.to_string()).unwrap();
        let value = serde_json::from_str::<Value>(&reply.text).unwrap()["value"].take();
        if reply.status == 200 { Ok(value) } else { Err(reply.text) }
    }

    pub fn open(&self, url: &str) {
        self.ask("/url", json!({"url": url})).unwrap();
    }

    /// The value of a JavaScript expression in the page.
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        eventually("a page to be there", || self.ask("/execute/sync", script.clone()).ok())
    }

    /// Clicks the link or button with this text, once there is one.
    #[track_caller]
    pub fn click(&self, text: &str) {
        let path = format!("//*[self::a or self::button][normalize-space() = '{text}']");
        until(&format!("a click on {text:?}"), || {
            let found = self.ask("/element", json!({"using": "xpath", "value": path})).ok();
            let element =
                found.and_then(|it| Some(it.as_object()?.values().next()?.as_str()?.to_owned()));
            element.is_some_and(|it| self.ask(&format!("/element/{it}/click"), json!({})).is_ok())
        });
    }

    /// Clicks twice on the same spot, `milliseconds` apart, as a hurried person does. The first click
    /// is on the first element that a CSS selector finds.
    pub fn click_twice(&self, selector: &str, milliseconds: u32) {
        let middle = format!(
            "(it => [it.x + it.width / 2, it.y + it.height / 2].map(Math.round))(document.querySelector({selector:?}).getBoundingClientRect())"
        );
        let spot = self.evaluate(&middle);
        let [down, up] =
            ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
        let to_spot = json!({"type": "pointerMove", "x": spot[0], "y": spot[1]});
        let actions =
            json!([to_spot, down, up, {"type": "pause", "duration": milliseconds}, down, up]);
        self.ask(
            "/actions",
            json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}),
        )
        .unwrap();
    }

    /// Replaces the text of the form field with this name.
    pub fn fill(&self, name: &str, text: &str) {
        let field = format!("document.querySelector('main [name={name}]:not([type=hidden])')");
        self.evaluate(&format!("({field}.focus(), {field}.select(), true)"));
        self.press(text);
    }

    /// Presses keys. A line break is Enter.
    pub fn press(&self, keys: &str) {
        let keys = keys.replace('\n', "\u{e007}");
        let presses = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(presses)});
        self.ask("/actions", json!({"actions": [keyboard]})).unwrap();
    }

    /// Waits until the first element that a CSS selector finds shows this text.
    #[track_caller]
    pub fn await_text(&self, selector: &str, text: &str) {
        let shown = format!("document.querySelector({selector:?})?.innerText ?? ''");
        until(&format!("{text:?} in {selector}"), || {
            self.evaluate(&shown).as_str().unwrap().contains(text)
        });
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = http::send("DELETE", &self.session, &[], "");
    }
}
