//! Downloads from a hub of our own, on this machine.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use tempfile::{TempDir, tempdir};

use super::{Cache, Client, Hub};
use crate::testing::{assert_refused, fixture};
use crate::{Error, Pretrained, Result};

const NAME: &str = "tiny/qwen2";
const COMMIT: &str = "0123abcd";
const LAST_SHARD: &str = "model-00003-of-00003.safetensors";

struct Server {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

/// `answer` gets the last part of each request's path.
fn serve(answer: impl Fn(&str, &mut TcpStream) + Send + 'static) -> Server {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&requests);
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            log.lock().unwrap().push(request.clone());
            answer(request.split(' ').nth(1).unwrap().rsplit('/').next().unwrap(), &mut stream);
        }
    });
    Server { url, requests }
}

/// Claims `length` bytes, whatever the body has.
fn respond(stream: &mut TcpStream, head: &str, length: usize, body: &[u8]) {
    let head = format!("HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    // The client may have seen enough.
    let _ = stream.write_all(&[head.as_bytes(), body].concat());
}

fn send_file(file: &str, stream: &mut TcpStream) {
    match fs::read(fixture("qwen2").join(file)) {
        Ok(body) => {
            let head = format!("200 OK\r\nX-Repo-Commit: {COMMIT}\r\nETag: W/\"tag-{file}\"");
            respond(stream, &head, body.len(), &body);
        }
        Err(_) => respond(stream, "404 Not Found", 0, &[]),
    }
}

fn hub(cache: &TempDir, url: Option<&str>) -> Hub {
    let client = url.map(|url| Client::new(url, Some("secret".into()), Duration::from_secs(2)));
    Hub { name: NAME.into(), cache: Cache::new(cache.path(), NAME), client }
}

fn fetch(cache: &TempDir, url: Option<&str>) -> Result<PathBuf> {
    hub(cache, url).fetch(&|_| Ok(()), &mut |_| {})
}

#[test]
fn a_model_is_downloaded_once_into_the_usual_layout() {
    let storage = serve(send_file);
    let storage_url = storage.url.clone();
    let server = serve(move |file, stream| {
        if !file.ends_with("00003.safetensors") {
            return send_file(file, stream);
        }
        let head =
            format!("302 Found\r\nLocation: {storage_url}/{file}\r\nX-Linked-ETag: \"big-{file}\"");
        respond(stream, &head, 0, &[]);
    });
    let (cache, mut finished) = (tempdir().unwrap(), Vec::new());
    let snapshot = hub(&cache, Some(&server.url)).fetch(&|_| Ok(()), &mut |download| {
        finished.extend((download.total == Some(download.done)).then(|| download.file.to_owned()));
    });
    let (snapshot, folder) = (snapshot.unwrap(), cache.path().join("models--tiny--qwen2"));
    assert_eq!(snapshot, folder.join("snapshots").join(COMMIT));
    assert_eq!(fs::read_to_string(folder.join("refs/main")).unwrap(), COMMIT);
    assert_eq!(finished.len(), fs::read_dir(fixture("qwen2")).unwrap().count());
    if cfg!(unix) {
        let blob = fs::read_link(snapshot.join(LAST_SHARD)).unwrap();
        assert_eq!(blob, Path::new(&format!("../../blobs/big-{LAST_SHARD}")));
    }
    Pretrained::open(&snapshot).unwrap().tokenizer().unwrap();

    let has_token = |request: &String| request.contains("Bearer secret");
    assert!(server.requests.lock().unwrap().drain(..).all(|request| has_token(&request)));
    assert!(!storage.requests.lock().unwrap().iter().any(has_token));
    assert_eq!(fetch(&cache, Some(&server.url)).unwrap(), snapshot);
    assert_eq!(fetch(&cache, None).unwrap(), snapshot);
    assert!(server.requests.lock().unwrap().is_empty());
}

#[test]
fn a_download_that_broke_off_is_never_taken_for_the_file() {
    let cache = tempdir().unwrap();
    let broken = serve(|file, stream| match file {
        LAST_SHARD => respond(stream, "200 OK\r\nETag: \"last\"", 1000, &[0; 10]),
        _ => send_file(file, stream),
    });
    assert_refused(fetch(&cache, Some(&broken.url)), "safetensors broke off after 10 bytes");
    assert_refused(fetch(&cache, None), "HF_HUB_OFFLINE");

    let server = serve(send_file);
    Pretrained::open(fetch(&cache, Some(&server.url)).unwrap()).unwrap();
    assert!(!server.requests.lock().unwrap().concat().contains("00001-of"));
}

#[test]
fn an_unsupported_model_is_refused_before_its_weights_are_fetched() {
    let (cache, server) = (tempdir().unwrap(), serve(send_file));
    let refusal = Error::file(Path::new("config.json"), "unsupported");
    let outcome = hub(&cache, Some(&server.url)).fetch(&|_| Err(refusal.clone()), &mut |_| {});
    assert_eq!((outcome, server.requests.lock().unwrap().len()), (Err(refusal), 1));
}

#[test]
fn bad_answers_are_named() {
    for (head, cause) in [
        ("404 Not Found", "has no such model"),
        ("401 Unauthorized", "HF_TOKEN"),
        ("503 Service Unavailable", "503"),
        ("307 Temporary Redirect\r\nLocation: /again", "redirected more than"),
        ("200 OK", "names no commit"),
        ("200 OK\r\nX-Repo-Commit: ../up", "names no commit"),
        ("200 OK\r\nX-Repo-Commit: abc\r\nETag: \"../up\"", "without an ETag"),
    ] {
        let server = serve(move |_, stream| respond(stream, head, 0, &[]));
        assert_refused(fetch(&tempdir().unwrap(), Some(&server.url)), cause);
    }
}

#[test]
fn a_refused_connection_is_named() {
    // The near end of a connection holds a port of ours on which nothing listens.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near_end = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let url = format!("http://{}", near_end.local_addr().unwrap());
    assert_refused(fetch(&tempdir().unwrap(), Some(&url)), &format!("cannot reach {url}"));
}

#[test]
fn a_server_that_stalls_is_given_up_on() {
    for (is_in_body, cause) in [(false, "timeout"), (true, "broke off after 1 bytes: timeout")] {
        let server = serve(move |_, stream| {
            if is_in_body {
                respond(stream, "200 OK\r\nX-Repo-Commit: abc\r\nETag: \"tag\"", 9, b"{");
            }
            // Until the client hangs up.
            let _ = stream.read(&mut [0]);
        });
        assert_refused(fetch(&tempdir().unwrap(), Some(&server.url)), cause);
    }
}
