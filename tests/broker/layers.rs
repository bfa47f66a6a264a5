//! The architecture's rules about imports, checked on the tokens of `src`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module may import from its own row and those after it.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["bench"],
    &["import"],
    &["server"],
    &["shard"],
    &["quorum"],
    &["client"],
    &["storage"],
    &["partition", "group", "transaction", "metadata", "security"],
    &["protocol", "record", "config"],
    &["io"],
];

const ONLY_IN_IO: [&str; 4] = ["glommio", "io_uring", "libc", "unsafe"];

/// What a file mentions, leaving out comments and strings.
#[derive(Default)]
struct Mentions {
    /// The first name of each path that goes through the crate's root.
    roots: BTreeSet<String>,
    words: BTreeSet<String>,
}

impl Mentions {
    /// `depth` is how many times `super` leads from the file to the crate's root.
    fn of(source: &str, depth: usize) -> Self {
        let mut mentions = Self::default();
        mentions.scan(source.parse().unwrap(), depth);
        mentions
    }

    fn scan(&mut self, tokens: TokenStream, depth: usize) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let is = |index: usize, text: &str| match tokens.get(index) {
            Some(TokenTree::Ident(word)) => word == text,
            Some(TokenTree::Punct(mark)) => mark.to_string() == text,
            _ => false,
        };
        for (index, token) in tokens.iter().enumerate() {
            match token {
                TokenTree::Group(group) => {
                    let is_module = index >= 2 && is(index - 2, "mod");
                    self.scan(group.stream(), depth + usize::from(is_module));
                }
                TokenTree::Ident(word) => {
                    self.words.insert(word.to_string());
                    // A step of a path is three tokens: a name and two colons.
                    let steps = (index..).step_by(3).take_while(|&at| is(at, "super")).count();
                    let steps = if word == "crate" {
                        1
                    } else if steps == depth {
                        depth
                    } else {
                        0
                    };
                    if steps > 0 && is(index + 3 * steps - 1, ":") {
                        self.add_roots(&tokens[index + 3 * steps]);
                    }
                }
                _ => {}
            }
        }
    }

    /// Takes what follows `crate::`, which is a name or a list of paths in braces.
    fn add_roots(&mut self, token: &TokenTree) {
        match token {
            TokenTree::Group(list) if list.delimiter() == Delimiter::Brace => {
                let tokens: Vec<_> =
                    list.stream().into_iter().map(|each| each.to_string()).collect();
                let paths = tokens.split(|token| token == ",");
                self.roots.extend(paths.filter_map(|path| path.first().cloned()));
            }
            name => drop(self.roots.insert(name.to_string())),
        }
    }
}

struct SourceFile {
    path: PathBuf,
    /// The top-level module, or `None` for `lib.rs` and `main.rs`.
    module: Option<String>,
    mentions: Mentions,
}

fn source_files() -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut files, mut unread) = (Vec::new(), vec![root.clone()]);
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension() == Some("rs".as_ref()) {
            let stem = path.strip_prefix(&root).unwrap().with_extension("");
            let mut names: Vec<_> = stem.iter().map(|name| name.to_str().unwrap()).collect();
            if matches!(names[..], ["lib" | "main"] | [.., "mod"]) {
                names.pop();
            }
            let mentions = Mentions::of(&fs::read_to_string(&path).unwrap(), names.len());
            let module = names.first().map(|name| name.to_string());
            files.push(SourceFile { path, module, mentions });
        }
    }
    assert!(files.iter().any(|file| file.module.as_deref() == Some("server")));
    files
}

fn row(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

#[test]
fn imports_point_down_the_layers() {
    for SourceFile { path, module, mentions } in source_files() {
        let Some(module) = module else { continue };
        let own_row = row(&module).unwrap_or_else(|| panic!("give `{module}` a row in LAYERS"));
        for root in mentions.roots {
            // What the crate's root re-exports counts as the top, since it may come from anywhere.
            assert!(row(&root).unwrap_or(0) >= own_row, "{path:?} imports `{root}` from above");
        }
    }
}

#[test]
fn no_modules_import_each_other() {
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for file in source_files() {
        if let Some(module) = file.module {
            let others = file.mentions.roots.into_iter().filter(|root| *root != module);
            imports.entry(module.clone()).or_default().extend(others);
        }
    }
    // Take away modules that import none of the rest. Only a cycle can stop that.
    while !imports.is_empty() {
        let leaf =
            imports.iter().find(|(_, used)| used.iter().all(|name| !imports.contains_key(name)));
        let leaf = leaf.unwrap_or_else(|| panic!("there is a cycle among {imports:#?}")).0.clone();
        imports.remove(&leaf);
    }
}

#[test]
fn only_io_touches_the_runtime_and_the_system() {
    for file in source_files().iter().filter(|file| file.module.as_deref() != Some("io")) {
        for word in ONLY_IN_IO {
            assert!(!file.mentions.words.contains(word), "{:?} uses `{word}`", file.path);
        }
    }
}

#[test]
fn the_scanner_sees_every_way_to_import_and_ignores_prose() {
    let source = r#"
        //! crate::comment is unsafe
        use crate::{first::{Inner, Other}, second};
        use super::super::third::Thing;
        use super::sibling;
        pub(crate) fn call() { crate::fourth::run("crate::string", libc::EIO) }
        mod tests { use super::super::cousin; use super::super::super::fifth; }
    "#;
    let mentions = Mentions::of(source, 2);
    assert_eq!(Vec::from_iter(mentions.roots), ["fifth", "first", "fourth", "second", "third"]);
    assert!(mentions.words.contains("libc") && !mentions.words.contains("unsafe"));
}
