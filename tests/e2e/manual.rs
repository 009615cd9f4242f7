//! The manual's examples run, and its links resolve.
//!
//! | A code block marked | Is |
//! |---|---|
//! | `rust append=FILE` | added to that file |
//! | `rust in=FILE` | what that file holds |
//! | `sh` | run, but only the lines that start with `kale-rs` |
//! | `text` | expected in the output of the last `sh` block |

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::support::{Project, is_full, repository};

const FROM_A_CLONE: &str = "cargo run --release -- ";

#[derive(Default)]
struct Page {
    /// Each code block's info string and text.
    blocks: Vec<(String, String)>,
    anchors: Vec<String>,
    links: Vec<String>,
}

impl Page {
    fn parse(markdown: &str) -> Page {
        let (mut page, mut text) = (Page::default(), String::new());
        for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    let CodeBlockKind::Fenced(marks) = kind else { panic!("an indented block") };
                    page.blocks.push((marks.to_string(), String::new()));
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string())
                }
                Event::Text(part) | Event::Code(part) => text.push_str(&part),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::End(TagEnd::CodeBlock) => page.blocks.last_mut().unwrap().1 = text.clone(),
                _ => {}
            }
        }
        page
    }

    fn open(path: &Path) -> Page {
        Page::parse(&fs::read_to_string(repository().join(path)).unwrap())
    }

    /// Follows the page in `project` as a reader would, and returns the number of commands run.
    fn follow(&self, project: &Project) -> usize {
        let (mut printed, mut count) = (String::new(), 0);
        let read = |file| fs::read_to_string(project.path(file)).unwrap_or_default();
        for (marks, text) in &self.blocks {
            match marks.split_once('=').unwrap_or((marks, "")) {
                ("rust append", file) => fs::write(project.path(file), read(file) + text).unwrap(),
                ("rust in", file) => assert_eq!(read(file), *text),
                ("sh", _) => {
                    printed.clear();
                    for args in commands(text, "kale-rs ").filter(|args| !needs_cluster(args)) {
                        printed += &project.kale(&args).success().stdout;
                        count += 1;
                    }
                }
                ("text", _) => assert!(printed.contains(text), "{text}is not in:\n{printed}"),
                _ => panic!("no test would see the block marked `{marks}`"),
            }
        }
        count
    }
}

/// A heading's anchor, as GitHub derives it.
fn anchor(heading: &str) -> String {
    let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    heading.to_lowercase().chars().filter(is_kept).collect::<String>().replace(' ', "-")
}

/// The arguments of each line that begins with `program`.
fn commands<'a>(script: &'a str, program: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    let lines = script.lines().filter_map(move |line| line.strip_prefix(program));
    // Every second piece is within double quotes, and so is one word.
    let words = |(index, piece): (usize, &'a str)| match index % 2 {
        0 => Vec::from_iter(piece.split_whitespace()),
        _ => vec![piece],
    };
    lines.map(move |line| {
        line.split('"').enumerate().flat_map(words).take_while(|it| *it != "#").collect()
    })
}

fn needs_cluster(args: &[&str]) -> bool {
    args[0] == "init" || args.contains(&"--on")
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(repository().join("docs")).unwrap();
    let docs = docs.map(|entry| Path::new("docs").join(entry.unwrap().file_name()));
    docs.filter(|path| path.extension() == Some("md".as_ref()))
        .chain(["README.md".into()])
        .collect()
}

#[test]
fn the_readmes_notebook_runs() {
    let project = Project::empty();
    assert_eq!(Page::open("README.md".as_ref()).follow(&project), 3);
    assert_eq!(project.kale(&["logs", "--json"]).success().json()["metrics"]["mean"], 50.5);
}

#[test]
fn the_readmes_first_command_trains() {
    let (readme, project) = (Page::open("README.md".as_ref()), Project::empty());
    let args = commands(&readme.blocks[0].1, FROM_A_CLONE).next().unwrap();
    fs::create_dir(project.path("notebooks")).unwrap();
    fs::copy(repository().join(args[1]), project.path(args[1])).unwrap();
    if is_full("the README's training") {
        assert!(project.kale(&args).success().stdout.contains("test_accuracy = 0.8"));
    }
}

#[test]
fn the_tutorial_gives_what_it_shows() {
    let text = fs::read_to_string(repository().join("docs/tutorial.md")).unwrap();
    let (basics, rest) = text.split_once("## Try several values").unwrap();
    let project = Project::empty();
    assert_eq!(Page::parse(basics).follow(&project), 4);
    let resumed = project.kale(&["logs", "--json"]).success().json();
    for step in resumed["steps"].as_array().unwrap() {
        assert_eq!(step["status"] == "cached", step["name"] != "spread", "{step}");
    }
    if is_full("the tutorial's sweep and training") {
        assert_eq!(Page::parse(rest).follow(&project), 7);
        assert!(project.path("report.html").exists() && project.path("line.safetensors").exists());
    }
}

#[test]
fn every_command_in_the_manual_has_flags_that_exist() {
    let project = Project::empty();
    for page in pages() {
        for (_, script) in Page::open(&page).blocks.iter().filter(|(marks, _)| marks == "sh") {
            for mut args in commands(script, "kale-rs ") {
                // The parser rejects an unknown argument before it reaches the final `--help`.
                args.truncate(args.iter().position(|it| *it == "--").unwrap_or(args.len()));
                args.push("--help");
                assert!(project.kale(&args).success().stdout.contains("Usage:"), "{args:?}");
            }
        }
    }
}

#[test]
fn every_link_resolves() {
    let mut faults = Vec::new();
    for page in pages() {
        for link in Page::open(&page).links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || Page::open(&target).anchors.iter().any(|it| it == anchor);
            let exists = repository().join(&target).exists();
            if !(exists && (anchor.is_empty() || has_anchor())) {
                faults.push(format!("{}: {link} leads nowhere", page.display()));
            }
        }
    }
    assert_eq!(faults, Vec::<String>::new());
}

/// On a public registry, the project's name could belong to somebody else's package.
#[test]
fn no_command_installs_the_project_by_its_bare_name() {
    for page in pages() {
        let text = fs::read_to_string(repository().join(&page)).unwrap();
        for command in text.split(['\n', '`']).filter_map(|part| part.split(" # ").next()) {
            let installs = ["cargo install", "pip install"].iter().any(|it| command.contains(it));
            let has_name = command.split(' ').any(|word| word.starts_with("kale"));
            assert!(!(installs && has_name) || command.contains("--git"), "{page:?}: {command}");
        }
    }
}
