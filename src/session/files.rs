//! Makes the paths in a client's statements mean the client's files.
//!
//! The server's DuckDB can reach only the folders that the server was given. So the client itself opens any other file,
//! with its own rights, and the server reads or writes a copy in a folder that it keeps for this client. A definition
//! that outlasts its statement gets no copy, since the server must read its files by itself later.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use compiler::sql::{list, literal};
use compiler::syntax::{
    PathPlace, PathUse, Statement, Token, number_named_parameters, number_parameters, paths_in, route, tokens,
};
use db::{ErrorClass, Queryable, Value, params};
use engine::error::{Error, Result};
use serde_bytes::ByteBuf;

use super::channel::{PIECE, Request};
use super::served::Served;
use super::{Database, Session};

const ALLOW_PATH: &str = "start the server with --allow-path for that folder";

/// The files that a statement reads and writes through copies, by their absolute paths.
#[derive(Default)]
struct Copies {
    read: BTreeSet<PathBuf>,
    written: Vec<PathBuf>,
    /// Whether the server must have a folder for us even without a copy, so that DuckDB can say that it finds no file.
    needs_folder: bool,
}

impl Copies {
    fn is_empty(&self) -> bool {
        self.read.is_empty() && self.written.is_empty() && !self.needs_folder
    }
}

/// `None` for a URL, and where an address can stand, for that of a server.
fn absolute(path: &str, usage: PathUse) -> Option<PathBuf> {
    let path = path.strip_prefix("file://").unwrap_or(path);
    let is_address = usage == PathUse::Kept && path.split('/').next().is_some_and(|first| first.contains([':', '=']));
    if path.is_empty() || path.contains("://") || (is_address && !Path::new(path).exists()) {
        return None;
    }
    let in_home = Path::new(path).strip_prefix("~").ok().and_then(|rest| Some(dirs::home_dir()?.join(rest)));
    let whole = std::path::absolute(in_home.unwrap_or_else(|| path.into())).ok()?;
    // The file's own name stays, since its ending says what is in it.
    let folder = whole.ancestors().skip(1).find_map(|folder| Some((folder, folder.canonicalize().ok()?)));
    folder.and_then(|(folder, real)| Some(real.join(whole.strip_prefix(folder).ok()?)))
}

