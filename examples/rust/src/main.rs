//! Runs an RMS norm on the GPU, and checks it. docs/hosts.md says how to build this.

use std::ffi::{c_char, c_void, CStr};
use std::ptr::null_mut;

type Handle = *mut c_void;

extern "C" {
    fn kernels_sm_75_load(module: *mut Handle) -> *const c_char;
    fn kernels_sm_75_unload(module: Handle);
    fn kernels_sm_75_workspace_rms_norm(
        x: Handle,
        eps: f32,
        y: Handle,
        rows: i64,
        cols: i64,
        workspace_bytes: *mut usize,
    ) -> *const c_char;
    fn kernels_sm_75_run_rms_norm(
        module: Handle,
        stream: Handle,
        x: Handle,
        eps: f32,
        y: Handle,
        rows: i64,
        cols: i64,
        workspace: Handle,
        workspace_bytes: usize,
    ) -> *const c_char;

    fn cuInit(flags: u32) -> i32;
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32) -> i32;
    fn cuCtxSetCurrent(context: Handle) -> i32;
    fn cuMemAlloc_v2(address: *mut Handle, bytes: usize) -> i32;
    fn cuMemcpyHtoD_v2(to: Handle, from: *const f32, bytes: usize) -> i32;
    fn cuMemcpyDtoH_v2(to: *mut f32, from: Handle, bytes: usize) -> i32;
}

fn cuda(status: i32) -> Result<(), String> {
    (status == 0).then_some(()).ok_or(format!("CUDA error {status}"))
}

unsafe fn kgen(error: *const c_char) -> Result<(), String> {
    match error.is_null() {
        true => Ok(()),
        false => Err(CStr::from_ptr(error).to_string_lossy().into()),
    }
}

/// The memory lasts until the program ends.
unsafe fn allocate(bytes: usize) -> Result<Handle, String> {
    let mut address = null_mut();
    cuda(cuMemAlloc_v2(&mut address, bytes.max(1))).map(|()| address)
}

unsafe fn rms_norm(x: &[f32], eps: f32, cols: usize) -> Result<Vec<f32>, String> {
    let (mut context, mut module, mut workspace_bytes) = (null_mut(), null_mut(), 0);
    cuda(cuInit(0))?;
    cuda(cuDevicePrimaryCtxRetain(&mut context, 0))?;
    cuda(cuCtxSetCurrent(context))?;
    kgen(kernels_sm_75_load(&mut module))?;

    let (bytes, rows, cols) = (size_of_val(x), (x.len() / cols) as i64, cols as i64);
    let (device_x, device_y, mut y) = (allocate(bytes)?, allocate(bytes)?, vec![0.0; x.len()]);
    cuda(cuMemcpyHtoD_v2(device_x, x.as_ptr(), bytes))?;
    kgen(kernels_sm_75_workspace_rms_norm(device_x, eps, device_y, rows, cols, &mut workspace_bytes))?;
    let (stream, workspace) = (null_mut(), allocate(workspace_bytes)?);
    kgen(kernels_sm_75_run_rms_norm(module, stream, device_x, eps, device_y, rows, cols, workspace, workspace_bytes))?;
    cuda(cuMemcpyDtoH_v2(y.as_mut_ptr(), device_y, bytes))?;
    kernels_sm_75_unload(module);
    Ok(y)
}

fn main() -> Result<(), String> {
    let (rows, cols, eps) = (256, 4096, 1e-6);
    let x: Vec<f32> = (0..rows * cols).map(|i| (i as f32).sin() * (1 + i / cols) as f32).collect();
    let y = unsafe { rms_norm(&x, eps, cols)? };

    let mut wrong = 0;
    for (x, y) in x.chunks(cols).zip(y.chunks(cols)) {
        let mean = x.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>() / cols as f64;
        let is_right = |x: f32, y: f32| (f64::from(x) / (mean + f64::from(eps)).sqrt() - f64::from(y)).abs() < 1e-5;
        wrong += x.iter().zip(y).filter(|&(&x, &y)| !is_right(x, y)).count();
    }
    println!("{rows} x {cols}: {wrong} wrong");
    (wrong == 0).then_some(()).ok_or("the results are wrong".into())
}
