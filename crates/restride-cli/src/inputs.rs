//! Reads the files that a command names, and checks that each holds what it is said to.

use std::path::Path;

use restride::{DataType, DisplayDims, Error, ErrorKind, MemoryDesc, Result};
use restride_bench::parse_dims;
use restride_formats::{DraftOptions, Location, Reader, Tensor, physical_shape};

/// What the command line says about one source.
pub(crate) struct Source<'a> {
    pub(crate) path: &'a Path,
    pub(crate) data_type: Option<&'a str>,
    pub(crate) tag: Option<&'a str>,
    pub(crate) dims: Option<&'a str>,
}

/// The files that one command has read.
#[derive(Default)]
pub(crate) struct Inputs {
    reader: Reader,
    locations: Vec<Location>,
}

impl Inputs {
    /// Reads a source, and works out which tensor it is.
    pub(crate) fn source(&mut self, source: &Source<'_>) -> Result<(Tensor, MemoryDesc)> {
        let location = Location::new(source.path);
        let is_described = source.dims.is_some() && source.data_type.is_some();
        if location.is_raw() && !is_described && (source.path.is_file() || source.path == "-") {
            location.check_name()?;
            let problem = "is neither .npy nor .safetensors, so it is read as raw bytes";
            let fix = "give --dims and --sdt, or save it in one of those formats";
            return Err(Error::new(ErrorKind::MissingArgument, location, problem, fix));
        }
        let tensor = self.read(&location, source.data_type.map(str::parse).transpose()?)?;
        let dims = source.dims.map(parse_dims).transpose()?;
        let desc = tensor
            .describe(source.tag, dims.as_deref())
            .map_err(|error| error.within(&location))?;
        Ok((tensor, desc))
    }

    /// Reads the integers of an index, whose type and length the file itself must tell.
    pub(crate) fn index(&mut self, path: &Path) -> Result<(Tensor, MemoryDesc)> {
        let location = Location::new(path);
        if location.is_raw() && (path.is_file() || path == "-") {
            let problem = "is neither .npy nor .safetensors, so it does not tell its type";
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                location,
                problem,
                "save it in one of those",
            ));
        }
        self.source(&Source { path, data_type: None, tag: None, dims: None })
    }

    /// Reads a file whose type and dims follow from the rest of the command.
    pub(crate) fn described(&mut self, path: &Path, desc: &MemoryDesc) -> Result<Tensor> {
        let location = Location::new(path);
        // No option has said that this file is raw bytes, so only its name can.
        location.check_name()?;
        let tensor = self.read(&location, Some(desc.data_type()))?;
        tensor.check_holds(desc).map_err(|error| error.within(location))?;
        Ok(tensor)
    }

    /// Reads scales, zero points or an operand for the source `src`.
    ///
    /// Here an axis of size 1 says along which dim the values are shared, so a row is no column.
    pub(crate) fn parameter(
        &mut self,
        path: &Path,
        desc: &MemoryDesc,
        src: &MemoryDesc,
    ) -> Result<Tensor> {
        let tensor = self.described(path, desc)?;
        let Some(shape) = tensor.shape().filter(|shape| shape.len() > 1) else { return Ok(tensor) };
        // NumPy's `keepdims` on the source's array gives the axes in that array's order.
        let like_src = src.nearest_tag().order().iter().map(|&dim| desc.dims()[dim]).collect();
        let meant = [desc.dims().to_vec(), physical_shape(desc), like_src];
        if meant
            .iter()
            .any(|meant| has_only_more_ones(meant, shape) || has_only_more_ones(shape, meant))
        {
            return Ok(tensor);
        }
        let problem = format!(
            "has the shape {}, but the attribute reads {} for a source of {}",
            DisplayDims(shape),
            DisplayDims(desc.dims()),
            DisplayDims(src.dims())
        );
        let fix = "name the dims that the values vary along, or save them in that shape";
        Err(Error::new(ErrorKind::DimsMismatch, path.display(), problem, fix))
    }

    /// Lets go of the files, and gives the choices for outputs that are made from them.
    pub(crate) fn into_draft_options(self) -> DraftOptions {
        self.locations.iter().fold(DraftOptions::default(), DraftOptions::made_from)
    }

    fn read(&mut self, location: &Location, data_type: Option<DataType>) -> Result<Tensor> {
        self.locations.push(location.clone());
        self.reader.read(location, data_type)
    }
}

/// Whether `longer` is `shorter` with some axes of size 1 put in, or with none.
fn has_only_more_ones(longer: &[usize], shorter: &[usize]) -> bool {
    let mut rest = shorter.iter().peekable();
    longer.iter().all(|size| rest.next_if_eq(&size).is_some() || *size == 1)
        && rest.next().is_none()
}
