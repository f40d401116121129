//! The driver's objects, and running the commands that a list has put off.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::ptr::null;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Instant;

use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_CPU, Device};
use opencl3::kernel::{Kernel, set_kernel_arg};
use opencl3::program::Program;
use restride_ze::ffi::{ZE_RESULT_ERROR_DEVICE_LOST, ZE_RESULT_SUCCESS};

use crate::awkward::Way;

pub(crate) struct OpenCl {
    pub(crate) device: Device,
    pub(crate) context: Context,
    queue: CommandQueue,
    started: Instant,
}

pub(crate) static OPENCL: LazyLock<Option<OpenCl>> = LazyLock::new(|| {
    let platforms = opencl3::platform::get_platforms().ok()?;
    let intel = platforms
        .into_iter()
        .filter(|platform| platform.vendor().is_ok_and(|vendor| vendor.contains("Intel")));
    let device = Device::new(
        intel
            .flat_map(|platform| platform.get_devices(CL_DEVICE_TYPE_CPU).unwrap_or_default())
            .next()?,
    );
    let context = Context::from_device(&device).ok()?;
    #[allow(deprecated, reason = "its successor needs a feature that the workspace leaves off")]
    let queue = CommandQueue::create_default(&context, 0).ok()?;
    Some(OpenCl { device, context, queue, started: Instant::now() })
});

pub(crate) fn opencl() -> &'static OpenCl {
    OPENCL.as_ref().expect("zeInit succeeded")
}

#[derive(Clone)]
pub(crate) enum Argument {
    Bytes(Vec<u8>),
    Memory(usize),
}

pub(crate) enum Command {
    Copy { to: usize, from: usize, bytes: usize },
    Fill { to: usize, byte: u8, bytes: usize },
    Launch { kernel: usize, args: Vec<Argument>, threads: usize, group_size: usize },
    Wait(usize),
    Signal(usize),
}

pub(crate) enum Object {
    /// With how its driver is awkward.
    Context(Option<Way>),
    EventPool,
    Memory(usize),
    /// Each command comes with the objects that must outlive it.
    List(VecDeque<(Command, Vec<usize>)>),
    /// The list that signals it, and the time at which that did.
    Event(Option<usize>, Option<u64>),
    Module(Program),
    Log(String),
    Kernel {
        kernel: Kernel,
        args: Vec<Argument>,
        group_size: usize,
    },
}

pub(crate) struct State {
    /// Each object with its parent, by its handle. An allocation's handle is its address.
    pub(crate) objects: BTreeMap<usize, (usize, Object)>,
    pub(crate) failure: Option<(u64, u32)>,
    pub(crate) is_stalled: bool,
    handles: usize,
}

pub(crate) fn lock() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(State {
        objects: BTreeMap::new(),
        failure: None,
        is_stalled: false,
        handles: 0,
    });
    STATE.lock().expect("a panic aborts")
}

/// Runs a call, unless it is the one to fail. A lost device forgets its unfinished work.
pub(crate) fn call(body: impl FnOnce(&mut State) -> Result<(), u32>) -> u32 {
    let mut state = lock();
    match state.failure.take() {
        Some((0, status)) => {
            for (_, object) in
                state.objects.values_mut().filter(|_| status == ZE_RESULT_ERROR_DEVICE_LOST)
            {
                match object {
                    Object::List(commands) => commands.clear(),
                    Object::Event(Some(_), time) => *time = Some(0),
                    _ => {}
                }
            }
            return status;
        }
        later => state.failure = later.map(|(skipped, status)| (skipped - 1, status)),
    }
    body(&mut state).err().unwrap_or(ZE_RESULT_SUCCESS)
}

impl State {
    /// The loader peeks at what a handle points to, so each is the address of some zeros.
    pub(crate) fn add(&mut self, parent: usize, object: Object) -> usize {
        static ZEROS: [u64; 1 << 20] = [0; 1 << 20];
        loop {
            self.handles = (self.handles + 1) % ZEROS.len();
            let handle = std::ptr::from_ref(&ZEROS[self.handles]) as usize;
            if let std::collections::btree_map::Entry::Vacant(free) = self.objects.entry(handle) {
                free.insert((parent, object));
                return handle;
            }
        }
    }

