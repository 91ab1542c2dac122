#include <cooperative_groups/scan.h>
#include <cuda_fp8.h>

namespace cg = cooperative_groups;

__global__ void to_fp8(const float* x, unsigned char* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[3 * i] = __nv_fp8_e4m3(x[i]).__x;
  y[3 * i + 1] = __nv_cvt_float_to_fp8(x[i], __NV_NOSAT, __NV_E4M3);
  y[3 * i + 2] = __nv_cvt_float_to_fp8(x[i], __NV_NOSAT, __NV_E5M2);
}

__global__ void from_fp8(float* y) {
  __nv_fp8_e4m3 narrow;
  __nv_fp8x2_e5m2 pair;
  narrow.__x = threadIdx.x, pair.__x = threadIdx.x << 8;
  y[2 * threadIdx.x] = float(narrow), y[2 * threadIdx.x + 1] = float2(pair).y;
}

__global__ void directed(float a, float b, float* y, double* z) {
  y[0] = __fdiv_rd(a, b), y[1] = __fdiv_ru(a, b), y[2] = __fdiv_rz(-a, b), y[3] = a / b;
  z[0] = __dadd_ru(a, 1e-30), z[1] = __fma_rd(a, a, -1e-30);
}

__global__ void packed(unsigned a, unsigned b, long long* y) {
  y[0] = __vadd4(a, b), y[1] = __vaddus4(a, b), y[2] = __vsubss4(a, b);
  y[3] = __vcmpgts4(a, b), y[4] = __vmaxu2(a, b);
}

__global__ void masks(int n, long long* y) {
  y[0] = (1u << n) - 1, y[1] = 0xffffffff >> (32 - n), y[2] = ~0u << n, y[3] = 1ull << n;
}

__global__ void scans(const int* x, int* y) {
  const auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  y[2 * threadIdx.x] = cg::inclusive_scan(tile, x[threadIdx.x], cg::greater<int>());
  y[2 * threadIdx.x + 1] = cg::exclusive_scan(tile, x[threadIdx.x]);
}

__global__ void halves(__half* h, __nv_bfloat16* b) {
  volatile __half* shaky = h;
  shaky[1] = __half(b[0]);
  b[1] = __nv_bfloat16(h[0]);
  h[2] = __float2half(2 * __half2float(shaky[1]));
  reinterpret_cast<__half2*>(h)[2]++;
}