/// The path of a file's copy within the client's folder.
fn relative(path: &Path) -> PathBuf {
    path.components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

fn failure(verb: &str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::of_class(ErrorClass::Io, format!("cannot {verb} {}: {error}", path.display()))
}

/// Whether the server keeps the statement's text, and runs it again later.
fn is_kept(sql: &str) -> bool {
    match route(sql) {
        Ok(Statement::Schema(change)) => change.created.is_some_and(|created| created.kind != "table"),
        Ok(Statement::Read | Statement::Write(_) | Statement::Environment { .. }) => false,
        _ => true,
    }
}

impl Served {
    /// What the server is to use for a path, if that is another one. With `copies` it may get a copy.
    fn path_for(&self, path: &str, usage: PathUse, copies: Option<&mut Copies>) -> Result<Option<String>> {
        let Some(whole) = absolute(path, usage) else { return Ok(None) };
        let pattern = if whole.is_dir() { whole.join("**") } else { whole.clone() };
        let files = || self.connection.all::<String>("FROM glob($1)", &params![&*pattern.to_string_lossy()]);
        if usage == PathUse::ReadIfExists && files()?.is_empty() {
            return Ok(None);
        }
        // The server writes no file for a reader.
        let is_allowed = self.server.allowed_folders.iter().any(|folder| whole.starts_with(folder))
            && !(usage == PathUse::Write && matches!(self.database, Database::Served { read_only: true, .. }));
        let Some(copies) = copies.filter(|_| !is_allowed && usage != PathUse::Kept) else {
            let is_same = self.server.working_folder.join(path) == whole;
            return Ok((!is_same).then(|| whole.to_string_lossy().into_owned()));
        };
        match usage {
            PathUse::Write => copies.written.push(whole.clone()),
            // A pipe is no file to DuckDB's listing.
            _ if whole.exists() && !whole.is_dir() => drop(copies.read.insert(whole.clone())),
            _ => {
                copies.read.extend(files()?.into_iter().map(PathBuf::from));
                copies.needs_folder = true;
            }
        }
        Ok(Some(self.server.folder.join(relative(&whole)).to_string_lossy().into_owned()))
    }

    /// The statement as the server is to run it, if that is another one. Its parameters must be numbered.
    fn with_servers_paths(
        &self,
        sql: &str,
        parameters: &[Value],
        mut copies: Option<&mut Copies>,
    ) -> Result<Option<String>> {
        let (mut text, mut copied) = (String::new(), 0);
        for PathPlace { range, usage } in paths_in(sql, &self.server.readers) {
            let mut spelled = |path: &str| -> Result<Option<String>> {
                Ok(self.path_for(path, usage, copies.as_deref_mut())?.map(|path| literal(&path)))
            };
            let number = sql[range.clone()].strip_prefix('$').and_then(|number| number.parse::<usize>().ok());
            // The server checks paths before it runs a statement, so it takes none as a parameter.
            let new = match number.map(|number| parameters.get(number.wrapping_sub(1))) {
                Some(Some(Value::Text(path))) => spelled(path)?.or(Some(literal(path))),
                Some(Some(Value::List(items))) => {
                    let paths =
                        items.iter().filter_map(|item| if let Value::Text(path) = item { Some(path) } else { None });
                    let paths = paths.map(|path| Ok(spelled(path)?.unwrap_or_else(|| literal(path))));
                    let paths = paths.collect::<Result<Vec<String>>>()?;
                    (paths.len() == items.len()).then(|| format!("[{}]", list(paths, |path| path)))
                }
                Some(_) => None,
                None => {
                    let part = |own: Token| own.string().or(own.name()).unwrap_or(own.text.to_owned());
                    spelled(&tokens(&sql[range.clone()]).map(part).collect::<String>())?
                }
            };
            if let Some(new) = new {
                text.extend([&sql[copied..range.start], &new]);
                copied = range.end;
            }
        }
        Ok((copied > 0).then(|| text + &sql[copied..]))
    }

    /// Has `run` send a statement with the server's paths, and say whether it reads or writes copies.
    pub(super) fn with_own_files<T>(
        &mut self,
        sql: &str,
        parameters: Option<&[Value]>,
        run: impl FnOnce(&mut Self, String, Option<Vec<Value>>, bool) -> Result<T>,
    ) -> Result<T> {
        let (given, mut copies) = (parameters.unwrap_or_default(), Copies::default());
        let numbered = if given.is_empty() { sql.to_owned() } else { number_parameters(sql) };
        let may_copy = !paths_in(&numbered, &self.server.readers).is_empty() && !is_kept(sql);
        let Some(mut new) = self.with_servers_paths(&numbered, given, may_copy.then_some(&mut copies))? else {
            return run(self, sql.to_owned(), parameters.map(<[Value]>::to_vec), false);
        };
        let mut parameters = parameters.map(<[Value]>::to_vec);
        if !given.is_empty() {
            let (numbers, wanted) = (number_named_parameters(&new).1, number_named_parameters(&numbered).1.len());
            if wanted != given.len() {
                let message = format!("the statement has {wanted} parameters, and {} values were given", given.len());
                return Err(Error::of_class(ErrorClass::InvalidInput, message));
            }
            new = number_named_parameters(&new).0;
            let value = |number: &String| given.get(number.parse::<usize>().ok()?.checked_sub(1)?).cloned();
            parameters = Some(numbers.iter().filter_map(value).collect());
        }
        let mut has_run = false;
        let result = self.with_copies(sql, &copies, |own| {
            let result = run(own, new, parameters, !copies.is_empty());
            has_run = result.as_ref().is_err_and(|error| error.class() != ErrorClass::Permission);
            result
        });
        // On the file, DuckDB would meet the failure itself, and let nothing of the transaction commit.
        if result.is_err() && !has_run && self.state.transaction != Default::default() {
            self.start("SELECT error('a file could not be used')", None).ok();
        }
        result.map_err(Error::without_position)
    }

    fn with_copies<T>(&mut self, sql: &str, copies: &Copies, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if copies.is_empty() {
            return work(self);
        }
        let options = write_options(sql);
        check_copies_will_do(sql, copies, &options)?;
        let result = (|| {
            copies.read.iter().try_for_each(|path| self.upload(path))?;
            // This makes the folders above them.
            copies
                .written
                .iter()
                .map(PathBuf::as_path)
                .chain([Path::new("none")])
                .try_for_each(|path| self.copies_at(path).map(drop))?;
            let value = work(self)?;
            let empties = options.iter().any(|option| option == "overwrite");
            copies.written.iter().try_for_each(|target| self.fetch_written(target, empties)).map(|()| value)
        })();
        let removed = self.ask::<()>(&Request::RemoveFiles);
        result.and_then(|value| removed.map(|()| value))
    }

    /// No file is touched until all have arrived. With `empties`, the other files in a folder go.
    fn fetch_written(&mut self, target: &Path, empties: bool) -> Result<()> {
        let mut drafts = Vec::new();
        for file in self.copies_at(target)? {
            let path = Path::new("/").join(&file);
            if path.exists() && !path.is_file() {
                self.download(&file, &mut File::create(&path).map_err(failure("write", &path))?, &path)?;
                continue;
            }
            let (path, is_part) = (path.canonicalize().unwrap_or(path.clone()), path != target);
            let folder = path.parent().unwrap_or(&path);
            is_part.then(|| fs::create_dir_all(folder)).transpose().map_err(failure("write", &path))?;
            let draft = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder);
            let mut draft = draft.map_err(failure("write", &path))?;
            self.download(&file, draft.as_file_mut(), &path)?;
            drafts.push((draft.into_temp_path(), path));
        }
        for old in walkdir::WalkDir::new(target).min_depth(1).into_iter().flatten().filter(|_| empties) {
            if old.file_type().is_file() && drafts.iter().all(|(draft, _)| **draft != *old.path()) {
                fs::remove_file(old.path()).map_err(failure("remove", old.path()))?;
            }
        }
        drafts
            .into_iter()
            .try_for_each(|(draft, path)| draft.persist(&path).map_err(|own| failure("write", &path)(own.error)))
    }

    fn copies_at(&mut self, path: &Path) -> Result<Vec<PathBuf>> {
        self.ask(&Request::List(relative(path)))
    }

    fn upload(&mut self, path: &Path) -> Result<()> {
        let mut file = File::open(path).map_err(failure("read", path))?;
        loop {
            let mut piece = Vec::with_capacity(PIECE);
            let length = (&mut file).take(PIECE as u64).read_to_end(&mut piece).map_err(failure("read", path))?;
            self.connection.check_interrupt()?;
            self.ask::<()>(&Request::Upload(relative(path), piece.into()))?;
            if length < PIECE {
                return Ok(());
            }
        }
    }

    /// `name` is that of `target`.
    fn download(&mut self, copy: &Path, target: &mut File, name: &Path) -> Result<()> {
        for offset in (0..).step_by(PIECE) {
            self.connection.check_interrupt()?;
            let piece: ByteBuf = self.ask(&Request::Download(copy.to_owned(), offset))?;
            target.write_all(&piece).map_err(failure("write", name))?;
            if piece.len() < PIECE {
                break;
            }
        }
        Ok(())
    }
}

