//! The messages between a program and the server that holds its file. Each is one value in MessagePack.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use db::{DbError, ErrorClass, Field, Value};
use duckdb::arrow::array::{RecordBatch, RecordBatchReader};
use duckdb::arrow::datatypes::SchemaRef;
use duckdb::arrow::error::ArrowError;
use engine::error::{Error, Notice, Result};
use engine::inspect::Subscription;
use engine::refresh::{Attempt, RefreshOptions};
use engine::session::Outcome;
use engine::transaction::TransactionStatus;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

use super::calls::{Call, DECLARED};

/// Counts the changes of the messages that [`DECLARED`] does not show, such as a new field of a report.
const REVISION: u32 = 1;

/// How often a side that waits looks for an interrupt, or whether the server is stopping.
pub const POLL: Duration = Duration::from_millis(20);

/// About so many bytes of rows or of a file go in one message.
pub const PIECE: usize = 1 << 20;

/// The first message of each side. It must stay a string, so that any two releases can tell each other apart.
pub fn version() -> String {
    let mut hasher = DefaultHasher::new();
    (REVISION, DECLARED.split_whitespace().collect::<String>()).hash(&mut hasher);
    format!(
        "openivm {} ({:08x}) with DuckDB {}",
        env!("CARGO_PKG_VERSION"),
        hasher.finish() as u32,
        db::library_version()
    )
}

/// The server's second message.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    /// Where it keeps the copies of this client's files.
    pub folder: PathBuf,
    pub allowed_folders: Vec<PathBuf>,
    pub working_folder: PathBuf,
    /// The table functions whose first argument names files.
    pub readers: Vec<String>,
}

/// Each but the last two is answered by [`Response::Done`].
#[derive(Serialize, Deserialize)]
pub enum Request {
    Call(Call),
    /// Gives a [`Ran`]. With `is_whole`, the statement ends before the answer.
    Run {
        sql: String,
        parameters: Option<Vec<Value>>,
        has_frames: bool,
        is_whole: bool,
    },
    /// Gives the next [`Chunks`] of the last statement.
    Fetch,
    Refresh(Vec<String>, RefreshOptions),
    /// Gives [`Rows`], and where they end.
    ReadFeed(String, Subscription),
    /// Adds to a file in the client's folder. These paths are relative to that.
    Upload(PathBuf, ByteBuf),
    /// Gives the paths of the files at or beneath one.
    List(PathBuf),
    /// Gives a piece of a file, from an offset on.
    Download(PathBuf, u64),
    RemoveFiles,
    /// Answers [`Response::NeedsFrame`].
    Frame(std::result::Result<Option<Frame>, String>),
    /// It can come at any time.
    Cancel,
}

#[derive(Serialize, Deserialize)]
pub enum Response {
    /// With the request's value, encoded.
    Done(Result<ByteBuf>, State),
    Attempt(Box<Attempt>),
    NeedsFrame(String),
    /// Why the server ends the session.
    Ended(Error),
}

/// What a client must know of its session between requests.
#[derive(Default, Serialize, Deserialize)]
pub struct State {
    pub transaction: TransactionStatus,
    pub reads_spark: bool,
    pub notices: Vec<Notice>,
}

#[derive(Serialize, Deserialize)]
pub enum Ran {
    Rows(Rows),
    Other(Box<Outcome<'static>>),
}

#[derive(Serialize, Deserialize)]
pub struct Rows {
    pub fields: Vec<Field>,
    /// The settings by which its values are spelled.
    pub settings: Vec<(String, String)>,
    pub first: Chunks,
}

#[derive(Serialize, Deserialize)]
pub struct Chunks {
    pub packed: Vec<ByteBuf>,
    /// Whether more follow, or why they cannot.
    pub rest: std::result::Result<bool, DbError>,
}

/// A data frame, which travels in Arrow's stream format.
pub struct Frame(pub SchemaRef, pub Vec<RecordBatch>);

impl Frame {
    pub fn read(batches: impl RecordBatchReader) -> std::result::Result<Self, ArrowError> {
        Ok(Self(batches.schema(), batches.collect::<std::result::Result<_, _>>()?))
    }
}

impl Serialize for Frame {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let write = |batches: &[RecordBatch]| {
            let mut writer = StreamWriter::try_new(Vec::new(), &self.0)?;
            batches.iter().try_for_each(|batch| writer.write(batch))?;
            writer.into_inner().map(ByteBuf::from)
        };
        // MessagePack takes no more than 4 GB in one piece.
        let parts = self.1.chunks(1).chain(self.1.is_empty().then_some(&[][..])).map(write);
        parts.collect::<std::result::Result<Vec<_>, _>>().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Frame {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let read = |part: ByteBuf| Self::read(StreamReader::try_new(&part[..], None)?);
        let parts = Vec::<ByteBuf>::deserialize(deserializer)?.into_iter().map(read);
        let joined = parts.reduce(|all, next| {
            let mut all = all?;
            all.1.extend(next?.1);
            Ok(all)
        });
        joined.ok_or_else(|| serde::de::Error::invalid_length(0, &"a part"))?.map_err(serde::de::Error::custom)
    }
}

pub fn encoded(value: &impl Serialize) -> Result<Vec<u8>> {
    rmp_serde::to_vec(value)
        .map_err(|error| Error::of_class(ErrorClass::InvalidInput, format!("cannot send it: {error}")))
}

pub fn decoded<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| Error::new(format!("cannot read what the server sent: {error}")))
}

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&encoded(message).map_err(io::Error::other)?)
}

/// The side of a socket from which messages are read.
pub struct Inbox(BufReader<UnixStream>);

/// Calls its function at each [`POLL`] without a byte.
struct Waiting<'a>(&'a mut BufReader<UnixStream>, &'a mut dyn FnMut() -> io::Result<()>);

impl Read for Waiting<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                    self.1()?
                }
                read => return read,
            }
        }
    }
}

impl Inbox {
    pub fn of(stream: &UnixStream) -> io::Result<Self> {
        stream.set_read_timeout(Some(POLL))?;
        Ok(Self(BufReader::with_capacity(1 << 16, stream.try_clone()?)))
    }

    /// An error of `meanwhile` ends the wait, and leaves the inbox of no more use.
    pub fn receive<T: DeserializeOwned>(&mut self, meanwhile: &mut dyn FnMut() -> io::Result<()>) -> io::Result<T> {
        rmp_serde::from_read(Waiting(&mut self.0, meanwhile)).map_err(io::Error::other)
    }
}
