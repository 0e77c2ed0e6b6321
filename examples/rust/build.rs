//! Compiles kgen's header to an object file that exports its functions.

use std::{env, process::Command};

const HEADER: &str = "out/kernels/tuned/sm_75.h";

fn main() {
    let cuda = env::var("CUDA_HOME").unwrap_or("/usr/local/cuda".into());
    let object = format!("{}/kernels.o", env::var("OUT_DIR").unwrap());
    let status = Command::new("cc")
        .args(["-O2", "-fPIC", "-DKGEN_API=", &format!("-I{cuda}/include")])
        .args(["-c", "-x", "c", HEADER, "-o", &object])
        .status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "this needs `cc`, cuda.h and `kgen build kernels.toml --header`"
    );
    println!("cargo:rerun-if-changed={HEADER}");
    println!("cargo:rerun-if-env-changed=CUDA_HOME");
    println!("cargo:rustc-link-search={cuda}/lib64/stubs");
    println!("cargo:rustc-link-arg={object}");
    println!("cargo:rustc-link-arg=-lcuda");
    println!("cargo:rustc-link-arg=-lc");
}
