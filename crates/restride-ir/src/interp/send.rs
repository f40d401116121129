//! Memory messages, as the accesses of single threads.

use super::memory::Access;
use super::{Fault, FaultKind, Group};
use crate::ids::Value;
use crate::send::{Memory, SendKind, SendMessage, SendOp, Surface};

impl Group<'_, '_> {
    pub(super) fn send(
        &mut self,
        send: &SendMessage,
        results: &[Value],
        threads: &[usize],
    ) -> Result<(), Fault> {
        self.check_converged(send, threads)?;
        let (lanes, bytes) =
            (self.kernel.sub_group_size().unwrap_or(1) as usize, i64::from(send.bytes));
        for &thread in threads {
            results.iter().for_each(|&result| self.set(result, thread, 0));
            if send.mask.is_some_and(|mask| self.get(mask, thread) == 0) {
                continue;
            }
            let start = self.signed(send.offset, thread).wrapping_add(send.displacement);
            let lane = (thread % lanes) as i64;
            match &send.kind {
                SendKind::Scattered => {
                    self.access(send, results, thread, (start, 0..send.words()))?
                }
                SendKind::Block(_) if start % 16 != 0 => {
                    return Err(Fault::new(
                        FaultKind::Misaligned,
                        format!("a block starts at {start}"),
                    ));
                }
                SendKind::Block(_) => (0..send.words()).try_for_each(|at| {
                    let address = start.wrapping_add((at as i64 * lanes as i64 + lane) * bytes);
                    self.access(send, results, thread, (address, at..at + 1))
                })?,
                SendKind::Surface(surface) => {
                    let [width, height, pitch, x, y] =
                        surface.operands.map(|operand| self.signed(operand, thread));
                    check_surface(start, [width, height, pitch, x * bytes])?;
                    for at in 0..send.words() {
                        let (right, down) =
                            if surface.transposed { (at as i64, lane) } else { (lane, at as i64) };
                        let (column, row) = ((x + right) * bytes, y + down);
                        if (0..width).contains(&column) && (0..height).contains(&row) {
                            self.access(
                                send,
                                results,
                                thread,
                                (start.wrapping_add(row * pitch + column), at..at + 1),
                            )?;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn signed(&self, value: Value, thread: usize) -> i64 {
        self.kernel.type_of(value).signed(self.get(value, thread))
    }

    fn check_converged(&self, send: &SendMessage, threads: &[usize]) -> Result<(), Fault> {
        let (Memory::Global(buffer), Some(lanes)) = (send.memory, self.kernel.sub_group_size())
        else {
            return Ok(());
        };
        let more: &[Value] = match &send.kind {
            SendKind::Scattered => return Ok(()),
            SendKind::Block(_) => &[],
            SendKind::Surface(surface) => &surface.operands,
        };
        let shared: Vec<Value> = [buffer, send.offset]
            .into_iter()
            .chain(send.mask)
            .chain(more.iter().copied())
            .collect();
        for together in threads.chunk_by(|x, y| x / lanes as usize == y / lanes as usize) {
            let agree = |&value: &Value| {
                together
                    .iter()
                    .all(|&thread| self.get(value, thread) == self.get(value, together[0]))
            };
            if together.len() != lanes as usize || !shared.iter().all(agree) {
                let message =
                    format!("the sub-group of thread {} does not send as one", together[0]);
                return Err(Fault::new(FaultKind::DivergentMessage, message));
            }
        }
        Ok(())
    }

    /// One thread's access at an address, for these of its words.
    fn access(
        &mut self,
        send: &SendMessage,
        results: &[Value],
        thread: usize,
        (address, range): (i64, std::ops::Range<usize>),
    ) -> Result<(), Fault> {
        let mut words = [[0; 4]; 4];
        for (word, &value) in words.iter_mut().zip(send.data.get(range.clone()).unwrap_or_default())
        {
            *word = (self.get(value, thread) as u32).to_le_bytes();
        }
        let data = &mut words.as_flattened_mut()[..send.bytes.into()];
        let access = Access {
            thread: self.index * self.size as u64 + thread as u64,
            address,
            op: send.op,
            data,
        };
        match send.memory {
            Memory::Global(buffer) => {
                let buffer = self.get(buffer, thread);
                self.globals.access((buffer >> 32) as usize, buffer as u32, access)?;
            }
            Memory::Local(_) if send.op == SendOp::Prefetch => {}
            Memory::Local(local) => self.locals[local.index()].access(access)?,
        }
        for (&result, word) in results.get(range).unwrap_or_default().iter().zip(words) {
            self.set(result, thread, u32::from_le_bytes(word).into());
        }
        Ok(())
    }
}

fn check_surface(start: i64, [width, height, pitch, column]: [i64; 4]) -> Result<(), Fault> {
    let rules = [
        ("start", start, start % 64 == 0),
        ("width", width, (64..Surface::LIMIT).contains(&width) && width % 4 == 0),
        ("height", height, (1..Surface::LIMIT).contains(&height)),
        ("pitch", pitch, (width..Surface::LIMIT).contains(&pitch) && pitch % 16 == 0),
        ("first column's byte", column, column % 4 == 0),
    ];
    match rules.into_iter().find(|rule| !rule.2) {
        Some((name, value, _)) => {
            Err(Fault::new(FaultKind::Surface, format!("its {name} is {value}")))
        }
        None => Ok(()),
    }
}
