//! A certificate's subject as Java's `X500Principal.getName()` spells it, since ACLs name it so.

use std::fmt::Write;

use x509_parser::asn1_rs::{Tag, ToDer};
use x509_parser::prelude::{AttributeTypeAndValue, X509Name};

/// Any other attribute goes by its number, with its value in hexadecimal.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub(super) fn spell(name: &X509Name<'_>) -> String {
    let parts = name.iter().map(|part| Vec::from_iter(part.iter().map(attribute)).join("+"));
    Vec::from_iter(Vec::from_iter(parts).into_iter().rev()).join(",")
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let (number, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|it| it.1);
    let text = match value.tag() {
        Tag::Utf8String => str::from_utf8(value.data).ok().map(str::to_owned),
        Tag::PrintableString | Tag::Ia5String | Tag::T61String | Tag::GeneralString => {
            Some(value.data.iter().copied().map(char::from).collect())
        }
        Tag::BmpString => encoding_rs::UTF_16BE
            .decode_without_bom_handling_and_without_replacement(value.data)
            .map(Into::into),
        _ => None,
    };
    if let Some((keyword, text)) = keyword.zip(text) {
        return format!("{keyword}={}", escape(&text));
    }
    let mut spelt = format!("{}=#", keyword.unwrap_or(&number));
    value.to_der_vec().unwrap_or_default().iter().for_each(|byte| _ = write!(spelt, "{byte:02x}"));
    spelt
}

fn escape(text: &str) -> String {
    const BLANKS: [char; 2] = [' ', '\r'];
    let inner =
        text.len() - text.trim_start_matches(BLANKS).len()..text.trim_end_matches(BLANKS).len();
    let mut escaped = String::new();
    for (position, character) in text.char_indices() {
        match character {
            '\0' => escaped.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(character) || !inner.contains(&position) => {
                escaped.extend(['\\', character])
            }
            _ => escaped.push(character),
        }
    }
    escaped
}
