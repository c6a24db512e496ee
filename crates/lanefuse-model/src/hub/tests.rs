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

/// The connection of one request.
struct Reply {
    stream: TcpStream,
    is_head: bool,
}

/// `answer` gets the last part of each request's path.
fn serve(answer: impl Fn(&str, &mut Reply) + Send + 'static) -> Server {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&requests);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            log.lock().unwrap().push(request.clone());
            let file = request.split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
            answer(file, &mut Reply { stream, is_head: request.starts_with("HEAD") });
        }
    });
    Server { url, requests }
}

/// Claims `length` bytes, whatever the body has.
fn respond(reply: &mut Reply, head: &str, length: usize, body: &[u8]) {
    let head = format!("HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    let body = if reply.is_head { &[] } else { body };
    // The client may have seen enough.
    let _ = reply.stream.write_all(&[head.as_bytes(), body].concat());
}

fn send_file(file: &str, reply: &mut Reply) {
    match fs::read(fixture("qwen2").join(file)) {
        // As a mirror does, it tells the commit and the ETag only to a HEAD.
        Ok(body) if !reply.is_head => respond(reply, "200 OK", body.len(), &body),
        Ok(body) => {
            let head = format!("200 OK\r\nX-Repo-Commit: {COMMIT}\r\nETag: W/\"tag-{file}\"");
            respond(reply, &head, body.len(), &body);
        }
        Err(_) => respond(reply, "404 Not Found", 0, &[]),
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
    let server = serve(move |file, reply| {
        if !file.ends_with("00003.safetensors") {
            return send_file(file, reply);
        }
        let size = fs::metadata(fixture("qwen2").join(file)).unwrap().len();
        let linked = format!("X-Linked-ETag: \"big-{file}\"\r\nX-Linked-Size: {size}");
        let head = format!("302 Found\r\nLocation: {storage_url}/{file}\r\n{linked}");
        respond(reply, &head, 0, &[]);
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
    let broken = serve(|file, reply| match file {
        LAST_SHARD => respond(reply, "200 OK\r\nETag: \"last\"", 1000, &[0; 10]),
        _ => send_file(file, reply),
    });
    assert_refused(fetch(&cache, Some(&broken.url)), "safetensors broke off after 10 bytes");
    let short = serve(|file, reply| match file {
        LAST_SHARD if !reply.is_head => respond(reply, "200 OK", 10, &[0; 10]),
        _ => send_file(file, reply),
    });
    assert_refused(fetch(&cache, Some(&short.url)), "has 10 bytes, but the hub promised");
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
    assert_eq!((outcome, server.requests.lock().unwrap().len()), (Err(refusal), 2));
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
        let server = serve(move |_, reply| respond(reply, head, 0, &[]));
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
        let server = serve(move |_, reply| {
            if is_in_body {
                respond(reply, "200 OK\r\nX-Repo-Commit: abc\r\nETag: \"tag\"", 9, b"{");
            }
            // Until the client hangs up.
            let _ = reply.stream.read(&mut [0]);
        });
        assert_refused(fetch(&tempdir().unwrap(), Some(&server.url)), cause);
    }
}
