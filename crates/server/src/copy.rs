//! The three formats of `COPY ... FROM STDIN` and `COPY ... TO STDOUT`.

use bytes::Buf;
use compiler::syntax::{Cursor, Token};

use crate::decode::take_value;
use crate::failure::{BAD_COPY_DATA, Failure, NOT_SUPPORTED, PAST_LIMIT, Served};
use crate::wire::LONGEST_MESSAGE;

/// With no flags, and no extension.
pub const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const BINARY_TRAILER: &[u8] = b"\xff\xff";

/// A letter after a backslash, and the byte that the two stand for.
const ESCAPES: [(u8, u8); 6] = [(b'b', 8), (b'f', 12), (b'n', b'\n'), (b'r', b'\r'), (b't', b'\t'), (b'v', 11)];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Text,
    Csv,
    Binary,
}

#[derive(Debug, Clone)]
pub struct Format {
    pub style: Style,
    pub has_header: bool,
    delimiter: u8,
    null: Vec<u8>,
    quote: u8,
    escape: u8,
}

fn bad_data(message: &str) -> Failure {
    Failure::new(BAD_COPY_DATA, message)
}

/// The value of a string, with the escapes of an `E'...'` string resolved.
pub fn string_value(token: &Token) -> Option<String> {
    let text = token.string()?;
    if !token.text.starts_with(['e', 'E']) {
        return Some(text);
    }
    let mut bytes = Vec::new();
    unescape(text.as_bytes(), &mut bytes);
    String::from_utf8(bytes).ok()
}

/// A word, a number or a string.
fn option_value(token: &Token) -> Option<String> {
    match token.string() {
        Some(_) => string_value(token),
        None => (!token.is_any(&[",", ")"])).then(|| token.text.to_ascii_lowercase()),
    }
}

impl Format {
    /// Reads the options to the end of the statement, with brackets or in the older form without.
    pub fn parse(cursor: &mut Cursor) -> Served<Self> {
        cursor.eat("with");
        let (has_brackets, mut options) = (cursor.eat("("), Vec::new());
        while let Some(name) = cursor.identifier().map(|name| name.to_ascii_lowercase()) {
            cursor.eat("as");
            options.push(match name.as_str() {
                "csv" | "binary" => ("format".to_owned(), Some(name)),
                "header" | "freeze" if !has_brackets => (name, None),
                _ => (name, cursor.take(option_value)),
            });
            cursor.eat(",");
        }
        let known = ["format", "header", "delimiter", "null", "quote", "escape", "encoding", "freeze"];
        if let Some((name, _)) = options.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            return Err(Failure::new(
                NOT_SUPPORTED,
                format!("COPY over a connection has no option {name}; it has {}", known.join(", ")),
            ));
        }
        if has_brackets {
            cursor.expect(")")?;
        }
        cursor.expect_end()?;
        let given = |name: &str| {
            options.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_deref().unwrap_or("true"))
        };
        let refusal =
            |name: &str, expected: &str| Failure::new(NOT_SUPPORTED, format!("the {name} of COPY must be {expected}"));
        let style = match given("format").unwrap_or("text").to_ascii_lowercase().as_str() {
            "text" => Style::Text,
            "csv" => Style::Csv,
            "binary" => Style::Binary,
            _ => return Err(refusal("format", "text, csv or binary")),
        };
        if given("encoding").is_some_and(|name| !name.replace('-', "").eq_ignore_ascii_case("utf8")) {
            return Err(refusal("encoding", "UTF8"));
        }
        let byte = |name: &str, default: u8| match given(name).map(str::as_bytes) {
            None => Ok(default),
            Some([byte]) if !b"\r\n".contains(byte) => Ok(*byte),
            Some(_) => Err(refusal(name, "a single byte that ends no line")),
        };
        let (is_csv, quote) = (style == Style::Csv, byte("quote", b'"')?);
        Ok(Self {
            style,
            has_header: match given("header").unwrap_or("off").to_ascii_lowercase().as_str() {
                "true" | "on" | "1" => true,
                "false" | "off" | "0" => false,
                _ => return Err(refusal("header", "true or false")),
            },
            delimiter: byte("delimiter", if is_csv { b',' } else { b'\t' })?,
            null: given("null").unwrap_or(if is_csv { "" } else { "\\N" }).into(),
            quote,
            escape: byte("escape", quote)?,
        })
    }

    /// Adds one line of text or CSV.
    pub fn write<'v>(&self, values: impl Iterator<Item = Option<&'v [u8]>>, line: &mut Vec<u8>) {
        let is_special = |byte: &u8| [self.delimiter, self.quote, b'\n', b'\r'].contains(byte);
        for (position, value) in values.enumerate() {
            line.extend((position > 0).then_some(self.delimiter));
            match value {
                None => line.extend(&self.null),
                Some(value) if self.style == Style::Text => {
                    value.iter().for_each(|byte| match ESCAPES.iter().find(|(_, own)| own == byte) {
                        Some((letter, _)) => line.extend([b'\\', *letter]),
                        None if [b'\\', self.delimiter].contains(byte) => line.extend([b'\\', *byte]),
                        None => line.push(*byte),
                    })
                }
                Some(value) if value == self.null || value == b"\\." || value.iter().any(is_special) => {
                    let escaped = value.iter().flat_map(|byte| {
                        [self.quote, self.escape].contains(byte).then_some(self.escape).into_iter().chain([*byte])
                    });
                    line.extend([self.quote].into_iter().chain(escaped).chain([self.quote]));
                }
                Some(value) => line.extend(value),
            }
        }
        line.push(b'\n');
    }
}

