//! The examples in the manual.

use std::path::{Path, PathBuf};

use steadfast_testkit::Authority;

use crate::process::Folder;

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs")
}

/// The README and the docs.
fn pages() -> impl Iterator<Item = PathBuf> {
    let files = docs().read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([docs().join("../README.md")]);
    files.filter(|page| page.extension().is_some_and(|it| it == "md"))
}

/// What stands between each `open` and the next `close`.
fn between(page: &Path, open: &str, close: &str) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    text.split(open).skip(1).map(|rest| rest.split_once(close).unwrap().0.into()).collect()
}

fn blocks(page: &Path, language: &str) -> Vec<String> {
    between(page, &format!("```{language}\n"), "```")
}

/// A page's first fenced block of this language that has `text` in it.
pub(crate) fn block(page: &str, language: &str, text: &str) -> String {
    blocks(&docs().join(page), language).into_iter().find(|block| block.contains(text)).unwrap()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        for link in between(&page, "](", ")").iter().filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor =
                || between(&file, "\n## ", "\n").iter().any(|it| it.to_lowercase().replace(' ', "-") == anchor);
            assert!(file.exists() && (anchor.is_empty() || has_anchor()), "{page:?}: {link}");
        }
    }
}

#[tokio::test]
async fn every_config_example_is_valid() {
    let (authority, folder) = (Authority::default(), Folder::new());
    folder.write_certificates(&authority);
    let configs: Vec<_> = pages().flat_map(|page| blocks(&page, "toml")).collect();
    assert!(!configs.is_empty());
    for config in configs {
        folder.write("steadfast.toml", &config);
        let is_case = config.starts_with("# case.toml");
        let ran = folder.run(&[if is_case { "simulate" } else { "check" }, "steadfast.toml"]).await;
        assert_eq!(ran.code, 0, "{config}\n{}", ran.err);
    }
}
