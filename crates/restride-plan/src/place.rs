//! Moves a plan's operands within their buffers: by a known amount, or by a position that is read
//! when it runs.

use restride_common::{Error, ErrorKind, MemoryDesc, Result, Slide};

use crate::{BufferArg, Plan, Role, check};

/// Where a plan's sliding destinations are.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// The buffer that holds it, as a position in [`Plan::buffers`].
    pub buffer: usize,
    /// Unless it is from 0 up to below this, nothing is written.
    pub count: i64,
}

impl Plan {
    /// Makes destinations slide. Each comes with its number. They share one position, which becomes
    /// the last of [`Plan::buffers`], so one call names them all.
    pub fn sliding(mut self, slides: &[(usize, Slide)]) -> Result<Self> {
        let Some((_, first)) = slides.first() else { return Ok(self) };
        let refusal =
            |problem: String, fix| Error::new(ErrorKind::InvalidArgument, "slide", problem, fix);
        if self.position.is_some() {
            return Err(refusal("is for a plan that slides already".into(), "give all at once"));
        }
        let (mut count, dsts) = (i64::MAX, self.buffers.clone());
        let src_count = dsts.iter().take_while(|arg| matches!(arg.role, Role::Src(_))).count();
        for (dst, slide) in slides {
            let name = Role::Dst(*dst).name(self.primitive);
            let at = Some(src_count.saturating_add(*dst))
                .filter(|&at| dsts.get(at).is_some_and(|arg| arg.role == Role::Dst(*dst)));
            let at = at.ok_or_else(|| {
                refusal(format!("is for {name}, which is not there"), "count from 0")
            })?;
            let (ours, shared) = (slide.type_of_position(), first.type_of_position());
            if ours != shared {
                let problem = format!("of {name} has an {ours} position, but another has {shared}");
                return Err(refusal(problem, "give all one type, since they share it"));
            }
            let (positions, step) =
                slide.positions(&dsts[at].desc).map_err(|error| error.within(&name))?;
            check::destination(&name, slide.whole())?;
            count = count.min(positions as i64);
            (self.buffers[at].desc, self.buffers[at].step) = (slide.whole().clone(), step as i64);
        }
        self.position = Some(Position { buffer: self.buffers.len(), count });
        self.buffers.push(BufferArg::new(
            Role::Position,
            MemoryDesc::row_major(&[], first.type_of_position())?,
        ));
        Ok(self)
    }

    /// The plan for buffers whose contents each start this many bytes in.
    #[doc(hidden)]
    pub fn with_leads(&self, leads: &[u64]) -> Result<Self> {
        crate::buffers::check_count("leads", leads.len(), self.buffers.len())?;
        let elements =
            self.buffers.iter().zip(leads).map(|(BufferArg { role, desc, .. }, lead)| {
                let bits = u64::from(desc.data_type().bits());
                (lead * 8 % bits == 0).then_some((lead * 8 / bits) as i64).ok_or_else(|| {
                    let (ty, size) = (desc.data_type(), bits / 8);
                    let problem = format!("starts {} bytes into an element of {ty}", lead % size);
                    let fix = format!("wrap it at a multiple of {size} bytes");
                    Error::new(ErrorKind::InvalidArgument, role.name(self.primitive), problem, fix)
                })
            });
        let elements: Vec<i64> = elements.collect::<Result<_>>()?;
        let mut plan = self.moved(|buffer| elements[buffer]);
        for (arg, elements) in plan.buffers.iter_mut().zip(elements) {
            arg.desc = arg.desc.shifted(elements as isize)?;
        }
        Ok(plan)
    }

    fn moved(&self, elements: impl Fn(usize) -> i64) -> Self {
        let mut plan = self.clone();
        for piece in &mut plan.pieces {
            piece.spare_nibble = piece.spare_nibble.map(|at| at + elements(piece.dst.buffer));
            for operand in piece.inputs.iter_mut().chain([&mut piece.dst]) {
                operand.mapping.base += elements(operand.buffer);
            }
        }
        plan
    }
}
