//! The local sockets, by which commands, Python and the library reach a served file.
//!
//! They are in a folder beside the file, and have the file's owner, group and permissions. So the system itself lets
//! only those connect who may open the file, and no password is needed.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use engine::database::{address_file, with_suffix};
use engine::session::Session;
use serde::{Deserialize, Serialize};

/// The system takes no longer path for a socket.
const LONGEST_PATH: usize = 100;

/// What a visitor may do. Each has a socket of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rights {
    Read,
    Write,
    /// Those of the user that runs the server.
    Operate,
}

impl Rights {
    pub const ALL: [Self; 3] = [Self::Operate, Self::Write, Self::Read];

    fn socket_name(self) -> &'static str {
        ["read", "write", "operate"][self as usize]
    }
}

/// A program that has connected, and what the server has for it.
pub struct Visit<'a> {
    pub stream: UnixStream,
    pub session: Session,
    pub rights: Rights,
    /// For the copies of its files. It goes when the visit ends.
    pub folder: PathBuf,
    /// Those whose files the server reads and writes itself.
    pub allowed_folders: &'a [PathBuf],
    /// How long it may sit in a transaction. Zero is no limit.
    pub idle_limit: Duration,
    /// For how long the server has been stopping, if it is.
    pub stopping_for: &'a (dyn Fn() -> Option<Duration> + Sync),
    /// Is told of a failure after which DuckDB may refuse all work.
    pub on_failure: &'a dyn Fn(&engine::error::Error),
}

fn folder_of(database: &Path) -> PathBuf {
    with_suffix(&address_file(database), ".d")
}

/// Gives `use_path` a path to a socket that is short enough, whatever its folder is called.
fn by_short_path<T>(folder: &Path, rights: Rights, use_path: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = folder.join(rights.socket_name());
    if path.as_os_str().len() <= LONGEST_PATH {
        return use_path(&path);
    }
    let folder = File::open(folder)?;
    use_path(format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), rights.socket_name()).as_ref())
}

pub fn connect(database: &Path, rights: Rights) -> io::Result<UnixStream> {
    by_short_path(&folder_of(database), rights, |path| UnixStream::connect(path))
}

/// The folder, for as long as the server lives.
pub struct Sockets {
    database: PathBuf,
    folder: PathBuf,
    /// Each visitor has a folder in it.
    pub files: PathBuf,
}

impl Sockets {
    /// The caller must hold the database, so that what is left in the folder is a killed server's.
    pub fn listen(database: &Path) -> io::Result<(Self, Vec<(Rights, UnixListener)>)> {
        let folder = folder_of(database);
        fs::remove_dir_all(&folder).ok();
        // No one can get in before each socket has its permissions.
        let private = |path: &Path| DirBuilder::new().mode(0o700).create(path);
        private(&folder)?;
        let own = Self { database: database.to_owned(), files: folder.join("files"), folder };
        private(&own.files)?;
        let listen = |rights| Ok((rights, by_short_path(&own.folder, rights, |path| UnixListener::bind(path))?));
        let listeners = Rights::ALL.into_iter().map(listen).collect::<io::Result<_>>()?;
        own.follow_permissions()?;
        fs::set_permissions(&own.folder, Permissions::from_mode(0o755)).map(|()| (own, listeners))
    }

    /// Gives the sockets the permissions that the file has now. To connect, one needs the right to write a socket.
    pub fn follow_permissions(&self) -> io::Result<()> {
        let file = fs::metadata(&self.database)?;
        let may_read = file.mode() >> 1 & 0o222;
        for (rights, mode) in
            [(Rights::Operate, 0o200), (Rights::Write, may_read & file.mode()), (Rights::Read, may_read)]
        {
            let path = self.folder.join(rights.socket_name());
            if rights != Rights::Operate {
                chown(&path, Some(file.uid()), None).ok();
                chown(&path, None, Some(file.gid())).ok();
            }
            // Under another group, neither the file's rights for its group nor those for others mean the same people.
            let for_others = if mode & 0o022 == 0o022 { 0o222 } else { 0o200 };
            let kept = if fs::metadata(&path)?.gid() == file.gid() { 0o222 } else { for_others };
            fs::set_permissions(path, Permissions::from_mode(mode & kept))?;
        }
        Ok(())
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        // What is left is ignored, and goes when the next server starts.
        fs::remove_dir_all(&self.folder).ok();
    }
}
