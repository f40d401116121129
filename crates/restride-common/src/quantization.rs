//! Scales and zero points: which elements share one, and how they are stored.

use crate::{DataType, MemoryDesc};

/// What a [`Scale`] and a [`ZeroPoint`] have in common.
#[derive(Clone, Debug, PartialEq)]
pub struct QuantParam {
    value: Option<f64>,
    groups: Vec<(usize, usize)>,
    data_type: DataType,
    layout: Option<Box<MemoryDesc>>,
}

impl QuantParam {
    /// The value, if it comes from the host and not from a buffer.
    pub fn value(&self) -> Option<f64> {
        self.value
    }

    /// The dims that it varies on, as `(dim, group size)`.
    pub fn groups(&self) -> &[(usize, usize)] {
        &self.groups
    }

    /// The type of the values in its buffer.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The layout of its buffer, if that is not dense and row-major.
    pub fn layout(&self) -> Option<&MemoryDesc> {
        self.layout.as_deref()
    }
}

macro_rules! quant_param {
    ($(#[$doc:meta])* $name:ident, $host:ty, $default:ident) => {
        $(#[$doc])*
        ///
        /// Its buffer is dense and row-major over the dims that it varies on, unless it has a
        /// layout. Whether it fits the tensor is checked when a primitive is built.
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name(QuantParam);

        impl $name {
            /// One value for the whole tensor, given here. It needs no buffer.
            pub fn value(value: $host) -> Self {
                Self(QuantParam { value: Some(value.into()), ..Self::single().0 })
            }

            /// One value for the whole tensor, in a buffer.
            pub fn single() -> Self {
                Self::per_group(&[])
            }

            /// A value for each index of one dim.
            pub fn per_dim(dim: usize) -> Self {
                Self::per_dims(&[dim])
            }

            /// A value for each combination of indices of these dims.
            pub fn per_dims(dims: &[usize]) -> Self {
                Self::per_group(&dims.iter().map(|&dim| (dim, 1)).collect::<Vec<_>>())
            }

            /// A value for each group, given as `(dim, group size)` for every dim that it varies
            /// on: `[(0, 1), (1, 128)]` is per row and 128 columns. The last group may be partial.
            pub fn per_group(groups: &[(usize, usize)]) -> Self {
                let (groups, data_type) = (groups.to_vec(), DataType::$default);
                Self(QuantParam { value: None, groups, data_type, layout: None })
            }

            /// Sets the type of the values in the buffer.
            #[must_use]
            pub fn data_type(self, data_type: DataType) -> Self {
                Self(QuantParam { data_type, ..self.0 })
            }

            /// Sets the buffer's layout and type. `desc` has the tensor's rank, with the number of
            /// groups on each dim that this varies on and 1 on the others.
            #[must_use]
            pub fn layout(self, desc: &MemoryDesc) -> Self {
                let (data_type, layout) = (desc.data_type(), Some(Box::new(desc.clone())));
                Self(QuantParam { data_type, layout, ..self.0 })
            }
        }

        impl AsRef<QuantParam> for $name {
            fn as_ref(&self) -> &QuantParam {
                &self.0
            }
        }
    };
}

quant_param!(
    /// A scale, which multiplies a source and divides a destination. It is f32 by default, or f16,
    /// bf16, fp8 or e8m0.
    Scale, f32, F32
);
quant_param!(
    /// A zero point, which is taken from a source and added to a destination. It is s32 by
    /// default, or s8, u8, s4, u4 or a float type.
    ZeroPoint, i32, S32
);