/// The values of a `DataRow`'s body.
pub fn values(body: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    let mut rest = body.get(2..).unwrap_or_default();
    std::iter::from_fn(move || take_value(&mut rest))
}

fn unescape(mut raw: &[u8], value: &mut Vec<u8>) {
    let number = |raw: &mut &[u8], radix: u32, most: usize| {
        let digits = raw.iter().take(most).map_while(|byte| char::from(*byte).to_digit(radix));
        let (count, number) = digits.fold((0, 0), |(count, number), digit| (count + 1, number * radix + digit));
        raw.advance(count);
        number as u8
    };
    while let Some(byte) = raw.split_off_first() {
        value.push(match (byte, raw) {
            (b'\\', [b'0'..=b'7', ..]) => number(&mut raw, 8, 3),
            (b'\\', [b'x', digit, ..]) if digit.is_ascii_hexdigit() => {
                raw.advance(1);
                number(&mut raw, 16, 2)
            }
            (b'\\', [letter, ..]) => {
                raw.advance(1);
                ESCAPES.iter().find(|(own, _)| own == letter).map_or(*letter, |(_, byte)| *byte)
            }
            _ => *byte,
        });
    }
}

/// The values of one row.
#[derive(Default)]
pub struct Record {
    bytes: Vec<u8>,
    /// `None` for NULL.
    spans: Vec<Option<std::ops::Range<usize>>>,
}

impl Record {
    pub fn values(&self) -> impl ExactSizeIterator<Item = Option<&[u8]>> {
        self.spans.iter().map(|span| span.clone().map(|span| &self.bytes[span]))
    }

    fn end_value(&mut self, start: usize, is_null: bool) {
        self.spans.push((!is_null).then_some(start..self.bytes.len()));
    }
}

/// Cuts the client's bytes into rows. Its messages may end anywhere.
pub struct Reader<'f> {
    format: &'f Format,
    pending: Vec<u8>,
    /// An unfinished row is looked at again once the bytes have doubled, so that a long one takes linear time.
    next_look: usize,
    is_past_header: bool,
    has_ended: bool,
    /// Whether lines end in a carriage return alone. The first line decides.
    ends_in_return: Option<bool>,
}

impl<'f> Reader<'f> {
    pub fn new(format: &'f Format) -> Self {
        let is_past_header = !format.has_header && format.style != Style::Binary;
        Self { format, pending: Vec::new(), next_look: 0, is_past_header, has_ended: false, ends_in_return: None }
    }

