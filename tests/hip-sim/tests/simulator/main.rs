//! Tests of the simulator, and of AMD's lane header on it.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod suite;

fn main() {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    lanefuse_tests::run(suite::trials());
}