    pub(crate) fn get(&mut self, handle: usize) -> &mut Object {
        &mut self.objects.get_mut(&handle).expect("an object is used after it was destroyed").1
    }

    /// How the driver of an object's context is awkward.
    pub(crate) fn way_of(&self, handle: usize) -> Option<Way> {
        match self.objects.get(&handle)? {
            (_, Object::Context(way)) => *way,
            (parent, _) => self.way_of(*parent),
        }
    }

    pub(crate) fn remove(&mut self, handle: usize) -> Object {
        for (parent, object) in self.objects.values() {
            assert!(*parent != handle, "an object is destroyed before what was made from it");
            let is_used = matches!(object, Object::List(commands) if commands.iter().any(|command| command.1.contains(&handle)));
            assert!(!is_used, "an object is destroyed while a command still needs it");
        }
        let (_, object) = self.objects.remove(&handle).expect("an object is destroyed twice");
        assert!(
            !matches!(&object, Object::List(commands) if !commands.is_empty()),
            "a list is destroyed with work in it"
        );
        object
    }

    /// The allocation that holds an address, after checking that `bytes` fit there.
    pub(crate) fn allocation(&self, address: usize, bytes: usize) -> Option<usize> {
        let (&start, &(_, Object::Memory(len))) = self.objects.range(..=address).next_back()?
        else {
            return None;
        };
        assert!(
            address >= start + len || address + bytes <= start + len,
            "a command leaves its allocation"
        );
        (address < start + len).then_some(start)
    }

    pub(crate) fn append(&mut self, list: usize, command: Command, uses: Vec<usize>) {
        let is_backwards = self.way_of(list) == Some(Way::NoOrder);
        let Object::List(commands) = self.get(list) else { panic!("this is no list") };
        commands.insert(if is_backwards { 0 } else { commands.len() }, (command, uses));
    }

    /// Runs a list's commands, up to the one that signals `until`.
    pub(crate) fn run(&mut self, list: usize, until: Option<usize>) {
        while let Object::List(commands) = self.get(list)
            && let Some((command, _)) = commands.pop_front()
        {
            match command {
                // SAFETY: the application vouches for its own memory, and allocations were checked.
                Command::Copy { to, from, bytes } => unsafe {
                    std::ptr::copy(from as *const u8, to as *mut u8, bytes)
                },
                // SAFETY: as above.
                Command::Fill { to, byte, bytes } => unsafe {
                    std::ptr::write_bytes(to as *mut u8, byte, bytes)
                },
                Command::Launch { kernel, args, threads, group_size } => {
                    self.launch(kernel, &args, threads, group_size)
                }
                Command::Wait(event) => _ = self.reach(event),
                Command::Signal(event) => {
                    *self.get(event) = Object::Event(
                        Some(list),
                        Some(opencl().started.elapsed().as_nanos() as u64),
                    );
                    if until == Some(event) {
                        return;
                    }
                }
            }
        }
    }

    /// Runs what an event waits for, and gives its time.
    pub(crate) fn reach(&mut self, event: usize) -> u64 {
        if let Object::Event(Some(list), None) = *self.get(event) {
            self.run(list, Some(event));
        }
        let Object::Event(_, Some(time)) = *self.get(event) else {
            panic!("nothing signals this event")
        };
        time
    }

    fn launch(&mut self, kernel: usize, args: &[Argument], threads: usize, group_size: usize) {
        let Object::Kernel { kernel, .. } = self.get(kernel) else { panic!("this is no kernel") };
        // SAFETY: the application vouches for its kernel, whose memory is still allocated.
        unsafe {
            for (index, arg) in (0..).zip(args) {
                let set = match *arg {
                    Argument::Bytes(ref bytes) => {
                        set_kernel_arg(kernel.get(), index, bytes.len(), bytes.as_ptr().cast())
                    }
                    Argument::Memory(address) => opencl3::kernel::set_kernel_arg_svm_pointer(
                        kernel.get(),
                        index,
                        address as *const c_void,
                    ),
                };
                set.expect("an argument does not fit its kernel");
            }
            let event = opencl().queue.enqueue_nd_range_kernel(
                kernel.get(),
                1,
                null(),
                &threads,
                &group_size,
                &[],
            );
            event.and_then(|event| event.wait()).expect("a launch does not fit its kernel");
        }
    }
}
