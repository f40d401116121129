//! Who may use an output: nobody who could not use its sources, or the file that it replaces.

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File, Metadata};
use std::io;
use std::path::Path;

use crate::Durability;

const OWNER: u32 = 0o700;
const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;

/// Limits on what an output's group and other users may do with it. Its owner is never limited.
///
/// Within these limits, a new file has what the umask allows, and a file that replaces another has
/// that one's permissions. On Windows, an output has what its folder hands down.
#[derive(Clone, Debug, Default)]
pub struct Access {
    limits: BTreeSet<Limit>,
}

/// The permission bits of a source, and the group that they are about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Limit {
    mode: u32,
    group: u32,
}

impl Limit {
    #[cfg(unix)]
    fn of(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self { mode: metadata.mode(), group: metadata.gid() }
    }

    #[cfg(not(unix))]
    fn of(_: &Metadata) -> Self {
        Self { mode: OWNER | GROUP | OTHERS, group: 0 }
    }

    /// The bits that an output of the group `group` may have.
    #[cfg(unix)]
    fn allowed(self, group: u32) -> u32 {
        if group == self.group {
            return OWNER | (self.mode & (GROUP | OTHERS));
        }
        // Its group is other people, so they get only what the source gives to everyone.
        let everyone = (self.mode >> 3) & self.mode & OTHERS;
        OWNER | (everyone << 3) | everyone
    }
}

impl Access {
    /// For the owner alone.
    pub fn private() -> Self {
        Self { limits: [Limit { mode: OWNER, group: 0 }].into() }
    }

    /// Allows no more than this file or folder does. A pipe or a missing file sets no limit.
    pub fn limit_to(&mut self, source: &Path) {
        let metadata = source.metadata().ok();
        let metadata = metadata.filter(|metadata| metadata.is_file() || metadata.is_dir());
        self.limits.extend(metadata.as_ref().map(Limit::of));
    }

    /// Allows nothing to those who cannot enter this folder, and so cannot reach a source in it.
    pub fn limit_to_visitors_of(&mut self, folder: &Path) {
        const ENTER: u32 = 0o111;
        if let Ok(metadata) = folder.metadata() {
            let limit = Limit::of(&metadata);
            let classes = [GROUP, OTHERS].into_iter();
            let mode = classes.filter(|class| limit.mode & class & ENTER != 0).sum();
            self.limits.insert(Limit { mode, ..limit });
        }
    }

    /// Gives a staged file its permissions, and makes it as durable as it is to be.
    pub(crate) fn seal_file(
        &self,
        staged: &Path,
        replaced: &Path,
        durability: Durability,
    ) -> io::Result<()> {
        let file = File::options().write(true).open(staged)?;
        let replaced = replaced.metadata().ok().filter(Metadata::is_file);
        self.apply(staged, replaced.as_ref())?;
        match durability {
            Durability::Flushed => file.sync_all(),
            Durability::Unflushed => Ok(()),
        }
    }

    /// Sets the permissions of a staged file or folder.
    #[cfg(unix)]
    pub(crate) fn apply(&self, staged: &Path, replaced: Option<&Metadata>) -> io::Result<()> {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
        const EVERY_CLASS: u32 = OWNER | GROUP | OTHERS;

        if let Some(replaced) = replaced {
            // Only root may give a file away, and only a member may give it to a group. If the
            // group cannot be kept, the limit below keeps the new group out.
            let _ = chown(staged, Some(replaced.uid()), Some(replaced.gid()))
                .or_else(|_| chown(staged, None, Some(replaced.gid())));
        }
        let own = staged.metadata()?;
        let limits = self.limits.iter().copied().chain(replaced.map(Limit::of));
        let start = replaced.unwrap_or(&own).mode() & EVERY_CLASS;
        let wanted = limits.fold(start, |mode, limit| mode & limit.allowed(own.gid()));
        if wanted == own.mode() & EVERY_CLASS {
            return Ok(());
        }
        // A folder keeps the bit that hands its group down.
        let mode = (own.mode() & !EVERY_CLASS) | wanted;
        set_permissions(staged, PermissionsExt::from_mode(mode))
    }

    #[cfg(not(unix))]
    pub(crate) fn apply(&self, _: &Path, _: Option<&Metadata>) -> io::Result<()> {
        Ok(())
    }
}

/// Says which other users can change a file or folder, if any can. Root does not count.
#[cfg(unix)]
pub fn other_writers(metadata: &Metadata) -> Option<&'static str> {
    use std::os::unix::fs::MetadataExt;
    const WRITE: u32 = 0o222;
    if ![0, rustix::process::geteuid().as_raw()].contains(&metadata.uid()) {
        Some("the user who owns it")
    } else if metadata.mode() & WRITE & OTHERS != 0 {
        Some("all users")
    } else if metadata.mode() & WRITE & GROUP != 0 {
        Some("the users of its group")
    } else {
        None
    }
}

/// Windows has lists of users in place of permission bits, and those are not read.
#[cfg(not(unix))]
pub fn other_writers(_: &Metadata) -> Option<&'static str> {
    None
}

/// Makes folders that only their owner may enter.
pub fn private_folder() -> DirBuilder {
    #[cfg_attr(not(unix), expect(unused_mut, reason = "only Unix has a mode to set"))]
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, OWNER);
    builder
}

/// Sets the permissions of something that this process made, where the file system has any.
pub(crate) fn set_permissions(path: &Path, permissions: std::fs::Permissions) -> io::Result<()> {
    use io::ErrorKind::{PermissionDenied, Unsupported};
    match std::fs::set_permissions(path, permissions) {
        // FAT and some network drives refuse, since the mount fixes each file's permissions.
        Err(error) if matches!(error.kind(), PermissionDenied | Unsupported) => Ok(()),
        set => set,
    }
}
