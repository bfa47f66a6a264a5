//! Regular expressions over topic names, in RE2's syntax.
//!
//! Each becomes a deterministic automaton of bounded size, so that whatever a client sends, testing
//! a name costs one step for each of its bytes.

use std::error::Error;
use std::fmt::Write;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, MatchKind};

const AUTOMATON_BYTES_MAX: usize = 1 << 20;
/// For each step of the construction. It bounds the time too.
const SCRATCH_BYTES_MAX: usize = 1 << 20;
/// The compiler recurses.
const NESTING_MAX: u32 = 50;

/// A compiled regular expression, to test names against.
pub struct Pattern(Box<dense::DFA<Vec<u32>>>);

impl Pattern {
    /// The error says what is wrong.
    pub fn compile(source: &str) -> Result<Self, String> {
        let automaton = dense::Config::new()
            .start_kind(StartKind::Anchored)
            .match_kind(MatchKind::All)
            .accelerate(false)
            .dfa_size_limit(Some(AUTOMATON_BYTES_MAX))
            .determinize_size_limit(Some(SCRATCH_BYTES_MAX));
        // Topic names are ASCII.
        let syntax = syntax::Config::new().unicode(false).utf8(false).nest_limit(NESTING_MAX);
        let built = dense::Builder::new()
            .configure(automaton)
            .syntax(syntax)
            .thompson(thompson::Config::new().utf8(false).nfa_size_limit(Some(SCRATCH_BYTES_MAX)))
            .build(&without_quotes(source));
        built.map(|automaton| Self(Box::new(automaton))).map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn Error), |&it| it.source());
            // A syntax error first repeats the whole expression.
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            cause.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
        })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0) + self.0.memory_usage()
    }

    /// Whether the whole name matches.
    pub fn matches(&self, name: &str) -> bool {
        let automaton = &*self.0;
        let start = automaton.start_state(&start::Config::new().anchored(Anchored::Yes));
        let step = |state, byte| {
            Some(automaton.next_state(state, byte)).filter(|&it| !automaton.is_dead_state(it))
        };
        let end = start.ok().and_then(|start| name.bytes().try_fold(start, step));
        end.is_some_and(|end| automaton.is_match_state(automaton.next_eoi_state(end)))
    }
}

/// Rewrites `\Q...\E`, which RE2 has and Java's `Pattern.quote` writes, as escaped characters.
fn without_quotes(source: &str) -> String {
    let (mut plain, mut rest) = (String::new(), source);
    while let Some((before, escaped)) = rest.split_once('\\') {
        plain += before;
        if let Some(quoted) = escaped.strip_prefix('Q') {
            let (literal, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            literal.bytes().for_each(|byte| _ = write!(plain, "\\x{byte:02x}"));
            rest = after;
        } else {
            let mut characters = escaped.chars();
            plain.push('\\');
            plain.extend(characters.next());
            rest = characters.as_str();
        }
    }
    plain + rest
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn a_pattern_must_match_the_whole_name() {
        let cases = [
            ("orders", "orders", "orders-eu"),
            ("orders|orders-eu", "orders-eu", "my-orders"),
            ("(^orders.*)|(^refunds$)", "refunds", "refunds2"),
            (r"(?i)ORDERS-\d{2,}?", "orders-123", "orders-1"),
            (r"[[:alpha:]]+\b.\w", "a.b", "aab"),
            (r"\Qa.b\E.", "a.bc", "axbc"),
            (r"x\\Q|\Qa.b", "a.b", "xQ"),
            ("é|[^.]*", "plain", "a.b"),
        ];
        for (source, matching, other) in cases {
            let pattern = Pattern::compile(source).unwrap();
            assert!(pattern.matches(matching) && !pattern.matches(other), "{source}");
        }
    }

    #[test]
    fn a_long_list_of_names_fits() {
        let names: Vec<_> = (0..300).map(|index| format!("{index}-orders-of-region")).collect();
        let pattern = Pattern::compile(&names.join("|")).unwrap();
        assert!(names.iter().all(|name| pattern.matches(name)));
    }

    #[test]
    fn malformed_and_explosive_patterns_are_refused_with_a_reason() {
        let deep = "(".repeat(10_000) + &")".repeat(10_000);
        let cases = [
            ("a)(b", "unopened group"),
            ("a\\", "incomplete escape"),
            ("(?=a)", "look-around"),
            (r"(a)\1", "backreferences"),
            (".*a.{30}", "limit"),
            ("((a{1000}){1000}){1000}", "limit"),
            (&deep, "nested"),
        ];
        for (source, reason) in cases {
            let error = Pattern::compile(source).err().unwrap();
            assert!(error.contains(reason) && error.len() < 200, "{error}");
        }
    }
}
