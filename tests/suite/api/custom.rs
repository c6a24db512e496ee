//! Kernels of one's own.

use lanefuse::{CustomKernel, DType, Device, KernelArg, Result, Tensor, bf16};

use crate::support::{assert_error, vector};

pub const GPU_TESTS: crate::Tests = tests![
    each_kind_of_argument_arrives,
    one_template_serves_several_types,
    template_arguments_may_be_the_sources_own_names,
    a_graph_keeps_the_kernel_and_its_tensors,
    every_documented_name_exists,
    faults_are_errors,
];
pub const CPU_TESTS: crate::Tests = tests![the_cpu_is_refused];

const ADD: &str = "
    template <class T>
    LF_DEVICE void add(const T* from, T* to, u32 len) {
        const u32 at = block_index() * 64 + thread_index();
        if (at < len) to[at] = from_f32<T>(to_f32(to[at]) + to_f32(from[at]));
    }";

fn launch(
    kernel: &CustomKernel,
    device: &Device,
    blocks: usize,
    args: &[KernelArg<'_>],
) -> Result<()> {
    // SAFETY: each kernel here stays within the tensors that its test gives it.
    unsafe { kernel.launch(device, blocks, args) }
}

fn each_kind_of_argument_arrives(device: &Device) -> Result<()> {
    let source = "\u{feff}LF_DEVICE void keep(u32 a, i64* to, i32 b, f32 c, u64 d, const u8* e, i64 f) {\r
        if (thread_index() == 0) to[0] = a, to[1] = b, to[2] = 2 * c, to[3] = d, to[4] = *e, to[5] = f;\r
    } // It ends without a new line.";
    let (bytes, mut to) =
        (Tensor::from_slice(device, &[1u8, 7], [2])?, Tensor::zeros(device, DType::I64, [7])?);
    let (second, rest) = (bytes.view().narrow(0, 1..)?, to.view_mut().narrow(0, 1..)?);
    let args = [
        u32::MAX.into(),
        rest.into(),
        (-2).into(),
        1.5f32.into(),
        (1u64 << 40).into(),
        second.into(),
        i64::MIN.into(),
    ];
    launch(&CustomKernel::new(source, "keep", 64), device, 1, &args)?;
    assert_eq!(to.to_vec::<i64>()?, [0, u32::MAX.into(), -2, 3, 1 << 40, 7, i64::MIN]);
    launch(&CustomKernel::new("LF_DEVICE void idle() {}", "idle", 1024), device, 1, &[])
}

fn one_template_serves_several_types(device: &Device) -> Result<()> {
    let add = CustomKernel::new(ADD, "add", 64);
    let (from, mut to) = (vector(device, &[2.0; 70])?, vector(device, &[1.0; 70])?);
    let halves = |value| Tensor::from_slice(device, &[bf16::from_f32(value); 3], [3]);
    let (from_halves, mut to_halves) = (halves(2.0)?, halves(1.0)?);
    for blocks in [0, 2, 2] {
        launch(&add, device, blocks, &[(&from).into(), (&mut to).into(), 70u32.into()])?;
        launch(
            &add,
            device,
            blocks,
            &[(&from_halves).into(), (&mut to_halves).into(), 3u32.into()],
        )?;
    }
    assert_eq!(to.to_vec::<f32>()?, [5.0; 70]);
    assert_eq!(to_halves.to_vec::<bf16>()?, [bf16::from_f32(5.0); 3]);
    Ok(())
}

fn template_arguments_may_be_the_sources_own_names(device: &Device) -> Result<()> {
    let source = "constexpr u32 SEVEN = 7;
        template <u32 N> LF_DEVICE void set(f32* x) { if (thread_index() == 0) *x = N; }";
    let mut x = vector(device, &[0.0])?;
    launch(&CustomKernel::new(source, "set<SEVEN>", 64), device, 1, &[(&mut x).into()])?;
    assert_eq!(x.to_vec::<f32>()?, [7.0]);
    Ok(())
}

fn a_graph_keeps_the_kernel_and_its_tensors(device: &Device) -> Result<()> {
    let (from, mut to) = (vector(device, &[2.0])?, vector(device, &[1.0])?);
    let args = [(&from).into(), (&mut to).into(), 1u32.into()];
    let graph = device.capture(|| launch(&CustomKernel::new(ADD, "add", 64), device, 1, &args))?;
    assert_eq!(to.to_vec::<f32>()?, [1.0]);
    drop(from);
    let _successor = vector(device, &[100.0])?;
    (0..3).try_for_each(|_| graph.replay())?;
    assert_eq!(to.to_vec::<f32>()?, [7.0]);
    Ok(())
}

/// They are public, so none may go.
fn every_documented_name_exists(device: &Device) -> Result<()> {
    let page = include_str!("../../../docs/kernels.md");
    let (_, tables) = page.split_once("## The lane header").expect("the page has that section");
    let cells = tables.lines().filter_map(|line| line.strip_prefix("| `")?.split(" | ").next());
    let names = cells.flat_map(|cell| cell.split('`').step_by(2)).filter(|it| !it.is_empty());
    let uses = names.map(|it| match it.split(['(', '<']).next().unwrap_or(it) {
        name if name.starts_with("LF_") => format!("#ifndef {name}\n#error {name}\n#endif\n"),
        name => format!("using lf::{name};\n"),
    });
    let source: String = uses.collect();
    assert!(source.contains("using lf::wave_sum;") && source.contains("LF_SHARED"), "{source}");
    // NVIDIA's compiler has a function of that name too.
    let idle = "LF_DEVICE void idle() { ballot(true); }";
    launch(&CustomKernel::new(idle.to_owned() + "\n" + &source, "idle", 64), device, 0, &[])
}

fn faults_are_errors(device: &Device) -> Result<()> {
    let (add, x) = (CustomKernel::new(ADD, "add", 64), vector(device, &[1.0])?);
    let broken = CustomKernel::new("\n\nLF_DEVICE void f() { no_such_name(); }", "f", 64);
    assert_error(launch(&broken, device, 1, &[]), &["no_such_name", "source"]);
    assert_error(
        launch(&add, device, 1, &[(&x).into(), (&x).into(), 1u32.into()]),
        &["cannot compile"],
    );
    assert_error(launch(&CustomKernel::new(ADD, "subtract", 64), device, 1, &[]), &["subtract"]);
    for threads in [0, 32, 1088] {
        assert_error(
            launch(&CustomKernel::new(ADD, "add", threads), device, 1, &[]),
            &["`threads`"],
        );
    }
    assert_error(launch(&add, device, usize::MAX, &[]), &["`blocks`"]);
    assert_error(launch(&add, device, 1, &[0u32; 65].map(Into::into)), &["`args`", "at most 64"]);
    assert_error(launch(&add, &device.new_stream()?, 1, &[(&x).into()]), &["`args`", "tensors on"]);
    Ok(())
}

fn the_cpu_is_refused(device: &Device) -> Result<()> {
    assert_error(
        launch(&CustomKernel::new(ADD, "add", 64), device, 1, &[]),
        &["`device`", "a GPU"],
    );
    Ok(())
}
