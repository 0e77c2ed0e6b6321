// Runs a softmax on the GPU, and checks it. docs/hosts.md says how to build this.

#include <math.h>
#include <stdio.h>

#include "out/kernels/tuned/sm_75.h"

static void check(const char *error) {
    if (!error) return;
    fprintf(stderr, "error: %s\n", error);
    exit(2);
}

#define CUDA(call) check(kgen_cuda_error(call))

static int count_wrong(const float *x, const float *y, int64_t cols, float temperature) {
    double total = 0;
    int wrong = 0;
    for (int64_t i = 0; i < cols; i++) total += exp((double)x[i] / temperature);
    for (int64_t i = 0; i < cols; i++) wrong += !(fabs(y[i] * total / exp((double)x[i] / temperature) - 1) < 1e-5);
    return wrong;
}

static int try_softmax(const kernels_sm_75_module *kernels, int64_t rows, int64_t cols) {
    const size_t bytes = rows * cols * sizeof(float);
    const float temperature = 0.7f;
    float *x = malloc(bytes), *y = malloc(bytes);
    if (!x || !y) check("out of memory");
    for (int64_t i = 0; i < rows * cols; i++) x[i] = 3 * sinf((float)i);

    CUdeviceptr device_x, device_y, workspace = 0;
    CUDA(cuMemAlloc(&device_x, bytes));
    CUDA(cuMemAlloc(&device_y, bytes));
    CUDA(cuMemcpyHtoD(device_x, x, bytes));

    size_t workspace_bytes;
    check(kernels_sm_75_workspace_softmax((float *)device_x, temperature, (float *)device_y, rows, cols,
                                          &workspace_bytes));
    if (workspace_bytes) CUDA(cuMemAlloc(&workspace, workspace_bytes));
    check(kernels_sm_75_run_softmax(kernels, NULL, (float *)device_x, temperature, (float *)device_y, rows, cols,
                                    (void *)workspace, workspace_bytes));
    CUDA(cuMemcpyDtoH(y, device_y, bytes));

    int wrong = 0;
    for (int64_t row = 0; row < rows; row++) wrong += count_wrong(x + row * cols, y + row * cols, cols, temperature);
    printf("%d x %d, with %zu bytes of workspace: %d wrong\n", (int)rows, (int)cols, workspace_bytes, wrong);

    if (workspace) CUDA(cuMemFree(workspace));
    CUDA(cuMemFree(device_x));
    CUDA(cuMemFree(device_y));
    free(x);
    free(y);
    return wrong;
}

int main(void) {
    CUdevice device;
    CUcontext context;
    CUDA(cuInit(0));
    CUDA(cuDeviceGet(&device, 0));
    CUDA(cuDevicePrimaryCtxRetain(&context, device));
    CUDA(cuCtxSetCurrent(context));

    kernels_sm_75_module *kernels;
    check(kernels_sm_75_load(&kernels));
    // Each of these takes another variant.
    const int wrong = try_softmax(kernels, 512, 1024) + try_softmax(kernels, 33, 77) + try_softmax(kernels, 2, 1000000);
    kernels_sm_75_unload(kernels);
    return wrong != 0;
}
