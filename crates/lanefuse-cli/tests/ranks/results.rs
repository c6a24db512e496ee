//! Several ranks take the steps that one would.

use std::fs;

use crate::run::Site;

/// Only the order of the sums differs, and AdamW carries that on from step to step.
const ROUNDING: f64 = 1e-4;
const RUN: &str = "--precision f32 --validation 300 --validate-every 3";

pub fn ranks_give_the_losses_of_one(site: &Site) {
    site.train_alone(&format!("{RUN} --steps 6 --out one --batch 6"));
    let losses = site.column("one", "loss");
    assert!(losses[5] < 0.9 * losses[0], "it has not learnt: {losses:?}");
    for (ranks, split) in [(1, "--batch 6"), (2, "--batch 1 --accumulate 3"), (3, "--batch 2")] {
        for zero in [0, 1] {
            let out = format!("{ranks}-{zero}");
            site.train(ranks, &format!("{RUN} --steps 6 --out {out} {split} --zero {zero}"))
                .succeeds();
            site.assert_close(&out, "one", ROUNDING);
        }
    }
}

/// The sum of two is the same in any order, and without clipping the norm has no say. So the working
/// copy's rounding, the norms' f32 table and the skipped steps must all come out bit for bit.
pub fn shards_change_nothing_in_16_bits(site: &Site) {
    for precision in ["bf16", "f16"] {
        let run = format!("--precision {precision} --clip 0 --batch 1 --resume");
        let [whole, shards] = ["whole", "shards"].map(|it| format!("{precision}-{it}"));
        site.train(2, &format!("{run} --out {whole} --steps 6")).succeeds();
        for steps in [3, 6] {
            site.train(2, &format!("{run} --out {shards} --steps {steps} --zero 1")).succeeds();
        }
        site.assert_close(&shards, &whole, 1e-6);
        let [a, b] =
            [whole, shards].map(|it| fs::read(site.path(&it).join("checkpoint.safetensors")));
        assert!(a.unwrap() == b.unwrap(), "the checkpoints differ in {precision}");
    }
}

/// Three ranks do not divide a step of 4 windows, so there some passes have room to spare.
pub fn a_checkpoint_resumes_on_other_ranks(site: &Site) {
    site.train_alone(&format!("{RUN} --steps 12 --out one --batch 4"));
    let moved = format!("{RUN} --out moved --resume");
    site.train(2, &format!("{moved} --steps 3 --batch 2 --zero 1")).succeeds();
    let notes = site.train(3, &format!("{moved} --steps 6")).succeeds();
    assert!(notes.contains("a step has 4 windows, as before"), "{notes}");
    site.train(2, &format!("{moved} --steps 9 --batch 1 --zero 0")).succeeds();
    site.train_alone(&format!("{moved} --steps 12"));
    site.assert_close("moved", "one", ROUNDING);

    let notes = site.train(3, &format!("{moved} --steps 13 --batch 1 --accumulate 1")).succeeds();
    assert!(notes.contains("a step has 3 windows, where it had 4"), "{notes}");
    assert_eq!(site.column("moved", "tokens")[12], f64::from((12 * 4 + 3) * 16));
}

pub fn rank_0_alone_speaks(site: &Site) {
    let output = site.train(3, "--out run --steps 2 --batch 1 --sample Zebra").succeeds();
    for words in
        ["parameters in", "each of 3 ranks", "[2/2] loss", "the model after 2 steps", "Zebra"]
    {
        assert_eq!(output.matches(words).count(), 1, "{words:?} in:\n{output}");
    }
    assert_eq!(site.steps_logged("run"), 2);
    let names = fs::read_dir(site.path("run")).unwrap().map(|it| it.unwrap().file_name());
    assert!(names.filter(|it| it.as_encoded_bytes().starts_with(b".")).eq([".lock"]));
}