/// The words after the path that a statement writes, in lower case, but for those that are set to false.
fn write_options(sql: &str) -> Vec<String> {
    let target = paths_in(sql, &[]).into_iter().rfind(|place| place.usage == PathUse::Write);
    let words: Vec<Token> = tokens(&sql[target.map_or(sql.len(), |place| place.range.end)..]).collect();
    let is_option = |at: &usize| {
        let is_off = words.get(at + 1).is_some_and(|value| value.is_any(&["false", "0", "off"]));
        let depth: i32 = words[..*at].iter().map(|own| i32::from(own.is("(")) - i32::from(own.is(")"))).sum();
        depth == 1 && words[at - 1].is_any(&["(", ","]) && !is_off
    };
    (1..words.len()).filter(is_option).map(|at| words[at].text.to_ascii_lowercase()).collect()
}

/// Fails where a statement could tell the copies from the files.
fn check_copies_will_do(sql: &str, copies: &Copies, options: &[String]) -> Result<()> {
    let has = |words: &[&str]| {
        tokens(sql).any(|token| token.name().is_some_and(|name| words.contains(&&*name.to_lowercase())))
    };
    let shows_paths = ["filename", "file_name", "glob", "read_text", "read_blob", "last_modified"];
    if let Some(path) = copies.read.first().filter(|_| has(&shows_paths)) {
        let error = Error::new(format!("the server would read a copy of {}, under another name", path.display()));
        return Err(error.with_hint(ALLOW_PATH));
    }
    let has_files = |path: &&PathBuf| path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    let may_have_files = tokens(sql).next().is_some_and(|first| first.is("export"))
        || options.iter().any(|option| ["overwrite", "overwrite_or_ignore", "append"].contains(&option.as_str()));
    match copies.written.iter().find(has_files).filter(|_| !may_have_files) {
        Some(folder) => Err(Error::of_class(ErrorClass::Io, format!("the folder {} is not empty", folder.display()))
            .with_hint("empty it, or use OVERWRITE or APPEND")),
        None => Ok(()),
    }
}

