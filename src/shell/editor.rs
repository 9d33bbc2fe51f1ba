//! The prompt: editing, colours and history.

use std::borrow::Cow;
use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use compiler::syntax::{Splitter, TokenKind, is_common_name, is_keyword, lex, may_hold_secret};
use db::library_version;
use engine::schedule::outlook;
use engine::session::Runner;
use engine::settings::own_settings;
use engine::transaction::TransactionStatus;
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context, Editor, ExternalPrinter, Helper};

use super::background::{Background, Printer};
use super::{Console, interrupt};
use crate::render::{Palette, printable};

pub fn highlighted(sql: &str, palette: Palette) -> String {
    let (mut painted, mut copied) = (String::new(), 0);
    for token in lex(sql) {
        painted += &sql[copied..token.start];
        painted += &match token.kind {
            TokenKind::Word if is_keyword(token.text) && !is_common_name(token.text) => palette.keyword(token.text),
            TokenKind::String => palette.good(token.text),
            TokenKind::Number => palette.constant(token.text),
            TokenKind::Comment => palette.dim(token.text),
            _ => token.text.to_owned(),
        };
        copied = token.end();
    }
    painted + &sql[copied..]
}

fn is_farewell(input: &str) -> bool {
    ["exit", "quit", "\\q"].contains(&input.trim().trim_end_matches(';').to_lowercase().as_str())
}

/// What was typed before a last line that asks for the editor, if there is such a line.
fn before_edit_command(input: &str) -> Option<&str> {
    let (draft, last) = input.trim_end().rsplit_once('\n').unwrap_or(("", input));
    [".edit", "\\e"].contains(&last.trim()).then_some(draft)
}

struct Assistant<'a> {
    console: &'a RefCell<&'a mut Console>,
    files: FilenameCompleter,
    palette: Palette,
}

impl Helper for Assistant<'_> {}

impl Hinter for Assistant<'_> {
    type Hint = String;
}

impl Validator for Assistant<'_> {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let reads_spark = self.console.borrow().session.reads_spark();
        let is_whole = Splitter::is_complete(context.input(), reads_spark)
            || is_farewell(context.input())
            || before_edit_command(context.input()).is_some();
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Highlighter for Assistant<'_> {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        match line.starts_with('.') {
            true => Cow::Owned(self.palette.accent(line)),
            false => Cow::Owned(highlighted(line, self.palette)),
        }
    }

    fn highlight_prompt<'b, 's: 'b, 'p: 'b>(&'s self, prompt: &'p str, _: bool) -> Cow<'b, str> {
        Cow::Owned(if prompt.ends_with("!> ") { self.palette.alarm(prompt) } else { self.palette.bold(prompt) })
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        self.palette.is_enabled() && kind != CmdKind::MoveCursor
    }
}

impl Completer for Assistant<'_> {
    type Candidate = Pair;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<Pair>)> {
        let in_string =
            lex(&line[..cursor]).last().is_some_and(|token| token.kind == TokenKind::String && !token.closed);
        let names_view = line.to_lowercase().starts_with("pragma refresh");
        if (in_string && !names_view)
            || [".read ", ".open ", ".output ", ".once ", ".cd ", ".shell "]
                .iter()
                .any(|command| line.starts_with(command))
            || line[..cursor].strip_prefix(".import ").is_some_and(|rest| !rest.contains(' '))
        {
            return self.files.complete_path(line, cursor);
        }
        let (start, words) = self.console.borrow_mut().completions(line, cursor);
        Ok((start, words.into_iter().map(|word| Pair { display: printable(&word), replacement: word }).collect()))
    }
}

fn history_file() -> Option<PathBuf> {
    let default = || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("openivm").join("history"));
    let path = std::env::var_os("OPENIVM_HISTORY").map(PathBuf::from).or_else(default)?;
    std::fs::create_dir_all(path.parent()?).ok().map(|()| path)
}

/// Reads and runs statements until the user leaves.
pub fn interact(console: &mut Console) -> Result<()> {
    let (palette, history) = (console.output.palette(), history_file());
    if !console.output.quiet {
        console.output.error_line(&format!(
            "openivm {} on DuckDB {}. Enter .help for commands.",
            env!("CARGO_PKG_VERSION"),
            library_version()
        ));
    }
    console.output.pager.is_at_prompt = true;
    let console = RefCell::new(console);
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .max_history_size(10_000)?
        .history_ignore_space(true)
        .build();
    let mut editor: Editor<Assistant, FileHistory> = Editor::with_config(config)?;
    editor.set_helper(Some(Assistant { console: &console, files: FilenameCompleter::new(), palette }));
    // There is no history file at first.
    let _ = history.as_ref().map(|path| editor.load_history(path));
    let mut printer = None;
    while console.borrow().quit.is_none() {
        let prompt = prompt(&mut console.borrow_mut());
        console.borrow_mut().let_schedules_run(|| {
            // It is made only when needed, since it changes how the editor waits for keys.
            printer.get_or_insert_with(|| printer_of(&mut editor)).clone()
        })?;
        let edited = std::mem::take(&mut console.borrow_mut().next_input);
        let input = match editor.readline_with_initial(&prompt, (&edited, "")) {
            Ok(input) if is_farewell(&input) => break,
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error.into()),
        };
        if !may_hold_secret(&input) && editor.add_history_entry(&input)? {
            // A shell without its history still works.
            let _ = history.as_ref().map(|path| editor.append_history(path));
        }
        interrupt::reset();
        let mut console = console.borrow_mut();
        console.background.iter().for_each(|background| background.hand_over(None));
        let (draft, edits) = before_edit_command(&input).map_or((input.as_str(), false), |draft| (draft, true));
        if !draft.trim().is_empty() && !draft.starts_with('.') {
            console.last_input = draft.to_owned();
        }
        if let Err(error) = if edits { console.edit() } else { console.run_script(None, &mut input.as_bytes()) } {
            console.report(&error);
        }
    }
    let mut console = console.borrow_mut();
    if console.session.transaction() != TransactionStatus::None {
        console.output.error_line("the open transaction was rolled back");
    }
    (console.had_error, console.background) = (false, None);
    Ok(())
}

fn printer_of(editor: &mut Editor<Assistant, FileHistory>) -> Printer {
    let mut above_prompt = editor.create_external_printer().ok();
    Arc::new(Mutex::new(move |line: String| {
        // A terminal that cannot do this goes without the news.
        let _ = above_prompt.as_mut().map(|printer| printer.print(line + "\n"));
    }))
}

impl Console {
    /// Until the user next says something, unless they have a transaction open.
    fn let_schedules_run(&mut self, printer: impl FnOnce() -> Printer) -> Result<()> {
        // A server runs them itself.
        let Some(session) = self.session.local().filter(|own| own.status() == TransactionStatus::None) else {
            return Ok(());
        };
        if self.background.is_none()
            && let Ok(outlook) = outlook(&mut session.caller())
            && !outlook.is_idle()
        {
            self.background = Some(Background::start(session, outlook, printer(), &self.output)?);
        }
        self.background.iter().for_each(|background| background.hand_over(Some(own_settings(session.link()))));
        Ok(())
    }
}

fn prompt(console: &mut Console) -> String {
    let mark = match console.session.transaction() {
        TransactionStatus::None => "",
        TransactionStatus::Open => "*",
        TransactionStatus::Failed => "!",
    };
    format!("{}{mark}> ", printable(&console.session.database_name().unwrap_or_default()))
}
