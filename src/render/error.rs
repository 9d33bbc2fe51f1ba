//! Errors, with a caret into what the user typed.

use compiler::syntax::line_breaks;
use engine::error::Error;
use unicode_width::UnicodeWidthStr;

use super::{ColorChoice, Output, Palette, printable};

/// How much of a long line to show on each side of the caret.
const CONTEXT: usize = 60;

/// A statement, and where it stands.
#[derive(Debug, Clone)]
pub struct Location {
    /// `None` at the prompt.
    pub script: Option<String>,
    pub line: usize,
    pub text: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Located {
    pub error: anyhow::Error,
    pub location: Location,
}

impl Output {
    pub fn error(&self, error: &anyhow::Error) {
        let palette = self.error_palette();
        self.error_line(&format!("{} {}", palette.alarm("error:"), report(error, palette)));
    }
}

/// The message, the place and the hint, without colours.
pub fn error_text(error: Error, location: Location) -> String {
    report(&Located { error: error.into(), location }.into(), Palette::new(ColorChoice::Never, false))
}

fn report(error: &anyhow::Error, palette: Palette) -> String {
    let (error, location) =
        error.downcast_ref::<Located>().map_or((error, None), |located| (&located.error, Some(&located.location)));
    let ours = error.downcast_ref::<Error>();
    let message = format!("{error:#}");
    let mut lines =
        message.lines().filter(|line| !line.trim().is_empty()).map(|line| printable(&line.replace('\t', "  ")));
    let mut report = vec![palette.bold(&lines.next().unwrap_or_default())];
    report.extend(lines.map(|line| format!("  {line}")));
    if let Some(Location { script, line, text }) = location {
        let position = ours
            .and_then(|error| error.position)
            .map(|position| (0..=position.min(text.len())).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0));
        let (before, after) = text.split_at(position.unwrap_or(0));
        let line = line + line_breaks(before);
        report.extend(script.iter().map(|script| format!("  {} {script}:{line}", palette.accent("-->"))));
        if position.is_some() || script.is_some() {
            let (before, after) = (
                before.rsplit(['\n', '\r']).next().unwrap_or_default(),
                after.split(['\n', '\r']).next().unwrap_or_default(),
            );
            let start = before.char_indices().rev().nth(CONTEXT).map_or(0, |(at, _)| at);
            let end = after.char_indices().nth(CONTEXT).map_or(after.len(), |(at, _)| at);
            let shown = |text: &str| printable(&text.replace('\t', " "));
            let before = if start > 0 { "…" } else { "" }.to_owned() + &shown(&before[start..]);
            let (number, dots) = (line.to_string(), if end < after.len() { "…" } else { "" });
            report.push(format!("  {} {before}{}{dots}", palette.accent(&format!("{number} |")), shown(&after[..end])));
            report.extend(position.map(|_| {
                format!(
                    "  {} {} {}{}",
                    " ".repeat(number.len()),
                    palette.accent("|"),
                    " ".repeat(before.width()),
                    palette.alarm("^")
                )
            }));
        }
    }
    report.extend(
        ours.and_then(|error| error.hint.as_ref())
            .map(|hint| format!("  {} {}", palette.accent("hint:"), printable(hint))),
    );
    report.join("\n")
}
