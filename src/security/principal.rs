//! Kafka's `ssl.principal.mapping.rules`, which turn a certificate's subject into a user's name.

use regex::Regex;

use crate::config::quote;

const CLASSES: [&str; 13] = [
    "ASCII", "Alnum", "Alpha", "Blank", "Cntrl", "Digit", "Graph", "Lower", "Print", "Punct",
    "Space", "Upper", "XDigit",
];
/// A change of case makes k and s of these, so no pattern fits a subject that has them.
const LIKE_ASCII: [char; 2] = ['\u{212a}', '\u{17f}'];

/// With none, the name is the subject.
#[derive(Default)]
pub struct PrincipalRules(Vec<Option<Rule>>);

struct Rule {
    /// The pattern as it must fit the whole subject, and as its matches are then replaced.
    whole: Regex,
    pattern: Regex,
    /// In the library's form.
    replacement: String,
    change_case: Option<fn(&str) -> String>,
}

impl PrincipalRules {
    /// The error follows the setting's name.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut rules, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let malformed = || {
                format!(
                    "has {}: write RULE:PATTERN/REPLACEMENT/, then L or U if you like, or DEFAULT",
                    quote(rest)
                )
            };
            let (rule, after) = match rest.strip_prefix("RULE:") {
                None => (None, rest.strip_prefix("DEFAULT").ok_or_else(malformed)?),
                Some(body) => {
                    let (pattern, body) = until_slash(body).ok_or_else(malformed)?;
                    let (replacement, body) = until_slash(body).ok_or_else(malformed)?;
                    let after = body.strip_prefix(['L', 'U']).unwrap_or(body);
                    (Some(Rule::new(pattern, replacement, body.chars().next())?), after)
                }
            };
            let after = after.trim_start();
            rest = after
                .strip_prefix(',')
                .or(after.is_empty().then_some(""))
                .ok_or_else(malformed)?
                .trim_start();
            rules.push(rule);
        }
        Ok(Self(rules))
    }

    /// `None` if no rule fits.
    pub fn name(&self, subject: &str) -> Option<String> {
        let apply = |rule: &Option<Rule>| match rule {
            Some(rule) => rule.apply(subject),
            None => Some(subject.to_owned()),
        };
        if self.0.is_empty() { apply(&None) } else { self.0.iter().find_map(apply) }
    }
}

/// Splits at the first slash that has no backslash before it.
fn until_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    text.split_once(|character| {
        let is_end = character == '/' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_end
    })
}

impl Rule {
    fn new(pattern: &str, replacement: &str, case: Option<char>) -> Result<Self, String> {
        // Java's classes are of ASCII alone, and a wider one would let more subjects take a name.
        let mut narrowed = String::new();
        let named = |text: String, name: &&str| {
            let class = name.to_lowercase();
            text.replace(&format!("\\p{{{name}}}"), &format!("[[:{class}:]]"))
                .replace(&format!("\\P{{{name}}}"), &format!("[[:^{class}:]]"))
        };
        let with_classes = CLASSES.iter().fold(pattern.to_owned(), named);
        let mut characters = with_classes.chars();
        while let Some(character) = characters.next() {
            match (character, (character == '\\').then(|| characters.next()).flatten()) {
                (_, Some('w')) => narrowed += "[[:word:]]",
                (_, Some('d')) => narrowed += "[[:digit:]]",
                (_, Some('s')) => narrowed += "[[:space:]]",
                (_, Some('W')) => narrowed += "[[:^word:]]",
                (_, Some('D')) => narrowed += "[[:^digit:]]",
                (_, Some('S')) => narrowed += "[[:^space:]]",
                (_, Some(plain @ ('<' | '>'))) => narrowed.push(plain),
                (_, escaped) => narrowed.extend([character].into_iter().chain(escaped)),
            }
        }
        let compile = |text: &str| {
            Regex::new(text).map_err(|_| {
                format!("has the pattern {}, which is malformed, looks around or refers back: write it without", quote(pattern))
            })
        };
        let pattern = compile(&narrowed)?;
        Ok(Self {
            whole: compile(&format!("^(?:{narrowed})$"))?,
            replacement: respell(replacement, pattern.captures_len() - 1),
            change_case: match case {
                Some('L') => Some(str::to_lowercase),
                Some('U') => Some(str::to_uppercase),
                _ => None,
            },
            pattern,
        })
    }

    fn apply(&self, subject: &str) -> Option<String> {
        (self.whole.is_match(subject) && !subject.contains(LIKE_ASCII)).then_some(())?;
        let name = self.pattern.replace_all(subject, &self.replacement);
        Some(self.change_case.unwrap_or(str::to_owned)(&name))
    }
}

/// In Java, `$1_x` is the first group and then text, and a backslash escapes.
fn respell(replacement: &str, groups: usize) -> String {
    let (mut respelt, mut characters) = (String::new(), replacement.chars().peekable());
    while let Some(mut character) = characters.next() {
        let group =
            characters.peek().and_then(|it| it.to_digit(10)).filter(|it| *it as usize <= groups);
        match (character, group) {
            ('$', Some(mut group)) => {
                characters.next();
                while let Some(longer) =
                    characters.peek().and_then(|it| Some(group * 10 + it.to_digit(10)?))
                    && longer as usize <= groups
                {
                    (group, _) = (longer, characters.next());
                }
                respelt += &format!("${{{group}}}");
            }
            ('$', None) if characters.peek() == Some(&'{') => respelt.push('$'),
            _ => {
                if character == '\\' {
                    character = characters.next().unwrap_or(character);
                }
                respelt.extend((character == '$').then_some('$').into_iter().chain([character]));
            }
        }
    }
    respelt
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_fits_the_whole_subject_gives_the_name() {
        let rules =
            r"RULE:^CN=(.*?),OU=Bots.*$/$1_bot/L, RULE:CN=(\w+),O=(a\/b)/$2@$1\$$3/U,RULE:CN=x//";
        let (strict, lenient) = (PrincipalRules::parse(rules).unwrap(), format!("{rules},DEFAULT"));
        for (subject, name) in [
            ("CN=Loader,OU=Bots,O=x", Some("loader_bot")),
            ("CN=ann,O=a/b", Some("A/B@ANN$$3")),
            ("CN=änn,O=a/b", None),
            ("CN=x,O=y", None),
        ] {
            assert_eq!(strict.name(subject).as_deref(), name);
            assert_eq!(
                PrincipalRules::parse(&lenient).unwrap().name(subject).unwrap(),
                name.unwrap_or(subject)
            );
        }
        let narrow =
            PrincipalRules::parse(r"RULE:(?i)CN=(kafka)/$1/L,RULE:O=(\p{Alpha}+)/$1/").unwrap();
        let names = ["cn=Kafka", "CN=\u{212a}afka", "O=ann", "O=änn"].map(|it| narrow.name(it));
        assert_eq!(names, [Some("kafka".to_owned()), None, Some("ann".to_owned()), None]);
        for malformed in ["RULE:a/b", "RULE:(/b/", "DEFAULT DEFAULT", "RULE:a/b/X", "RULE:(?=a)/b/"]
        {
            assert!(PrincipalRules::parse(malformed).is_err(), "{malformed}");
        }
    }
}
