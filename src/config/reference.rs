//! Renders docs/settings.md and config/default.toml from the tables, and checks the copies in the
//! repository. `UPDATE_DOCS=1 cargo test config::reference` rewrites them.

use std::path::Path;

use super::kafka::table::{self, Treatment};
use super::kind::{INT, KIB, Kind, LONG, MIB};
use super::topic_table::{self, Effect, TopicSetting};
use super::{Config, Scope, Settings, broker};

const TABLES_START: &str =
    "<!-- The rest of this page is generated from the tables in src/config. -->\n";

const DEFAULT_FILE_START: &str = "\
# corelog's settings, each at its default. Use a copy with `corelog serve --config FILE`.
# Sizes and times take units, in quotes. docs/settings.md has the ranges and Kafka's other names.
";

fn accepts(kind: Kind) -> String {
    let range = |noun: &str, min: i64, max: i64, show: fn(i64) -> String| match (min, max) {
        (i64::MIN, _) => noun.to_owned(),
        (_, LONG) => format!("{noun}, from {}", show(min)),
        (_, INT) => format!("{noun}, {} to 2³¹−1", show(min)),
        _ => format!("{noun}, {} to {}", show(min), show(max)),
    };
    let size = |bytes: i64| match bytes {
        MIB.. if bytes % MIB == 0 => format!("{} MiB", bytes / MIB),
        KIB.. if bytes % KIB == 0 => format!("{} KiB", bytes / KIB),
        _ => bytes.to_string(),
    };
    match kind {
        Kind::Flag => "`true`, `false`".to_owned(),
        Kind::Count(min, max) => range("number", min, max, |count| count.to_string()),
        Kind::Size(min, max) => range("size", min, max, size),
        Kind::Millis(min, max) => range("time", min, max, |ms| ms.to_string()),
        Kind::Periods(_, min) => range("time", min, INT, |count| count.to_string()),
        Kind::Ratio => "0 to 1".to_owned(),
        Kind::OneOf(words) => format!("`{}`", words.join("`, `")),
        Kind::AnyOf(words) => format!("list of `{}`", words.join("`, `")),
        Kind::Replicas => "`*`, or list of `PARTITION:BROKER`".to_owned(),
        Kind::Principals => "list of `User:NAME`".to_owned(),
        Kind::Path => "path".to_owned(),
        Kind::Paths => "list of paths".to_owned(),
        Kind::Cpus => "list of CPUs".to_owned(),
        Kind::Address => "`HOST:PORT`".to_owned(),
        Kind::Voters => "list of `ID@HOST:PORT`".to_owned(),
        Kind::Name | Kind::Text => "text".to_owned(),
        Kind::List => "list".to_owned(),
        Kind::Secret => "secret text".to_owned(),
        Kind::Auto(inner) | Kind::Optional(inner) => accepts(*inner),
    }
}

fn row(names: &[&str], default: &str, accepts: &str, doc: &str) -> String {
    let scope = match Scope::of(Settings::main_name(names[0]).unwrap()) {
        Scope::Start => "start",
        Scope::Node => "node",
        Scope::Shared => "shared",
        Scope::Cluster => "cluster",
    };
    let default = if default.is_empty() { "empty".to_owned() } else { format!("`{default}`") };
    format!("| `{}` | {default} | {accepts} | {scope} | {doc} |\n", names.join("`<br>`"))
}

fn topic_rows(wanted: fn(&Effect) -> bool) -> String {
    let line = |setting: &TopicSetting| {
        let mut names: Vec<_> = setting.names().collect();
        names.dedup();
        let fixed = matches!(setting.effect, Effect::Fixed);
        let accepts = if fixed { "the default".to_owned() } else { accepts(setting.kind) };
        row(&names, setting.default, &accepts, setting.doc)
    };
    topic_table::TABLE.iter().filter(|setting| wanted(&setting.effect)).map(line).collect()
}

