//! Reading a setting's value as its library would.

use super::{ANY, Family, Form, Identity, Setting, Version};

/// Why a value will not do what it says.
#[derive(Debug)]
pub(super) struct Misread {
    /// What the library makes of it, if we know that it does not ignore it.
    pub(super) read_as: Option<String>,
    /// What the setting takes, as in `a number from 0 to 3`.
    pub(super) expected: String,
    /// The value that was probably meant.
    pub(super) meant: Option<String>,
}

/// The value in one standard spelling, so that equal values compare equal.
pub(super) fn read(library: Identity, setting: &Setting, text: &str) -> Result<String, Misread> {
    let plain = text.trim_matches([' ', '"', '\'']).to_ascii_lowercase();
    match setting.form {
        Form::Text => Ok(text.to_owned()),
        Form::Flag => flag(library.family, text, &plain),
        Form::Word(words) if words.contains(&text) => Ok(text.to_owned()),
        Form::Word(words) => Err(Misread {
            read_as: None,
            expected: format!("one of {}", words.join(", ")),
            meant: (words
                .iter()
                .find(|word| strsim::damerau_levenshtein(word, &plain) <= 2))
            .map(|&word| word.to_owned()),
        }),
        Form::Real => match text.parse::<f64>() {
            Ok(number) if number >= 0.0 => Ok(number.to_string()),
            _ => Err(wants("a number from 0, such as 2.5")),
        },
        Form::Size => (with_unit(&text.to_ascii_lowercase(), setting.form)
            .filter(|&size| size >= 0))
        .map(|size| size.to_string())
        .ok_or_else(|| wants("a size, such as 64MiB")),
        Form::Count(..) if (setting.name, text) == ("narenas", "default") => Ok(text.to_owned()),
        Form::Count(least, most) | Form::Bytes(least, most) => {
            integer(library, setting.form, (least, most), text)
        }
        Form::Millis(least) => integer(library, setting.form, (least, ANY), text),
    }
}

fn wants(expected: &str) -> Misread {
    Misread {
        read_as: None,
        expected: expected.to_owned(),
        meant: None,
    }
}

fn flag(family: Family, text: &str, plain: &str) -> Result<String, Misread> {
    let meant = match plain {
        "" | "true" | "t" | "yes" | "y" | "on" | "enable" | "enabled" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "disable" | "disabled" => Some(false),
        _ => plain.parse::<i64>().ok().map(|number| number != 0),
    };
    let read = match family {
        Family::Glibc | Family::Jemalloc => text.parse().ok(),
        Family::Mimalloc => mimalloc_word(text).or(text.parse::<i64>().ok().map(|it| it != 0)),
        Family::Tcmalloc => Some(text.is_empty() || text.starts_with(['t', 'T', 'y', 'Y', '1'])),
    };
    match read {
        Some(read) if meant == Some(read) => Ok(read.to_string()),
        _ => Err(Misread {
            read_as: read.map(|read| read.to_string()),
            meant: meant.map(|meant| meant.to_string()),
            ..wants("true or false")
        }),
    }
}

/// mimalloc takes these words for any option, as 1 and 0.
fn mimalloc_word(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "" | "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

fn integer(
    library: Identity,
    form: Form,
    (least, most): (i64, i64),
    text: &str,
) -> Result<String, Misread> {
    let family = library.family;
    let top = if most == ANY {
        u64::MAX.into()
    } else {
        most.into()
    };
    let is_in_range = |number: &i128| (least.into()..=top).contains(number);
    let (number, rest) = leading_number(text, matches!(family, Family::Glibc | Family::Jemalloc));
    // Words such as `on` suit a switch that also has a third value, but they do not suit a delay.
    let word = mimalloc_word(text)
        .filter(|_| family == Family::Mimalloc)
        .map(i128::from);
    let ignores_rest = family == Family::Tcmalloc
        || (family == Family::Glibc && library.version < Version(2, 39, 0));
    let read = match number {
        Some(_) if rest.is_empty() => number,
        _ if ignores_rest => number.or(Some(0)),
        _ => word,
    };
    let meant = match (word, number) {
        (Some(_), _) => word.filter(|_| most <= 2),
        (None, Some(_)) if rest.is_empty() && text.contains(['x', 'X']) => number,
        _ => with_unit(
            &text
                .trim_matches([' ', '"', '\''])
                .to_ascii_lowercase()
                .replace(['_', ',', ' '], ""),
            form,
        ),
    };
    let (read, meant) = (read.filter(is_in_range), meant.filter(is_in_range));
    if let Some(read) = read.filter(|&read| meant == Some(read)) {
        return Ok(read.to_string());
    }
    let (noun, unit) = match form {
        Form::Bytes(..) => ("a plain number of bytes", " bytes"),
        Form::Millis(_) => ("a plain number of milliseconds", " ms"),
        _ => ("a whole number", ""),
    };
    Err(Misread {
        read_as: read.map(|read| format!("{read}{unit}")),
        expected: match (least, most) {
            (..=0, ANY) if !(rest.is_empty() && number.is_some()) => noun.to_owned(),
            (_, ANY) => format!("{noun} from {least}"),
            _ => format!("{noun} from {least} to {most}"),
        },
        meant: meant.map(|meant| meant.to_string()),
    })
}

/// The number that a text starts with, and the rest. With `any_base`, `0x` starts a hexadecimal
/// number and `0` an octal one, as in C.
fn leading_number(text: &str, any_base: bool) -> (Option<i128>, &str) {
    let text = text.trim_start();
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let text = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (base, digits) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] if any_base => (16, &text[2..]),
        [b'0', ..] if any_base => (8, text),
        _ => (10, text),
    };
    let end = digits.find(|c: char| !c.is_digit(base));
    let (digits, rest) = digits.split_at(end.unwrap_or(digits.len()));
    let number = u64::from_str_radix(digits, base).ok();
    (number.map(|number| sign * i128::from(number)), rest)
}

/// What a person means by a lower-case text such as `64m` or `10s`.
fn with_unit(text: &str, form: Form) -> Option<i128> {
    let (number, unit) = leading_number(text, text.starts_with("0x"));
    let scale = match (form, unit) {
        (_, "") | (Form::Millis(_), "ms") => 1,
        (Form::Millis(_), "s") => 1000,
        (Form::Bytes(..) | Form::Size, _) => match unit
            .strip_suffix("ib")
            .or(unit.strip_suffix('b'))
            .unwrap_or(unit)
        {
            "" => 1,
            "k" => 1 << 10,
            "m" => 1 << 20,
            "g" => 1 << 30,
            "t" => 1 << 40,
            _ => return None,
        },
        _ => return None,
    };
    Some(number? * scale)
}
