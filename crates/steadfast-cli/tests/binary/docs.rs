//! The examples in the manual.

use std::path::Path;

use steadfast_testkit::Authority;

use crate::process::Folder;

/// Every fenced block of this language in the README and the docs.
pub(crate) fn blocks(language: &str) -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages =
        root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([root.join("README.md")]);
    let texts = pages
        .filter(|page| page.extension().is_some_and(|it| it == "md"))
        .map(|page| std::fs::read_to_string(page).unwrap());
    let fence = format!("```{language}\n");
    texts
        .flat_map(|text| {
            text.split(&fence).skip(1).map(|rest| rest.split_once("```").unwrap().0.into()).collect::<Vec<_>>()
        })
        .collect()
}

#[tokio::test]
async fn every_config_example_is_valid() {
    let (authority, folder) = (Authority::default(), Folder::new());
    folder.write_certificates(&authority);
    let configs: Vec<_> = blocks("toml").into_iter().filter(|block| !block.starts_with("[dependencies]")).collect();
    assert!(!configs.is_empty());
    for config in configs {
        folder.write("steadfast.toml", &config);
        let is_case = config.starts_with("# case.toml");
        let ran = folder.run(&[if is_case { "simulate" } else { "check" }, "steadfast.toml"]).await;
        assert_eq!(ran.code, 0, "{config}\n{}", ran.err);
    }
}
