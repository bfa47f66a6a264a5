//! What the files of `src` mention and declare, read from their tokens.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A path from the crate's root.
pub type Names = Vec<String>;

/// A type or a function that is marked `pub` in any way.
#[derive(Debug, PartialEq)]
pub struct Public {
    pub name: String,
    pub is_type: bool,
    pub has_doc: bool,
}

/// What a file has in it, leaving out comments and strings.
#[derive(Default)]
pub struct Contents {
    /// Each path that starts with `crate`, `super` or `self`.
    pub paths: BTreeSet<Names>,
    pub words: BTreeSet<String>,
    pub types: BTreeSet<String>,
    /// The types that it gives methods of their own, rather than a trait's.
    pub implemented: BTreeSet<String>,
    pub public: Vec<Public>,
}

fn is(tokens: &[TokenTree], index: usize, text: &str) -> bool {
    match tokens.get(index) {
        Some(TokenTree::Ident(word)) => word == text,
        Some(TokenTree::Punct(mark)) => mark.to_string() == text,
        _ => false,
    }
}

fn braces(token: &TokenTree) -> Option<Vec<TokenTree>> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
            Some(group.stream().into_iter().collect())
        }
        _ => None,
    }
}

impl Contents {
    pub fn of(source: &str, module: &[String]) -> Self {
        let (mut contents, tokens) = (Self::default(), source.parse::<TokenStream>().unwrap());
        contents.scan(tokens.clone(), module);
        contents.scan_items(&Vec::from_iter(tokens));
        contents
    }

    fn scan(&mut self, tokens: TokenStream, module: &[String]) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        for (index, token) in tokens.iter().enumerate() {
            match token {
                // The path in `pub(in …)` imports nothing.
                TokenTree::Group(_) if index > 0 && is(&tokens, index - 1, "pub") => {}
                TokenTree::Group(group) if index >= 2 && is(&tokens, index - 2, "mod") => {
                    self.scan(group.stream(), &[module, &[tokens[index - 1].to_string()]].concat());
                }
                TokenTree::Group(group) => self.scan(group.stream(), module),
                TokenTree::Ident(word) => {
                    self.words.insert(word.to_string());
                    let follows = index >= 2 && (1..=2).all(|back| is(&tokens, index - back, ":"));
                    let starts = ["crate", "super", "self"].iter().any(|first| word == first);
                    if starts && !follows && (1..=2).all(|on| is(&tokens, index + on, ":")) {
                        self.add_paths(module.to_vec(), &tokens[index..]);
                    }
                }
                _ => {}
            }
        }
    }

    /// Follows the path at the front of `tokens`, which may end in a list of paths.
    fn add_paths(&mut self, mut path: Names, tokens: &[TokenTree]) {
        let Some(first) = tokens.first() else { return };
        if let Some(list) = braces(first) {
            let branches = list.split(|token| token.to_string() == ",");
            return branches.for_each(|branch| self.add_paths(path.clone(), branch));
        }
        match &*first.to_string() {
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            name => path.push(name.into()),
        }
        match is(tokens, 1, ":") && is(tokens, 2, ":") {
            true => self.add_paths(path, &tokens[3..]),
            false => drop(self.paths.insert(path)),
        }
    }

    fn scan_items(&mut self, tokens: &[TokenTree]) {
        for item in tokens.split_inclusive(|it| braces(it).is_some() || it.to_string() == ";") {
            let (mut at, mut has_doc) = (0, false);
            while is(item, at, "#") {
                let is_inner = is(item, at + 1, "!");
                has_doc |= !is_inner && item[at + 1].to_string().starts_with("[doc");
                at += 2 + usize::from(is_inner);
            }
            let kinds = ["impl", "struct", "enum", "trait", "type", "fn"];
            let found = (at..item.len().min(at + 5))
                .find_map(|index| Some((index, *kinds.iter().find(|kind| is(item, index, kind))?)));
            match found {
                Some((index, "impl")) => {
                    self.implemented.extend(implemented_type(&item[index + 1..]));
                    self.scan_items(&item.last().and_then(braces).unwrap_or_default());
                }
                Some((index, kind)) => {
                    let (name, is_type) = (item[index + 1].to_string(), kind != "fn");
                    self.types.extend(["struct", "enum"].contains(&kind).then(|| name.clone()));
                    if is(item, at, "pub") {
                        self.public.push(Public { name, is_type, has_doc });
                    }
                }
                None => {}
            }
        }
    }
}

/// The last name outside angle brackets, in what follows `impl` up to any `where`.
fn implemented_type(header: &[TokenTree]) -> Option<String> {
    let (mut depth, mut last) = (0, None);
    for (index, token) in header.iter().enumerate() {
        match token {
            TokenTree::Ident(word) if word == "where" => break,
            TokenTree::Ident(word) if word == "for" && depth == 0 => return None,
            TokenTree::Ident(word) if depth == 0 => last = Some(word.to_string()),
            _ if is(header, index, "<") => depth += 1,
            _ if is(header, index, ">") && !is(header, index - 1, "-") => depth -= 1,
            _ => {}
        }
    }
    last
}

pub struct SourceFile {
    pub path: PathBuf,
    /// Empty for `lib.rs` and `main.rs`.
    pub module: Names,
    pub contents: Contents,
}

impl SourceFile {
    pub fn is_test(&self) -> bool {
        self.module.iter().any(|name| name == "tests" || name == "testing")
    }

    pub fn is_in(&self, top: &str) -> bool {
        self.module.first().is_some_and(|name| name == top)
    }
}

pub fn source_files() -> Vec<SourceFile> {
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
            let module: Names = names.into_iter().map(String::from).collect();
            let contents = Contents::of(&fs::read_to_string(&path).unwrap(), &module);
            files.push(SourceFile { path, module, contents });
        }
    }
    assert!(files.iter().any(|file| file.is_in("server")));
    files
}

#[test]
fn the_scanner_sees_every_way_to_import_and_ignores_prose() {
    let source = r#"
        //! crate::comment is unsafe
        use crate::{first::{Inner, Other}, second};
        use super::super::third::Thing;
        use super::sibling;
        pub(in crate::a) fn call() { crate::fourth::run("crate::string", libc::EIO) }
        mod tests { use super::super::cousin; use super::super::super::fifth; }
    "#;
    let contents = Contents::of(source, &["a".into(), "b".into()]);
    let paths: Vec<_> = contents.paths.iter().map(|path| path.join("::")).collect();
    let expected =
        "a::cousin a::sibling fifth first::Inner first::Other fourth::run second third::Thing";
    assert_eq!(paths.join(" "), expected);
    assert!(contents.words.contains("libc") && !contents.words.contains("unsafe"));
}

#[test]
fn the_scanner_sees_types_their_blocks_and_their_docs() {
    let source = r#"
        //! Not the type's doc.
        #[derive(Clone)] pub struct Bare;
        /// A doc.
        #[derive(Clone)] pub(super) enum Told {}
        impl<F: Fn() -> u8> module::Far<F> where F: Other { pub async fn run() {} }
        impl Trait for Bare {}
    "#;
    let contents = Contents::of(source, &[]);
    let public: Vec<_> =
        contents.public.iter().map(|it| (&*it.name, it.is_type, it.has_doc)).collect();
    assert_eq!(public, [("Bare", true, false), ("Told", true, true), ("run", false, false)]);
    assert_eq!(Vec::from_iter(contents.implemented), ["Far"]);
}
