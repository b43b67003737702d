//! What `report.html` shows beyond the scores.

use crate::support::{Workspace, encode, finish, program};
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
    assert!(wrong != [0, 0] && section("Mistakes").matches("taken for").count() as u64 == wrong[0] + wrong[1]);
    let duplicates = section("Near-duplicates");
    assert!(duplicates.contains("<td>test/a/&lt;copy&gt;.jpg</td><td>train/a/2.png</td>"), "{duplicates}");
    for source in page.split(" src=\"").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        let bytes =
            base64::engine::general_purpose::STANDARD.decode(source.strip_prefix("data:image/jpeg;base64,").unwrap());
        image::load_from_memory(&bytes.unwrap()).unwrap();
    }
    assert!(!page.contains("href=") && page.matches("<script").count() == 1 && !page.contains("<copy>"));

    workspace.c2net("eval model data/test --report alone.html").succeeds();
    assert!(workspace.text("alone.html").contains("not looked for: no training split"));
    workspace.c2net("train data --out run --init model --epochs 1 --val-fraction 0").succeeds();
    let predictions = workspace.text("run/predictions.csv");
    assert!(predictions.starts_with("path,label,") && predictions.lines().count() == 10);
    assert!(
        predictions.lines().any(|line| line.starts_with("test/a/<copy>.jpg,") && line.ends_with(",train/a/2.png,a"))
    );
}

/// What a reviewer does. It leaves in the title how many cards show after each step, and whether their pictures loaded.
const REVIEWER: &str = r#"<script>
addEventListener("load", () => {
  const shown = () => [...document.querySelectorAll(".review figure")].filter((card) => card.offsetHeight > 0);
  const seen = { first: shown().length, cells: [], drawn: [...document.images].every((image) => image.naturalWidth > 0) };
  for (const cell of document.querySelectorAll(".confusion button")) {
    cell.click();
    seen.cells.push([+cell.dataset.truth, +cell.dataset.answer, shown().length]);
  }
  const [truth, answer] = document.querySelectorAll(".review select");
  [truth.value, answer.value] = ["1", ""];
  truth.dispatchEvent(new Event("change", { bubbles: true }));
  document.title = JSON.stringify({ ...seen, of_class: shown().length });
});
</script></body>"#;

#[test]
fn in_chromium_a_cell_shows_its_chips_and_the_mistakes_can_be_filtered() {
    if !program("chromium") {
        return;
    }
    let workspace = Workspace::new();
    workspace.ships("data", &[("a", 30), ("script>", 25), ("c", 11)]);
    workspace.model("model", &["a", "script>", "c"]);
    let scores = &workspace.c2net("eval model data --json --report page.html").succeeds().json_lines()[0];
    let confusion: [[u64; 3]; 3] = serde_json::from_value(scores["confusion"].clone()).unwrap();
    let page = workspace.text("page.html");
    assert!(page.find("overall accuracy") < page.find("<h2>") && page.contains("<code>data</code>"));
    workspace.write("driven.html", page.replace("</body>", REVIEWER));

    let quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
    let mut chromium = workspace.command("chromium", &format!("--headless {quiet} --user-data-dir=profile --dump-dom"));
    // Chromium refuses to start as root with its sandbox.
    let is_root = std::os::unix::fs::MetadataExt::uid(&workspace.path("page.html").metadata().unwrap()) == 0;
    chromium.args(is_root.then_some("--no-sandbox")).arg("--host-resolver-rules=MAP * ~NOTFOUND");
    let dom = finish(chromium.arg(format!("file://{}", workspace.path("driven.html").display()))).succeeds().stdout;
    let seen: serde_json::Value =
        serde_json::from_str(dom.split_once("<title>").unwrap().1.split_once("</title>").unwrap().0).unwrap();

    let mistakes_of = |class: usize| confusion[class].iter().sum::<u64>() - confusion[class][class];
    let mistakes: u64 = (0..3).map(mistakes_of).sum();
    assert!(
        mistakes > 18 && seen["first"] == mistakes && seen["of_class"] == mistakes_of(1) && seen["drawn"] == true,
        "{seen}"
    );
    let cells: Vec<[usize; 3]> = serde_json::from_value(seen["cells"].clone()).unwrap();
    assert_eq!(cells.len(), confusion.as_flattened().iter().filter(|&&count| count > 0).count());
    for [truth, answer, shown] in cells {
        assert_eq!(shown as u64, confusion[truth][answer].min(if truth == answer { 12 } else { u64::MAX }));
    }
}