impl Session {
    /// A definition whose relative paths mean the same to the server.
    pub fn anchored(&self, sql: &str) -> Result<String> {
        let Self::Served(own) = self else { return Ok(sql.to_owned()) };
        Ok(own.with_servers_paths(sql, &[], None)?.unwrap_or_else(|| sql.to_owned()))
    }

    /// Gives `work` the path under which this session's database finds the files that `pattern` names.
    pub fn reading_files<T>(&mut self, pattern: &str, work: impl FnOnce(&mut Self, String) -> Result<T>) -> Result<T> {
        let Self::Served(own) = self else { return work(self, pattern.to_owned()) };
        let mut copies = Copies::default();
        let path = own.path_for(pattern, PathUse::Read, Some(&mut copies))?.unwrap_or_else(|| pattern.to_owned());
        let uploaded = copies.read.iter().try_for_each(|path| own.upload(path));
        let result = uploaded.and_then(|()| own.copies_at("none".as_ref()).map(drop)).and_then(|()| work(self, path));
        self.remove_copies(result)
    }

    /// Gives `work` the path at which this session's database is to write the files that start with `target`'s name.
    pub(super) fn writing_files<T>(
        &mut self,
        target: &Path,
        work: impl FnOnce(&mut Self, PathBuf) -> Result<T>,
    ) -> Result<T> {
        const FOLDER: &str = "written";
        let Self::Served(own) = self else { return work(self, target.to_owned()) };
        let copy = Path::new(FOLDER).join(target.file_name().unwrap_or_default());
        let (path, made) = (own.server.folder.join(&copy), own.copies_at(&copy));
        let result = made.and_then(|_| work(self, path)).and_then(|value| {
            let Self::Served(own) = self else { return Ok(value) };
            for copy in own.copies_at(FOLDER.as_ref())? {
                let path = target.with_file_name(copy.file_name().unwrap_or_default());
                let mut file = File::create_new(&path).map_err(failure("write", &path))?;
                own.download(&copy, &mut file, &path)?;
                file.sync_all().map_err(failure("write", &path))?;
            }
            Ok(value)
        });
        self.remove_copies(result)
    }

    fn remove_copies<T>(&mut self, result: Result<T>) -> Result<T> {
        let removed = if let Self::Served(own) = self { own.ask(&Request::RemoveFiles) } else { Ok(()) };
        result.and_then(|value| removed.map(|()| value))
    }
}
