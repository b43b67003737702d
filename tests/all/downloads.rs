//! Pretrained weights by name, from a stand-in hub on the loopback address.

use crate::model_files::as_timm;
use crate::support::{Finished, Workspace, finish};
use c2net::engine::Device;
use c2net::models::{Architecture, Backbone, Classifier, pretrained};
use sha2::{Digest, Sha256};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

/// Answers each request, which it is given in lower case with its number, and returns its address. A connection stays
/// open, so a short reply stalls.
fn server(reply: impl Fn(&str, usize) -> Vec<u8> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for (number, mut stream) in listener.incoming().map(Result::unwrap).enumerate() {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let request = lines.collect::<Vec<_>>().join("\n").to_lowercase();
            stream.write_all(&reply(&request, number)).ok();
            open.push(stream);
        }
    });
    address
}

fn response(status: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

fn redirect(location: &str, body: &[u8]) -> Vec<u8> {
    response(&format!("302 Found\r\nlocation: {location}\r\nx-linked-etag: \"{:x}\"", Sha256::digest(body)), b"")
}

/// Serves `body` and its SHA-256, as the hub does.
fn hub(body: Vec<u8>) -> String {
    server(
        move |request, _| {
            if request.contains("/resolve/") { redirect("/storage", &body) } else { response("200 OK", &body) }
        },
    )
}

/// The unreadable image ends the command right after the weights have loaded.
fn command(workspace: &Workspace, hub: &str, options: &str) -> Command {
    workspace.write("data/a/broken", "");
    workspace.write("data/b/broken", "");
    let mut command = workspace.c2net_command(&format!("train data --out run {options}"));
    for name in ["ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "HF_TOKEN", "HF_HUB_OFFLINE"] {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    command.env("HF_ENDPOINT", hub);
    command
}

fn prepare(workspace: &Workspace, hub: &str, options: &str) -> Finished {
    finish(&mut command(workspace, hub, options))
}

#[test]
fn a_busy_or_stalled_hub_is_tried_again_and_only_the_hub_gets_the_token() {
    const BODY: &[u8] = b"not weights";
    let storage = server(|request, number| match number {
        _ if request.contains("secret") => response("400 Bad Request", b""),
        0 => response("200 OK", BODY).split_last().unwrap().1.to_vec(),
        _ => response("200 OK", BODY),
    });
    let hub = server(move |request, number| match number {
        _ if !request.contains("authorization: bearer secret") => response("401 Unauthorized", b""),
        0 => Vec::new(),
        3 => response("429 Too Many Requests\r\nratelimit: \"resolvers\";r=0;t=0", b""),
        _ if request.contains("/main/moved ") => redirect(&storage, BODY),
        _ => response("307 Temporary Redirect\r\nlocation: moved", b""),
    });
    let workspace = Workspace::new();
    let mut download = command(&workspace, &hub, "--backbone resnet101");
    finish(download.envs([("HF_TOKEN", "secret"), ("HF_HUB_DOWNLOAD_TIMEOUT", "1")]))
        .fails(1, &["timeout", "nothing came for 1s", "Requests; trying again in 0 s", "is not a safetensors file"]);
    assert_eq!(workspace.read("cache/weights/timm--resnet101.tv_in1k.safetensors"), BODY);
    prepare(&workspace, &hub, "--backbone resnet18").fails(1, &["401", "HF_TOKEN"]);
}

#[test]
fn a_hub_that_stays_down_a_proxy_and_being_offline_each_end_in_an_error() {
    let workspace = Workspace::new();
    let hub = server(|_, _| response("503 Unavailable\r\nretry-after: 0", b""));
    assert_eq!(prepare(&workspace, &hub, "").fails(1, &["503"]).stderr.matches("trying again").count(), 3);
    finish(command(&workspace, &hub, "").env("HF_HUB_OFFLINE", "1")).fails(1, &["HF_HUB_OFFLINE is set"]);
    let proxy = server(|_, _| response("418 Proxy", b""));
    finish(command(&workspace, &hub, "").env("http_proxy", &proxy)).fails(1, &["418"]);
    finish(command(&workspace, &hub, "").envs([("http_proxy", &*proxy), ("no_proxy", "127.0.0.1")])).fails(1, &["503"]);
}

#[test]
fn the_manifest_has_both_sets_of_weights_for_every_backbone() {
    for backbone in [Backbone::Resnet18, Backbone::Resnet34, Backbone::Resnet50, Backbone::Resnet101] {
        assert!(
            ["tv_in1k".into(), format!("timm/{backbone}.a1_in1k")]
                .iter()
                .all(|name| pretrained::find(name, backbone).is_some())
        );
    }
    assert!(pretrained::find("resnet18.tv_in1k", Backbone::Resnet50).is_none());
}

#[test]
fn a_download_that_fails_its_pinned_checksum_is_not_kept() {
    let workspace = Workspace::new();
    let hub = hub(b"something else".to_vec());
    prepare(&workspace, &hub, "--backbone resnet18")
        .fails(1, &["cannot download", "its SHA-256 is", "--pretrained FILE"]);
    assert_eq!(workspace.path("cache/weights").read_dir().unwrap().count(), 0);
    prepare(&workspace, &hub, "--backbone resnet18 --offline").fails(1, &["--offline is set"]);
    prepare(&workspace, &hub, "--backbone resnet18 --pretrained nonsense").fails(2, &["nonsense is no file"]);
}

#[test]
fn a_download_is_cached_and_a_damaged_cache_is_noticed() {
    let workspace = Workspace::new();
    let model =
        Classifier::random(Architecture::numbered(2, Backbone::Resnet101, 32), &Device::cpu(1).unwrap(), 0).unwrap();
    model.save(&workspace.path("model")).unwrap();
    let hub = hub(as_timm(&workspace.read("model"), safetensors::Dtype::BF16));
    for options in ["", "--offline"] {
        prepare(&workspace, &hub, &format!("--backbone resnet101 {options}")).fails(1, &["2 images cannot be read"]);
    }
    workspace.write("cache/weights/timm--resnet101.tv_in1k.safetensors", "damaged");
    prepare(&workspace, &hub, "--backbone resnet101 --offline").fails(1, &["missing or damaged"]);
}
