//! Builds a histogram kernel from the IR alone, and runs it on the first OpenCL device. Each
//! work-group counts in local memory, and then adds its counts to the global ones.

use restride_ir::symbolic::{Bits, Context, Element, Mask, Place, Requirement, SendPlan};
use restride_ir::{Builder, Conversion, Kernel, Param, Type, compile};
use restride_ocl::xpu::Arg;

const BINS: i64 = 256;
const BYTES_PER_THREAD: i64 = 16;
const LENGTHS: Requirement = Requirement { multiple: 1, least: 0, greatest: 1 << 30 };

/// There is a thread for each bin.
fn histogram() -> Result<Kernel, Box<dyn std::error::Error>> {
    let mut cx = Context::new(Builder::new("histogram", BINS as u32, 1 << 18));
    let [bytes, totals] = [false, true]
        .map(|writable| Place::Global(cx.builder.declare(Param::Buffers { count: 1, writable })));
    let (len, counts) = (cx.parameter(LENGTHS), Place::Local(cx.builder.local(4 * BINS as u32)));
    let own_bin = SendPlan::new(&cx, 32, &[Element::at(cx.thread(), Mask::always())]);
    own_bin.store(&mut cx, counts, &[vec![Bits::Zero]])?;
    cx.builder.barrier();

    let first = &(&cx.group() * BINS + &cx.thread()) * BYTES_PER_THREAD;
    let tile = (0..BYTES_PER_THREAD)
        .map(|at| Element::at(first.clone() + at, cx.less(&(first.clone() + at), &len)));
    let tile: Vec<Element> = tile.collect();
    for (byte, element) in SendPlan::new(&cx, 8, &tile).load(&mut cx, bytes).into_iter().zip(tile) {
        let (code, one) = (byte.code(&mut cx.builder, 8), cx.builder.int(Type::I32, 1));
        let code = cx.builder.convert(Conversion::ZeroExtend, Type::I64, code);
        let bin = Element::at(cx.symbol(code, (0, BINS - 1), false), element.mask);
        SendPlan::new(&cx, 32, &[bin]).add(&mut cx, counts, &[one]);
    }
    cx.builder.barrier();

    let count = own_bin.load(&mut cx, counts)[0].code(&mut cx.builder, 32);
    own_bin.add(&mut cx, totals, &[count]);
    Ok(cx.builder.finish())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let text = "the quick brown fox jumps over the lazy dog ".repeat(1000);
    let engine = restride_ocl::open(0)?;
    let kernel = engine.kernel(&compile(histogram()?, engine.info().features)?)?;

    let (stream, totals) = (engine.stream()?, engine.alloc(4 * BINS as u64)?);
    let len = text.len() as u64;
    let args = vec![
        Arg::Buffers(vec![engine.upload(text.as_bytes())?]),
        Arg::Buffers(vec![totals.clone()]),
        Arg::Scalar(len),
    ];
    // SAFETY: the kernel reads `len` bytes, and adds only to the bins.
    let launch = unsafe { kernel.bind(len.div_ceil((BINS * BYTES_PER_THREAD) as u64), args) }?;
    stream.launch(&launch)?;

    let mut words = [[0; 4]; BINS as usize];
    stream.read(&totals, 0, words.as_flattened_mut())?;
    for (byte, count) in (0..=u8::MAX).zip(words.map(u32::from_le_bytes)) {
        assert_eq!(count as usize, text.bytes().filter(|&other| other == byte).count());
        if count > 0 {
            println!("{:?} {count}", char::from(byte));
        }
    }
    Ok(())
}
