//! A running server, and HTTP to it by hand, so that a test can send what no library would.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

pub struct Server {
    child: Child,
    pub port: u16,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let command = command.args(["--port", "0"]).env_remove("LANEFUSE_API_KEY");
        let (mut child, mut line) =
            (command.stdout(Stdio::piped()).spawn().unwrap(), String::new());
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let port = line.trim().rsplit(':').next().and_then(|it| it.parse().ok());
        Self { child, port: port.expect("it tells where it listens") }
    }

    /// Unless `headers` has a Host, it gets the usual one. HTTP/1.0 keeps the answer in one piece.
    pub fn send(&self, request: &str, headers: &[&str], body: &str) -> Pending {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut head = format!("{request} HTTP/1.0\r\nContent-Length: {}\r\n", body.len());
        if !headers.iter().any(|it| it.starts_with("Host:")) {
            head += &format!("Host: 127.0.0.1:{}\r\n", self.port);
        }
        head.extend(headers.iter().map(|it| format!("{it}\r\n")));
        stream.write_all(format!("{head}\r\n{body}").as_bytes()).unwrap();
        Pending(stream)
    }

    pub fn get(&self, path: &str, headers: &[&str]) -> Answer {
        self.send(&format!("GET {path}"), headers, "").answer()
    }

    pub fn post(&self, path: &str, body: impl ToString) -> Pending {
        self.send(&format!("POST {path}"), &[], &body.to_string())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

/// Dropping it is a client that leaves.
pub struct Pending(TcpStream);

impl Pending {
    /// Whether any of the answer comes within so long.
    pub fn begins_within(&self, time: Duration) -> bool {
        let usual = self.0.read_timeout().unwrap();
        self.0.set_read_timeout(Some(time)).unwrap();
        let has_begun = self.0.peek(&mut [0]).is_ok();
        self.0.set_read_timeout(usual).unwrap();
        has_begun
    }

    pub fn answer(mut self) -> Answer {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Answer { status: head.split(' ').nth(1).unwrap().parse().unwrap(), body: body.into() }
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub body: String,
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.body.parse().unwrap()
    }

    /// In OpenAI's form.
    #[track_caller]
    pub fn fails(&self, status: u16, words: &str) {
        let error = &self.body.parse::<Value>().unwrap()["error"];
        assert!(
            self.status == status && error["message"].as_str().unwrap().contains(words),
            "{self:?}"
        );
        assert!(error["type"].is_string() && error.get("param").and(error.get("code")).is_some());
    }
}
