//! The description of what an engine runs on.

/// What an engine runs on.
#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) engine_name: String,
    pub(crate) name: String,
    pub(crate) driver: String,
    pub(crate) is_gpu: bool,
    pub(crate) keeps_subnormals: bool,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) max_buffer_bytes: Option<u64>,
}

impl Device {
    pub(crate) fn host(engine_name: &str) -> Self {
        Self {
            engine_name: engine_name.into(),
            name: "host processor".into(),
            driver: "built in".into(),
            is_gpu: false,
            keeps_subnormals: true,
            memory_bytes: None,
            max_buffer_bytes: None,
        }
    }

    /// The name with which [`Engine::open`](crate::Engine::open) opens it, such as `opencl:0`.
    pub fn engine_name(&self) -> &str {
        &self.engine_name
    }

    /// The hardware's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The driver's name and version.
    pub fn driver(&self) -> &str {
        &self.driver
    }

    /// Whether it is a real GPU.
    pub fn is_gpu(&self) -> bool {
        self.is_gpu
    }

    /// Whether its hardware keeps subnormal floats. The results are the same if not, but data near
    /// the subnormals is slower.
    pub fn keeps_subnormals(&self) -> bool {
        self.keeps_subnormals
    }

    /// The size of its memory, unless that is the host's.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.memory_bytes
    }

    /// The size of its largest buffer, unless only the host's memory limits that.
    pub fn max_buffer_bytes(&self) -> Option<u64> {
        self.max_buffer_bytes
    }
}
