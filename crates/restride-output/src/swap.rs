//! Exchanges some files of a folder for new ones, so that a kill at any point loses nothing.
//!
//! The staging folder itself records how far the swap has come.
//!
//! | It has | Which means | So the next writer |
//! |---|---|---|
//! | only `new` | the folder is untouched | discards it |
//! | `leaving` | old files are moving there | moves them back |
//! | `left` | all old files are out, and those of `new` are moving in | moves the rest in |

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::access::set_permissions;
use crate::{is_real_folder, is_taken};

pub(crate) const NEW: &str = "new";
const LEAVING: &str = "leaving";
const LEFT: &str = "left";

/// Ranks a file by its path within the folder. Files of a higher rank leave earlier and arrive later,
/// so a file that a reader needs first is there only while all of a lower rank belong to it.
pub type Order<'a> = &'a dyn Fn(&Path) -> u8;

pub(crate) struct Swap<'a> {
    pub(crate) staging: &'a Path,
    pub(crate) folder: &'a Path,
    pub(crate) order: Order<'a>,
}

/// Why a swap failed, and what became of the folder.
pub(crate) enum Failure {
    /// The folder is as it was.
    Undone(io::Error),
    /// Undoing failed too, so the staging folder has files that must not be discarded.
    Stuck(io::Error),
}

/// A change that has been made, and may have to be undone.
enum Change {
    Renamed { from: PathBuf, to: PathBuf },
    MadeFolder(PathBuf),
}

impl Swap<'_> {
    /// Moves the files `old` out of the folder, and then all that is staged into it.
    pub(crate) fn run(&self, old: Vec<PathBuf>) -> Result<(), Failure> {
        let mut changes = Vec::new();
        let Err(error) = self.exchange(old, &mut changes) else { return Ok(()) };
        // Going back through the same states keeps the table above true.
        let undone = changes.into_iter().rev().try_for_each(|change| match change {
            Change::Renamed { from, to } => fs::rename(to, from),
            Change::MadeFolder(path) => fs::remove_dir(path),
        });
        Err(if undone.is_ok() { Failure::Undone(error) } else { Failure::Stuck(error) })
    }

    fn exchange(&self, mut old: Vec<PathBuf>, changes: &mut Vec<Change>) -> io::Result<()> {
        let leaving = self.staging.join(LEAVING);
        fs::create_dir(&leaving)?;
        old.sort_by_key(|file| std::cmp::Reverse((self.order)(file)));
        for file in &old {
            move_file(file, self.folder, &leaving, changes)?;
        }
        rename(leaving, self.staging.join(LEFT), changes)?;
        self.move_in(&self.staging.join(NEW), changes)
    }

    /// Finishes or undoes a swap that was cut short, if there is one.
    pub(crate) fn recover(&self) -> io::Result<()> {
        waiting_tree(self.staging).map_or(Ok(()), |tree| self.move_in(&tree, &mut Vec::new()))
    }

    fn move_in(&self, tree: &Path, changes: &mut Vec<Change>) -> io::Result<()> {
        let mut files = files_in(tree)?;
        files.sort_by_key(|file| (self.order)(file));
        files.iter().try_for_each(|file| move_file(file, tree, self.folder, changes))
    }
}

/// The part of a staging folder whose files belong in the output, after a swap that was cut short.
pub(crate) fn waiting_tree(staging: &Path) -> Option<PathBuf> {
    let tree = staging.join(if is_taken(&staging.join(LEFT)) { NEW } else { LEAVING });
    (is_real_folder(staging) && is_real_folder(&tree)).then_some(tree)
}

/// The files and links in a folder and its subfolders, relative to it.
pub(crate) fn files_in(tree: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(tree).sort_by_file_name() {
        let entry = entry?;
        if !entry.file_type().is_dir() {
            files.extend(entry.path().strip_prefix(tree).map(Path::to_owned));
        }
    }
    Ok(files)
}

/// Moves `file` from one tree to the same place in another. It never replaces anything there.
fn move_file(file: &Path, from: &Path, to: &Path, changes: &mut Vec<Change>) -> io::Result<()> {
    let in_the_way = |path: &Path| {
        let problem = format!("{} is in the way of {}", path.display(), from.join(file).display());
        io::Error::new(io::ErrorKind::AlreadyExists, problem)
    };
    let mut subfolder = PathBuf::new();
    for part in file.parent().into_iter().flatten() {
        subfolder.push(part);
        let needed = to.join(&subfolder);
        if !is_taken(&needed) {
            fs::create_dir(&needed)?;
            changes.push(Change::MadeFolder(needed.clone()));
            set_permissions(&needed, from.join(&subfolder).metadata()?.permissions())?;
        } else if !is_real_folder(&needed) {
            return Err(in_the_way(&needed));
        }
    }
    if is_taken(&to.join(file)) {
        return Err(in_the_way(&to.join(file)));
    }
    rename(from.join(file), to.join(file), changes)
}

fn rename(from: PathBuf, to: PathBuf, changes: &mut Vec<Change>) -> io::Result<()> {
    fs::rename(&from, &to)?;
    changes.push(Change::Renamed { from, to });
    Ok(())
}