fn tables() -> String {
    let section = |title: &str, last_column: &str, rows: String| {
        let header =
            format!("| Name | Default | Accepts | Scope | {last_column} |\n|---|---|---|---|---|");
        format!("\n## {title}\n\n{header}\n{rows}")
    };
    let broker = (broker::TABLE.iter())
        .map(|setting| row(&[setting.name], setting.default, &accepts(setting.kind), setting.doc));
    let honoured = topic_rows(|effect| matches!(effect, Effect::Honoured(_)));
    let inert = topic_rows(|effect| matches!(effect, Effect::Inert));
    let fixed = topic_rows(|effect| matches!(effect, Effect::Fixed));
    let former = topic_table::FORMER.map(|(name, heirs)| match heirs {
        [] => format!("- `{name}` is accepted, and not stored.\n"),
        _ => format!("- `{name}` sets `{}`.\n", heirs.join("` and `")),
    });
    section("Broker settings", "Meaning", broker.collect())
        + &section("Topic settings", "Meaning", honoured)
        + &section("Topic settings that have no effect", "Why", inert)
        + &section("Topic settings that are refused", "Why", fixed)
        + "\n## Topic settings of Kafka 3\n\n"
        + &former.concat()
}

fn kafka_tables() -> String {
    let section = |title: &str, wanted: fn(Treatment) -> bool| {
        let rows = table::TABLE.iter().filter(|row| wanted(row.treatment)).map(|row| {
            let but = match row.treatment {
                Treatment::RefusedUnless(allowed @ [_, ..]) => {
                    format!(" It may be `{}`.", allowed.join("` or `"))
                }
                _ => String::new(),
            };
            format!("| `{}` | {}{but} |\n", Vec::from_iter(row.keys()).join("`, `"), row.why)
        });
        format!("\n## {title}\n\n| Keys | In corelog |\n|---|---|\n{}", String::from_iter(rows))
    };
    section("Honoured", |it| !matches!(it, Treatment::WithoutEffect | Treatment::RefusedUnless(_)))
        + &section("Refused", |it| matches!(it, Treatment::RefusedUnless(_)))
        + &section("Without effect", |it| matches!(it, Treatment::WithoutEffect))
}

fn toml_entry(name: &str, default: &str, doc: &str) -> String {
    let mut comment = vec!["#".to_owned()];
    for word in doc.split(' ') {
        match comment.last_mut().filter(|line| line.len() + word.len() < 100) {
            Some(line) => *line += &format!(" {word}"),
            None => comment.push(format!("# {word}")),
        }
    }
    let bare = default.parse::<f64>().is_ok() || default.parse::<bool>().is_ok();
    let value = if bare { default.to_owned() } else { format!("{default:?}") };
    // TOML has no place for both `a.b` and `a.b.c`.
    let extends = broker::TABLE.iter().any(|it| name.starts_with(&format!("{}.", it.name)));
    let name = if extends { format!("{name:?}") } else { name.to_owned() };
    format!("\n{}\n{name} = {value}\n", comment.join("\n"))
}

fn default_file() -> String {
    let mut text = DEFAULT_FILE_START.to_owned();
    text.extend(broker::TABLE.iter().map(|row| toml_entry(row.name, row.default, row.doc)));
    text += "\n# ---- Defaults for topics. Each topic can override them. ----\n";
    let honoured =
        topic_table::TABLE.iter().filter(|row| matches!(row.effect, Effect::Honoured(_)));
    text.extend(honoured.map(|row| toml_entry(row.name, row.default, row.doc)));
    text
}

fn check(name: &str, render: impl Fn(&str) -> String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
    let found = std::fs::read_to_string(&path).unwrap();
    let expected = render(&found);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, expected).unwrap();
    } else {
        assert!(found == expected, "{name} is stale: UPDATE_DOCS=1 cargo test config::reference");
    }
}

#[test]
fn the_settings_page_matches_the_tables() {
    check("docs/settings.md", |page| {
        let (prose, _) = page.split_once(TABLES_START).unwrap();
        format!("{prose}{TABLES_START}{}", tables())
    });
}

#[test]
fn the_page_of_kafkas_settings_matches_its_table() {
    check("docs/kafka-settings.md", |page| {
        let (prose, _) = page.split_once(TABLES_START).unwrap();
        format!("{prose}{TABLES_START}{}", kafka_tables())
    });
}

#[test]
fn the_default_file_holds_the_defaults() {
    check("config/default.toml", |_| default_file());
    let config = Config::from_file(concat!(env!("CARGO_MANIFEST_DIR"), "/config/default.toml"));
    assert_eq!(config.unwrap().settings(), Config::default().settings());
}

#[test]
fn the_nvme_profile_loads() {
    let config = Config::from_file(concat!(env!("CARGO_MANIFEST_DIR"), "/config/nvme.toml"));
    let config = config.unwrap();
    assert_eq!(config.settings().check(), Ok(()));
    assert_ne!(config, Config::default());
}