    /// Hands `take` the rows that `bytes` complete. `None` says that no more will come.
    pub fn read(&mut self, bytes: Option<&[u8]>, take: &mut dyn FnMut(&Record) -> Served<()>) -> Served<()> {
        let (mut pending, mut record) = (std::mem::take(&mut self.pending), Record::default());
        if self.has_ended {
            return Ok(());
        }
        pending.extend(bytes.unwrap_or_default());
        if bytes.is_none() || pending.len() >= self.next_look {
            let mut rest = pending.as_slice();
            while !self.has_ended
                && let Some(length) = self.next_row(rest, bytes.is_none(), &mut record)?
            {
                rest.advance(length);
                if std::mem::replace(&mut self.is_past_header, true) && !self.has_ended {
                    take(&record)?;
                }
            }
            let (used, left) = (pending.len() - rest.len(), rest.len());
            if left > LONGEST_MESSAGE {
                return Err(Failure::new(
                    PAST_LIMIT,
                    format!("the row is longer than the limit of {LONGEST_MESSAGE} bytes"),
                ));
            }
            if bytes.is_none() && left > 0 && !self.has_ended {
                return Err(bad_data("the data ends inside a row, or inside quotes"));
            }
            pending.drain(..used);
            self.next_look = 2 * left;
        }
        self.pending = pending;
        Ok(())
    }

    /// The length of the first row, or of the header, if all of it is there. With `is_last` no more bytes will come.
    fn next_row(&mut self, bytes: &[u8], is_last: bool, record: &mut Record) -> Served<Option<usize>> {
        record.bytes.clear();
        record.spans.clear();
        Ok(match self.format.style {
            Style::Binary if !self.is_past_header => match bytes.get(..BINARY_HEADER.len()) {
                Some(header) if header != BINARY_HEADER => {
                    return Err(bad_data("the data has no header of a binary COPY"));
                }
                header => header.map(<[u8]>::len),
            },
            Style::Binary => self.binary_row(bytes, record),
            _ if matches!(bytes, [b'\\', b'.', b'\n' | b'\r', ..]) || (is_last && bytes == b"\\.") => {
                self.has_ended = true;
                Some(0)
            }
            _ => {
                let Some((length, ending)) = self.line(bytes, is_last, record) else { return Ok(None) };
                let is_return = ending == b"\r";
                if !ending.is_empty() && *self.ends_in_return.get_or_insert(is_return) != is_return {
                    let stray = if is_return { "carriage return" } else { "line feed" };
                    return Err(bad_data(&format!("it has a {stray} that is neither quoted nor escaped")));
                }
                Some(length + ending.len())
            }
        })
    }

    fn binary_row(&mut self, bytes: &[u8], record: &mut Record) -> Option<usize> {
        let mut rest = bytes;
        let count = rest.try_get_i16().ok()?;
        self.has_ended = count == -1;
        for _ in 0..count {
            let (start, value) = (record.bytes.len(), take_value(&mut rest)?);
            record.bytes.extend(value.unwrap_or_default());
            record.end_value(start, value.is_none());
        }
        Some(bytes.len() - rest.len())
    }

    /// The length of the first line, and what ends it.
    fn line<'b>(&self, bytes: &'b [u8], is_last: bool, record: &mut Record) -> Option<(usize, &'b [u8])> {
        let Format { style, delimiter, null, quote, escape, .. } = self.format;
        let (mut at, mut value_at, mut start, mut is_quoted) = (0, 0, 0, false);
        loop {
            let ending = match bytes.get(at..)? {
                [] | [b'\r'] if !is_last => return None,
                [] if is_quoted || at == 0 => return None,
                [] => Some(0),
                [b'\r', b'\n', ..] => Some(2),
                [b'\r' | b'\n', ..] => Some(1),
                _ => None,
            };
            let (byte, next) = (bytes.get(at).copied().unwrap_or_default(), bytes.get(at + 1));
            if !is_quoted && (byte == *delimiter || ending.is_some()) {
                if *style == Style::Text {
                    unescape(&bytes[value_at..at], &mut record.bytes);
                }
                record.end_value(start, bytes[value_at..at] == **null);
                if let Some(length) = ending {
                    return Some((at, &bytes[at..at + length]));
                }
                (value_at, start) = (at + 1, record.bytes.len());
            } else if *style == Style::Text {
                at += usize::from(byte == b'\\');
            } else if is_quoted && byte == *escape && next.is_some_and(|next| [quote, escape].contains(&next)) {
                record.bytes.extend(next);
                at += 1;
            } else if byte == *quote {
                is_quoted = !is_quoted;
            } else {
                record.bytes.push(byte);
            }
            at += 1;
        }
    }
}
