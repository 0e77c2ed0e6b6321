#if !defined(__HIP_PLATFORM_AMD__) && !defined(__HIP_PLATFORM_NVIDIA__)
#define __HIP_PLATFORM_AMD__
#endif
#include <hip/hip_runtime_api.h>

static inline const char *kgen_hip_error(hipError_t status) {
    return status == hipSuccess ? NULL : hipGetErrorName(status);
}

static inline const char *kgen_hip_load(hipModule_t *module, const void *code) {
    return kgen_hip_error(hipModuleLoadData(module, code));
}

static inline const char *kgen_hip_find(hipModule_t module, const kgen_entry *entry, void **found) {
    hipFunction_t function = NULL;
    const hipError_t status = hipModuleGetFunction(&function, module, entry->name);
    *found = function;
    return kgen_hip_error(status);
}

static inline void kgen_hip_unload(hipModule_t module) { (void)hipModuleUnload(module); }

static inline void kgen_hip_launch(kgen_call *call, int entry, const kgen_geometry *g, char *values, size_t size) {
    int64_t largest_grid[3];  // HIP counts each axis's threads in 32 bits.
    for (int axis = 0; axis < 3; axis++) largest_grid[axis] = UINT32_MAX / kgen_max(g->block[axis], 1);
    void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, values, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     HIP_LAUNCH_PARAM_END};
    if (!kgen_is_due(call, g, largest_grid)) return;
    call->error = kgen_hip_error(hipModuleLaunchKernel(
        (hipFunction_t)call->functions[entry], (unsigned)g->grid[0], (unsigned)g->grid[1], (unsigned)g->grid[2],
        (unsigned)g->block[0], (unsigned)g->block[1], (unsigned)g->block[2], (unsigned)g->shared_bytes,
        (hipStream_t)call->stream, NULL, extra));
}
