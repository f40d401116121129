//! The report for people.

use std::fmt::{self, Display, Formatter};

use super::report::{Advice, Check, DeviceReport, Report, RuntimeReport};

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { version, system, architecture, threads, runtimes } = self;
        writeln!(f, "restride {version} on {system}, {architecture}, with {threads} threads")?;
        runtimes.iter().try_for_each(|runtime| runtime.fmt(f))?;
        match self.is_healthy() {
            true => writeln!(f, "\nAll that was found works."),
            false => {
                writeln!(f, "\nSomething failed. Update its driver, or report it with this output.")
            }
        }
    }
}

impl Display for RuntimeReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = self.runtime;
        if let Some(Advice { problem, fix }) = &self.missing {
            writeln!(f, "\n{name}: not found, since {problem}\n  to get it: {fix}")?;
        }
        self.devices.iter().try_for_each(|device| device.fmt(f))?;
        for Advice { problem, fix } in &self.passed_over {
            writeln!(f, "\n{name}: a device is passed over, since {problem}\n  to do: {fix}")?;
        }
        self.fault.iter().try_for_each(|fault| writeln!(f, "\n{name}: FAULT: {fault}"))
    }
}

impl Display for DeviceReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n{}: {}\n  driver: {}", self.engine, self.name, self.driver)?;
        if let (Some(memory), Some(buffer)) = (self.memory_bytes, self.max_buffer_bytes) {
            let [memory, buffer] = [memory, buffer].map(|bytes| bytes as f64 / f64::from(1 << 30));
            writeln!(f, "  memory: {memory:.1} GiB, in buffers of up to {buffer:.1} GiB")?;
        }
        if !self.uses.is_empty() {
            writeln!(f, "  uses: {}", self.uses.join(", "))?;
        }
        for alike in self.declines.chunk_by(|x, y| x.reason == y.reason) {
            let features = Vec::from_iter(alike.iter().map(|declined| declined.feature.as_str()));
            writeln!(f, "  declines {}: {}", features.join(", "), alike[0].reason)?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "  note: {note}"))?;
        self.checks.iter().try_for_each(|check| writeln!(f, "  {check}"))?;
        self.fault.iter().try_for_each(|fault| writeln!(f, "  FAULT: {fault}"))
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:10} {}", self.name, self.status)?;
        if let Some(implementation) = &self.implementation {
            write!(f, " as {implementation}")?;
        }
        if let (Some(time), Some(fraction)) = (self.time_us, self.fraction) {
            write!(f, ", in {time:.0} us, at {fraction:.2} of copy speed")?;
        }
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}
