//! The architecture's rules about imports, types and docs, checked on the tokens of `src`.

mod source;

use std::collections::{BTreeMap, BTreeSet};

use source::{SourceFile, source_files};

/// A module may import from its own row and those after it.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["bench"],
    &["import"],
    &["server"],
    &["shard"],
    &["quorum", "remote"],
    &["client"],
    &["storage"],
    &["partition", "group", "transaction", "metadata", "security"],
    &["protocol", "record", "config"],
    &["io"],
];

const ONLY_IN_IO: [&str; 4] = ["glommio", "io_uring", "libc", "unsafe"];

const FILES_PER_TYPE_MAX: usize = 3;

fn row(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

#[test]
fn imports_point_down_the_layers() {
    for SourceFile { path, module, contents } in source_files() {
        let Some(module) = module.first() else { continue };
        let own_row = row(module).unwrap_or_else(|| panic!("give `{module}` a row in LAYERS"));
        for root in contents.paths.iter().filter_map(|path| path.first()) {
            // What the crate's root re-exports counts as the top, since it may come from anywhere.
            assert!(row(root).unwrap_or(0) >= own_row, "{path:?} imports `{root}` from above");
        }
    }
}

/// Panics if the modules directly inside `parent` import each other in a circle.
fn check_no_circle(files: &[SourceFile], parent: &[String]) {
    let child_of = |path: &[String]| path.strip_prefix(parent)?.first().cloned();
    let children: BTreeSet<_> = files.iter().filter_map(|file| child_of(&file.module)).collect();
    assert!(children.len() > 5, "{parent:?} has only {children:?}");
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for file in files.iter().filter(|file| parent.is_empty() || !file.is_test()) {
        let Some(own) = child_of(&file.module) else { continue };
        for used in file.contents.paths.iter().filter_map(|path| child_of(path)) {
            // Through the parent's re-exports, a circle would not show.
            assert!(
                parent.is_empty() || children.contains(&used),
                "{:?} must import `{used}` from the module that defines it",
                file.path
            );
            imports.entry(own.clone()).or_default().extend((used != own).then_some(used));
        }
    }
    // Take away modules that import none of the rest. Only a circle can stop that.
    while !imports.is_empty() {
        let leaf =
            imports.iter().find(|(_, used)| used.iter().all(|name| !imports.contains_key(name)));
        let leaf = leaf.unwrap_or_else(|| panic!("there is a circle among {imports:#?}")).0.clone();
        imports.remove(&leaf);
    }
}

#[test]
fn no_modules_import_each_other() {
    let files = source_files();
    for parent in [&[][..], &["storage".into()], &["shard".into()]] {
        check_no_circle(&files, parent);
    }
}

#[test]
fn only_io_touches_the_runtime_and_the_system() {
    for file in source_files().iter().filter(|file| !file.is_in("io")) {
        for word in ONLY_IN_IO {
            assert!(!file.contents.words.contains(word), "{:?} uses `{word}`", file.path);
        }
    }
}

#[test]
fn no_type_has_its_methods_in_many_files() {
    let (files, mut spread) = (source_files(), BTreeMap::<_, Vec<_>>::new());
    for file in files.iter().filter(|file| !file.is_test()) {
        for name in &file.contents.implemented {
            // Of the types with this name, it is the nearest.
            let shared = |other: &&SourceFile| {
                let names = other.module.iter().zip(&file.module);
                (other.path == file.path, names.take_while(|(a, b)| a == b).count())
            };
            let homes = files.iter().filter(|other| other.contents.types.contains(name));
            if let Some(home) = homes.max_by_key(shared) {
                spread.entry((&home.path, name)).or_default().push(&file.path);
            }
        }
    }
    assert!(spread.keys().any(|(_, name)| *name == "Store"));
    spread.retain(|_, files| files.len() > FILES_PER_TYPE_MAX);
    assert!(spread.is_empty(), "split these by their state: {spread:#?}");
}

/// The `missing_docs` lint sees only what is reachable from outside the crate.
#[test]
fn public_types_and_the_methods_of_storage_have_docs() {
    let mut bare = Vec::new();
    for file in source_files().iter().filter(|file| !file.is_test()) {
        let items = file.contents.public.iter().filter(|it| it.is_type || file.is_in("storage"));
        let items = items.filter(|it| !it.has_doc);
        bare.extend(items.map(|it| format!("{} {}", file.module.join("::"), it.name)));
    }
    assert!(bare.is_empty(), "say what these are for:\n{}", bare.join("\n"));
}
