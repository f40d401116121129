//! Tensors that are written in place, in files that appear when all are done.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use restride::{DataType, DisplayDims, Error, ErrorKind, Result};
use restride_output::{Access, Cancellation, Lock, StagedFiles, Target};

use crate::file::invalid;
use crate::location::{Format, Location};
use crate::new_file::NewFile;
use crate::npy;
use crate::safetensors::Entry;
use crate::tensor::byte_count;
use crate::update::Update;

/// Each lock is an open file, and macOS allows a process only 256 of those.
const MOST_LOCKS: usize = 64;

/// The choices for a [`Draft`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DraftOptions {
    access: Access,
    cancellation: Cancellation,
}

impl DraftOptions {
    /// Names an input. As with `cp`, a new file is then open to nobody who may not use that input,
    /// and a file that is replaced keeps its permissions.
    pub fn made_from(mut self, input: &Location) -> Self {
        self.access.limit_to(&input.path);
        self
    }

    /// Lets another thread remove the unfinished files. [`Draft::finish`] then fails.
    pub fn cancellation(self, cancellation: &Cancellation) -> Self {
        Self { cancellation: cancellation.clone(), ..self }
    }
}

/// Arrays of zeros in mapped files, to be filled. No file changes unless it is finished, so an output
/// may also be an input.
pub struct Draft {
    // The outputs are unmapped before their staged files are removed, as Windows requires.
    outputs: Vec<Output>,
    staged_files: StagedFiles,
    options: DraftOptions,
}

/// One file of a draft.
struct Output {
    file: NewFile,
    slots: Vec<Slot>,
    /// A safetensors file has one, since it keeps its other tensors.
    update: Option<Update>,
}

/// Where an array is in its file.
struct Slot {
    /// The array's place among all that the draft was given.
    position: usize,
    range: Range<usize>,
}

/// A row-major array that is to be written.
struct Array<'a> {
    position: usize,
    location: &'a Location,
    data_type: DataType,
    shape: &'a [usize],
    len: usize,
}

impl Draft {
    /// Makes room for row-major arrays of these types and shapes. A type that a format lacks is
    /// stored as unsigned integers. The other tensors of an existing safetensors file are kept, even
    /// those that another process adds meanwhile.
    pub fn new<'a>(
        arrays: impl IntoIterator<Item = (&'a Location, DataType, &'a [usize])>,
    ) -> Result<Self> {
        Self::with_options(arrays, DraftOptions::default())
    }

    /// As [`Self::new`], with choices.
    pub fn with_options<'a>(
        arrays: impl IntoIterator<Item = (&'a Location, DataType, &'a [usize])>,
        options: DraftOptions,
    ) -> Result<Self> {
        let mut by_target = BTreeMap::<Target, Vec<Array<'_>>>::new();
        for (position, (location, data_type, shape)) in arrays.into_iter().enumerate() {
            let len = byte_count(data_type, shape).ok_or_else(|| {
                let problem = format!("{data_type} {} is too large", DisplayDims(shape));
                Error::new(ErrorKind::SizeOverflow, location, problem, "check the shape")
            })?;
            location.check_name()?;
            let array = Array { position, location, data_type, shape, len };
            by_target.entry(Target::new(&location.path)?).or_default().push(array);
        }
        let mut staged_files = StagedFiles::new(&options.cancellation);
        let outputs =
            by_target.into_iter().map(|(target, arrays)| match arrays[0].location.format {
                Format::Safetensors(_) => Output::of_tensors(target, &arrays, &mut staged_files),
                Format::Gguf(_) => Err(invalid(
                    &arrays[0].location.path,
                    "is a GGUF file, which is only written as a whole model",
                    "use FILE.npy or FILE.safetensors:NAME, or convert a model",
                )),
                Format::Npy | Format::Raw => {
                    Output::of_one_array(&target, &arrays, &mut staged_files)
                }
            });
        Ok(Self { outputs: outputs.collect::<Result<_>>()?, staged_files, options })
    }

    /// The little-endian bytes of each array, in the order in which they were given.
    pub fn arrays(&mut self) -> Vec<&mut [u8]> {
        let mut by_position = BTreeMap::new();
        for Output { file, slots, .. } in &mut self.outputs {
            slots.sort_by_key(|slot| (slot.range.start, slot.range.end));
            let mut rest = &mut file.bytes[..];
            for slot in slots.iter().rev() {
                let (before, own) = rest.split_at_mut(slot.range.start);
                by_position.insert(slot.position, &mut own[..slot.range.len()]);
                rest = before;
            }
        }
        by_position.into_values().collect()
    }

    /// Waits until all files are on the disk, and then gives them their names. On Windows, a tensor
    /// that was read from one of them has to be dropped first.
    pub fn finish(self) -> Result<()> {
        let cancellation = self.options.cancellation.clone();
        cancellation.check()?;
        // A cancellation takes the staged files away, and is then the cause of any other error.
        self.place().or_else(|error| cancellation.check().and(Err(error)))
    }

    fn place(mut self) -> Result<()> {
        let mut saved = Vec::new();
        let mut updates = Vec::new();
        for Output { file, update, .. } in self.outputs.drain(..) {
            match update {
                Some(update) => updates.push((update, file)),
                None => saved.extend(file.save()?),
            }
        }
        // All files are placed together, unless that would take too many locks.
        while !saved.is_empty() || !updates.is_empty() {
            let batch = updates.split_off(updates.len().saturating_sub(MOST_LOCKS));
            let paths = batch.iter().filter_map(|(update, _)| update.path());
            let _locks = Lock::for_updating(paths, &self.options.cancellation)?;
            for (update, file) in batch {
                saved.extend(update.complete(file, &mut self.staged_files)?.save()?);
            }
            // The owner of a file that exists has chosen its permissions.
            let unlimited = Access::default();
            let files = saved.drain(..).map(|file| {
                let access = if file.replaces_a_file() { &unlimited } else { &self.options.access };
                (file, access)
            });
            self.staged_files.place(&Vec::from_iter(files))?;
        }
        Ok(())
    }
}

