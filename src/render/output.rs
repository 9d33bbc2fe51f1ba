//! Where text goes, and in which format.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::rc::Rc;

use anyhow::Result;
use db::Results;
use engine::error::{Error, Notice};
use engine::inspect::SHOW_CREATE_COLUMNS;
use engine::session::Outcome;

use super::boxed::Excerpt;
use super::last::LastResult;
use super::machine::Streamer;
use super::{ColorChoice, Heading, Pager, Palette};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    #[value(alias = "duckbox", alias = "table")]
    Box,
    Csv,
    #[value(alias = "tabs")]
    Tsv,
    Json,
    #[value(alias = "jsonlines")]
    Jsonl,
    Markdown,
    Line,
}

impl Format {
    pub fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::Jsonl)
    }
}

/// A report of ours, as rows.
pub struct Grid {
    pub headings: Vec<Heading>,
    pub rows: Vec<Vec<Option<String>>>,
}

impl Grid {
    /// A column is a name, followed by its type unless that is text: `"view, rows BIGINT"`.
    pub fn new(columns: &str) -> Self {
        let heading = |column: &str| {
            let (name, type_name) = column.split_once(' ').unwrap_or((column, "VARCHAR"));
            Heading { name: name.to_owned(), type_name: type_name.to_owned() }
        };
        Self { headings: columns.split(", ").map(heading).collect(), rows: Vec::new() }
    }

    /// With all its rows.
    pub(super) fn excerpt(&self) -> Excerpt {
        let mut excerpt = Excerpt::new(usize::MAX);
        self.rows.iter().for_each(|row| excerpt.add(&|column| row[column].as_deref(), self.headings.len(), 0));
        excerpt
    }
}

/// Standard output, or a file in its place.
pub struct Target {
    writer: BufWriter<Box<dyn Write>>,
    is_terminal: bool,
}

impl Target {
    pub fn standard() -> Self {
        Self::new(Box::new(io::stdout()), io::stdout().is_terminal())
    }

    pub fn file(file: File) -> Self {
        Self::new(Box::new(file), false)
    }

    pub(super) fn pager(input: std::process::ChildStdin) -> Self {
        Self::new(Box::new(input), true)
    }

    fn new(writer: Box<dyn Write>, is_terminal: bool) -> Self {
        Self { writer: BufWriter::with_capacity(1 << 16, writer), is_terminal }
    }
}

/// Bytes that their maker can still reach once a [`Target`] owns the writer.
#[derive(Clone, Default)]
struct Memory(Rc<RefCell<Vec<u8>>>);

impl Write for Memory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Output {
    pub format: Format,
    pub has_header: bool,
    /// `None` for each format's own.
    pub null: Option<String>,
    pub most_rows: usize,
    /// `None` for that of the terminal.
    pub most_width: Option<usize>,
    pub quiet: bool,
    pub pager: Pager,
    pub(super) last: Option<LastResult>,
    color: ColorChoice,
    target: Target,
    /// Clears whatever else is on the terminal's last line.
    before_writing: Box<dyn Fn()>,
}

impl Output {
    pub fn new(format: Format, color: ColorChoice, quiet: bool, before_writing: Box<dyn Fn()>) -> Self {
        Self {
            format,
            has_header: true,
            null: None,
            most_rows: 40,
            most_width: None,
            pager: Pager::default(),
            last: None,
            quiet,
            color,
            target: Target::standard(),
            before_writing,
        }
    }

