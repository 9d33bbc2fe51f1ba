//! Keeps `man/` and `completions/` in step with the command line. `OPENIVM_RECORD=1 cargo test` writes them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::CommandFactory;
use clap_complete::Shell;

use super::args::Arguments;
use super::completion_script;

fn files_in(folder: &Path) -> BTreeMap<PathBuf, String> {
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files.map(|path| (path.file_name().unwrap().into(), std::fs::read_to_string(&path).unwrap())).collect()
}

fn check(folder: &str, generate: impl Fn(&Path)) {
    let (fresh, committed) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    generate(fresh.path());
    if std::env::var_os("OPENIVM_RECORD").is_some() {
        std::fs::create_dir_all(&committed).unwrap();
        generate(&committed);
    }
    assert!(files_in(fresh.path()) == files_in(&committed), "{folder}/ is stale: run OPENIVM_RECORD=1 cargo test");
}

#[test]
fn manual_pages_are_current() {
    check("man", |folder| clap_mangen::generate_to(Arguments::command(), folder).unwrap());
}

#[test]
fn completion_scripts_are_current() {
    check("completions", |folder| {
        for (shell, name) in [(Shell::Bash, "openivm.bash"), (Shell::Zsh, "_openivm"), (Shell::Fish, "openivm.fish")] {
            std::fs::write(folder.join(name), completion_script(shell)).unwrap();
        }
    });
}
