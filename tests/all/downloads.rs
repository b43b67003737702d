//! Pretrained weights by name, from a stand-in hub on the loopback address.

use crate::model_files::as_timm;
use crate::support::{Finished, Workspace, finish};
use c2net::engine::Device;
use c2net::models::{Architecture, Backbone, Model, pretrained};
use sha2::{Digest, Sha256};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

/// Answers so many requests with `body` and its SHA-256, as the hub does, and returns its address.
fn hub(requests: usize, body: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().take(requests).map(Result::unwrap) {
            let request: Vec<String> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let (status, sent) = match &request[0] {
                line if line.contains("/resolve/") => ("302 Found\r\nlocation: /storage", &[][..]),
                _ => ("200 OK", &body[..]),
            };
            let tag = format!("x-linked-etag: \"{:x}\"", Sha256::digest(&body));
            let head =
                format!("HTTP/1.1 {status}\r\n{tag}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", sent.len());
            stream.write_all(&[head.as_bytes(), sent].concat()).unwrap();
        }
    });
    address
}

/// The unreadable image ends the command right after the weights have loaded.
fn prepare(workspace: &Workspace, hub: &str, options: &str) -> Finished {
    workspace.write("data/a/broken", "");
    workspace.write("data/b/broken", "");
    finish(
        workspace
            .c2net_command(&format!("train data --out run {options}"))
            .env("HF_ENDPOINT", hub)
            .env("NO_PROXY", "127.0.0.1"),
    )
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
    let (workspace, hub) = (Workspace::new(), hub(2, b"something else".to_vec()));
    prepare(&workspace, &hub, "--backbone resnet18")
        .fails(1, &["cannot download", "its SHA-256 is", "--pretrained FILE"]);
    assert_eq!(workspace.path("cache/weights").read_dir().unwrap().count(), 0);
    prepare(&workspace, &hub, "--backbone resnet18 --offline").fails(1, &["--offline is set"]);
    prepare(&workspace, &hub, "--backbone resnet18 --pretrained nonsense").fails(2, &["nonsense is no file"]);
}

#[test]
fn a_download_is_cached_and_a_damaged_cache_is_noticed() {
    let workspace = Workspace::new();
    let model = Model::random(Architecture::numbered(2, Backbone::Resnet101, 32), &Device::cpu(1).unwrap(), 0).unwrap();
    model.save(&workspace.path("model")).unwrap();
    let hub = hub(3, as_timm(&workspace.read("model"), safetensors::Dtype::BF16));
    for options in ["", "--offline"] {
        prepare(&workspace, &hub, &format!("--backbone resnet101 {options}")).fails(1, &["2 images cannot be read"]);
    }
    workspace.write("cache/weights/timm--resnet101.tv_in1k.safetensors", "damaged");
    prepare(&workspace, &hub, "--backbone resnet101 --offline").fails(1, &["missing or damaged"]);
}