    /// What `write` writes, without colours.
    pub fn to_text(format: Format, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<String> {
        let (memory, mut output) = (Memory::default(), Self::new(format, ColorChoice::Never, false, Box::new(|| {})));
        output.target = Target::new(Box::new(memory.clone()), false);
        write(&mut output)?;
        Ok(String::from_utf8(memory.0.take())?)
    }

    pub fn redirect(&mut self, target: Target) -> io::Result<()> {
        std::mem::replace(&mut self.target, target).writer.flush()
    }

    pub fn palette(&self) -> Palette {
        Palette::new(self.color, self.target.is_terminal)
    }

    pub fn error_palette(&self) -> Palette {
        Palette::new(self.color, io::stderr().is_terminal())
    }

    /// The colours for what goes with a statement, but is not its result.
    pub(super) fn aside_palette(&self) -> Palette {
        if self.format == Format::Box { self.palette() } else { self.error_palette() }
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.target.is_terminal
    }

    /// Before another program writes to the terminal.
    pub fn clear_line(&self) {
        (self.before_writing)();
    }

    pub(super) fn width(&self) -> Option<usize> {
        self.most_width.or_else(|| self.terminal_width())
    }

    fn terminal_width(&self) -> Option<usize> {
        terminal_size::terminal_size().filter(|_| self.target.is_terminal).map(|(width, _)| usize::from(width.0))
    }

    pub fn line(&mut self, text: &str) -> io::Result<()> {
        (self.before_writing)();
        writeln!(self.target.writer, "{text}")?;
        self.target.writer.flush()
    }

    pub fn error_line(&self, text: &str) {
        (self.before_writing)();
        // There is nowhere left to report a failure to.
        let _ = writeln!(io::stderr(), "{text}");
    }

    /// A classification, a plan or a diff. It must not get into machine output.
    pub fn aside(&mut self, text: &str) -> io::Result<()> {
        match self.format {
            _ if self.quiet => {}
            Format::Box => self.line(text)?,
            _ => self.error_line(text),
        }
        Ok(())
    }

    /// A warning may tell of lost rows, so it is printed also when all else is kept quiet.
    pub fn notices(&self, notices: Vec<Notice>) {
        let palette = self.error_palette();
        for notice in notices.iter().filter(|notice| !self.quiet || matches!(notice, Notice::Warning(_))) {
            self.error_line(&match notice {
                Notice::Note(text) => palette.dim(&format!("note: {}", super::printable(text))),
                Notice::Warning(text) => format!("{} {}", palette.changed("warning:"), super::printable(text)),
            });
        }
    }

    fn null_text(&self) -> String {
        self.null
            .clone()
            .unwrap_or_else(|| if matches!(self.format, Format::Csv | Format::Tsv) { "" } else { "NULL" }.to_owned())
    }

    /// What a statement gave.
    pub fn outcome(&mut self, outcome: Outcome, is_cancelled: &dyn Fn() -> Result<()>) -> Result<()> {
        Ok(match outcome {
            Outcome::Rows(rows) => return self.rows(rows, is_cancelled),
            Outcome::Written(rows) if self.format == Format::Box => {
                self.aside(&self.palette().dim(&format!("{} changed", super::counted(rows, "row"))))
            }
            Outcome::Created(created) => self.created(&created),
            Outcome::Refreshed { views, shown: true } => views.iter().try_for_each(|view| self.refreshed(view)),
            Outcome::Explained(explanation) => self.explanations(&[explanation]),
            Outcome::Acted(actions) => self.actions(&actions),
            Outcome::Dropped(names) => self.dropped(&names),
            Outcome::Done | Outcome::Written(_) | Outcome::Refreshed { .. } => Ok(()),
        }?)
    }

    /// `is_cancelled` is asked between batches, as DuckDB may have finished long before its rows are written.
    pub fn rows(&mut self, mut rows: Results, is_cancelled: &dyn Fn() -> Result<()>) -> Result<()> {
        let headings: Vec<Heading> = rows
            .fields
            .iter()
            .map(|field| Heading { name: field.name.clone(), type_name: field.type_name.clone() })
            .collect();
        if self.format != Format::Box {
            return self.paged(false, |output| output.stream(rows, &headings, is_cancelled));
        }
        let names: Vec<&str> = headings.iter().map(|heading| heading.name.as_str()).collect();
        if names == SHOW_CREATE_COLUMNS {
            let statements = engine::session::Table::of(rows)?.rows;
            let mut lines = statements.iter().filter_map(|row| row[1].as_deref()).flat_map(str::lines);
            return Ok(lines.try_for_each(|line| self.line(&super::printable(&line.replace('\t', "    "))))?);
        }
        if names == ["explain_key", "explain_value"] {
            return Ok(engine::session::Table::of(rows)?
                .rows
                .iter()
                .filter_map(|row| row[1].as_deref())
                .try_for_each(|plan| self.line(plan.trim_end()))?);
        }
        let (mut excerpt, mut last) = (Excerpt::new(self.most_rows), LastResult::new(headings.clone()));
        while let Some(batch) = rows.next_text(&[]).map_err(Error::typed_at(0))? {
            is_cancelled()?;
            for row in 0..batch.len() {
                excerpt.add(&|column| batch.get(row, column), headings.len(), batch.len() - row - 1);
                last.add(&|column| batch.get(row, column));
            }
        }
        self.last = Some(last);
        self.draw_result(&excerpt, &headings, self.width())
    }

    fn stream(&mut self, mut rows: Results, headings: &[Heading], is_cancelled: &dyn Fn() -> Result<()>) -> Result<()> {
        let as_json: Vec<bool> = headings.iter().map(|heading| self.format.is_json() && heading.is_nested()).collect();
        if self.target.is_terminal {
            (self.before_writing)();
        }
        let (null, out) = (self.null_text(), &mut self.target.writer);
        let mut streamer = Streamer::start(out, self.format, headings, self.has_header, &null)?;
        while let Some(batch) = rows.next_text(&as_json).map_err(Error::typed_at(0))? {
            is_cancelled()?;
            (0..batch.len()).try_for_each(|row| streamer.row(out, &|column| batch.get(row, column)))?;
        }
        Ok(streamer.finish(out).and_then(|()| out.flush())?)
    }

    pub(super) fn draw_result(&mut self, excerpt: &Excerpt, headings: &[Heading], width: Option<usize>) -> Result<()> {
        let text =
            excerpt.draw(headings, &self.null_text(), width, if self.has_header { 2 } else { 0 }, self.palette());
        let border = text.lines().next().unwrap_or_default().chars().count();
        let is_large = self.pager.is_exceeded_by(excerpt.shown_rows(), headings.len())
            || self.terminal_width().is_some_and(|width| border > width);
        self.paged(is_large, |output| Ok(output.line(&text)?))
    }

    pub fn grid(&mut self, grid @ Grid { headings, rows }: &Grid) -> io::Result<()> {
        if self.format == Format::Box {
            return self.line(&grid.excerpt().draw(headings, "", self.width(), 1, self.palette()));
        }
        (self.before_writing)();
        let (null, out) = (self.null_text(), &mut self.target.writer);
        let mut streamer = Streamer::start(out, self.format, headings, self.has_header, &null)?;
        rows.iter().try_for_each(|row| streamer.row(out, &|column| row[column].as_deref()))?;
        streamer.finish(out)?;
        out.flush()
    }
}
