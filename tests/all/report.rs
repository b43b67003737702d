//! What `report.html` shows beyond the scores.

use crate::support::{Workspace, encode};
use base64::Engine;
use image::ImageFormat;

#[test]
fn it_pictures_the_mistakes_and_names_a_turned_copy_of_a_training_image() {
    let workspace = Workspace::new();
    workspace.ships("data/train", &[("a", 4), ("<b>", 4)]);
    workspace.ships("data/test", &[("a", 4), ("<b>", 4)]);
    let turned = image::open(workspace.path("data/train/a/2.png")).unwrap().rotate90();
    workspace.write("data/test/a/<copy>.jpg", encode(&turned, ImageFormat::Jpeg));
    workspace.model("model", &["a", "<b>"]);
    let scores = &workspace.c2net("eval model data --json --report page.html").succeeds().json_lines()[0];
    let page = workspace.text("page.html");
    let wrong = [(0, 1), (1, 0)].map(|(a, b)| scores["confusion"][a][b].as_u64().unwrap());
    let section = |title: &str| page.split_once(&format!("<h3>{title}")).unwrap().1.split("<h3>").next().unwrap();

    assert_eq!(section("Embeddings").matches("<circle").count(), 9);
    assert_eq!(section("Embeddings").matches("fill=\"#fff\"").count() as u64, wrong[0] + wrong[1]);
    assert_eq!(section("Attention").matches("<img").count(), 8 * 5);
    assert!(wrong != [0, 0] && section("The most confident").matches("<img").count() as u64 == wrong[0] + wrong[1]);
    let duplicates = section("Near-duplicates");
    assert!(duplicates.contains("<td>test/a/&lt;copy&gt;.jpg</td><td>train/a/2.png</td>"), "{duplicates}");
    for source in page.split(" src=\"").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        let bytes =
            base64::engine::general_purpose::STANDARD.decode(source.strip_prefix("data:image/jpeg;base64,").unwrap());
        image::load_from_memory(&bytes.unwrap()).unwrap();
    }
    assert!(!page.contains("href=") && !page.contains("<script") && !page.contains("<copy>"));

    workspace.c2net("eval model data/test --report alone.html").succeeds();
    assert!(workspace.text("alone.html").contains("not looked for: no training split"));
    workspace.c2net("train data --out run --init model --epochs 1 --val-fraction 0").succeeds();
    let predictions = workspace.text("run/predictions.csv");
    assert!(predictions.starts_with("path,label,") && predictions.lines().count() == 10);
    assert!(predictions.lines().any(|line| line.starts_with("test/a/<copy>.jpg,") && line.ends_with(",train/a/2.png")));
}