impl Output {
    /// A safetensors file.
    fn of_tensors(
        target: Target,
        arrays: &[Array<'_>],
        staged_files: &mut StagedFiles,
    ) -> Result<Self> {
        let path = &arrays[0].location.path;
        let mut names = HashSet::new();
        let mut entries = Vec::new();
        for Array { location, data_type, shape, .. } in arrays {
            let Format::Safetensors(Some(name)) = &location.format else {
                return Err(invalid(path, "has no tensor name", format!("write {location}:NAME")));
            };
            if !names.insert(name) {
                return Err(named_twice(location));
            }
            entries.push(Entry::of(path, name, *data_type, shape)?);
        }
        let (update, file) = Update::start(path, target, entries, staged_files)?;
        let slots = arrays.iter().zip(update.ranges());
        let slots =
            slots.map(|(array, range)| Slot { position: array.position, range: range.clone() });
        Ok(Self { file, slots: slots.collect(), update: Some(update) })
    }

    /// A `.npy` or raw file.
    fn of_one_array(
        target: &Target,
        arrays: &[Array<'_>],
        staged_files: &mut StagedFiles,
    ) -> Result<Self> {
        let [array] = arrays else { return Err(named_twice(arrays[1].location)) };
        let path = &array.location.path;
        let header = match array.location.format {
            Format::Npy if array.shape.len() > npy::MOST_AXES => {
                let problem = format!("cannot have {} axes", array.shape.len());
                let fix = format!("merge them into at most {}", npy::MOST_AXES);
                return Err(invalid(path, problem, fix));
            }
            Format::Npy => npy::header(array.data_type, array.shape),
            _ => Vec::new(),
        };
        let range = header.len()..header.len() + array.len;
        let mut file = NewFile::new(path, target, range.end, staged_files)?;
        file.bytes[..range.start].copy_from_slice(&header);
        Ok(Self { file, slots: vec![Slot { position: array.position, range }], update: None })
    }
}

fn named_twice(location: &Location) -> Error {
    let fix = "give each output its own name";
    Error::new(ErrorKind::InvalidArgument, location, "is named for two outputs", fix)
}

impl std::fmt::Debug for Draft {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Draft").field("files", &self.outputs.len()).finish()
    }
}

#[test]
fn an_array_has_no_more_axes_than_numpy_reads() {
    let folder = tempfile::tempdir().unwrap();
    let file = Location::new(folder.path().join("x.npy"));
    assert!(file.write(DataType::U8, &[1; 65], &[7]).unwrap_err().problem().contains("65 axes"));
    file.write(DataType::U8, &[1; 64], &[7]).unwrap();
    assert_eq!(file.read(None).unwrap().bytes(), [7]);
}

impl Location {
    /// Writes a row-major array, as a [`Draft`] does.
    pub fn write(&self, data_type: DataType, shape: &[usize], bytes: &[u8]) -> Result<()> {
        if byte_count(data_type, shape) != Some(bytes.len()) {
            let problem =
                format!("cannot be {data_type} {} from {} bytes", DisplayDims(shape), bytes.len());
            let fix = "give exactly the array's bytes";
            return Err(Error::new(ErrorKind::BufferSize, self, problem, fix));
        }
        let mut draft = Draft::new([(self, data_type, shape)])?;
        draft.arrays()[0].copy_from_slice(bytes);
        draft.finish()
    }
}
