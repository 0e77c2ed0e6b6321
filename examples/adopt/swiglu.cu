// A kernel that a project might already ship as PTX. docs/ci.md shows how kgen takes it over.
extern "C" __global__ void swiglu(float* y, const float* gate, const float* up, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float g = gate[i];
        y[i] = g / (1.0f + expf(-g)) * up[i];
    }
}
