// Host code that uses the runtime API. Each function writes what it saw to `out`.
// clang-format off
#include <array>
#include <cassert>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

__constant__ int table[2];

__global__ void add(int* x, int amount) { x[threadIdx.x] += amount; }
__global__ void look_up(int* x) { *x = table[1]; }
__global__ void insist(int truth) { assert(truth); }
__global__ void copy_first(const int* from, int* to) { if (to) *to = *from; }
__global__ void __launch_bounds__(128) bounded(int* x) { *x = 1; }
template <typename T, int kTag = 0>
__global__ void staged(T* y) {
  extern __shared__ int cells[];
  *y = cells[0] = 5;
}

EXPORT void whole_program(int* out) {
  int *pinned, *device, *managed;
  cudaStream_t stream;
  cudaEvent_t start, stop;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaEventCreate(&start), cudaEventCreate(&stop);
  cudaMallocHost(&pinned, 8), cudaMalloc(&device, 8), cudaMallocManaged(&managed, 4);
  pinned[0] = 10, pinned[1] = 20;
  cudaEventRecord(start, stream);
  cudaMemcpyAsync(device, pinned, 8, cudaMemcpyHostToDevice, stream);
  add<<<1, 2, 0, stream>>>(device, 3);
  cudaMemcpyToSymbolAsync(table, device, 8, 0, cudaMemcpyDeviceToDevice, stream);
  look_up<<<1, 1, 0, stream>>>(managed);
  cudaEventRecord(stop, stream);
  cudaEventSynchronize(stop);
  cudaMemcpy(out, device, 8, cudaMemcpyDeviceToHost);
  out[2] = *managed;
  float forwards, backwards;
  cudaEventElapsedTime(&forwards, start, stop), cudaEventElapsedTime(&backwards, stop, start);
  out[3] = forwards > 0 && backwards == -forwards;
  cudaFreeHost(pinned), cudaFree(device), cudaFree(managed);
  cudaEventDestroy(start), cudaEventDestroy(stop), cudaStreamDestroy(stream);
  out[4] = cudaGetLastError();
}

EXPORT void pitched(int* out) {
  const int rows[2][3] = {{1, 2, 3}, {4, 5, 6}};
  int* device;
  size_t pitch;
  cudaMallocPitch(&device, &pitch, 12, 2);
  cudaMemcpy2D(device, pitch, rows, 12, 12, 2, cudaMemcpyHostToDevice);
  cudaMemset2D(device + 1, pitch, 0, 4, 2);
  cudaMemcpy2D(out, 12, device, pitch, 12, 2, cudaMemcpyDeviceToHost);
  cudaFree(device);
}

EXPORT void queries(int* out) {
  cudaDeviceProp device;
  cudaGetDeviceProperties(&device, 0);
  out[0] = 10 * device.major + device.minor, out[1] = device.multiProcessorCount;
  out[2] = device.maxThreadsDim[2];
  cudaDeviceGetAttribute(out + 3, cudaDevAttrMaxSharedMemoryPerBlock, 0);
  cudaDeviceGetAttribute(out + 4, cudaDevAttrMaxGridDimY, 0);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(out + 5, add, 200, 0);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(out + 6, staged<int>, 32, 20000);
  cudaOccupancyMaxPotentialBlockSize(out + 7, out + 8, bounded);
  out[9] = cudaGetDeviceProperties(&device, 1);
  cudaGetLastError();
}

EXPORT void misuses(int* out) {
  int host[4] = {}, *device, *pinned;
  float time;
  cudaEvent_t unrecorded, untimed;
  cudaMalloc(&device, 8), cudaMallocHost(&pinned, 8);
  cudaEventCreate(&unrecorded), cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming);
  cudaEventRecord(untimed);
  *out++ = cudaMemcpy(device, host, 12, cudaMemcpyHostToDevice);
  *out++ = cudaMemcpy(host, device + 1, 8, cudaMemcpyDeviceToHost);
  *out++ = cudaMemcpy(device, host, 8, cudaMemcpyDeviceToHost);
  *out++ = cudaMemcpy(nullptr, host, 8, cudaMemcpyHostToDevice);
  *out++ = cudaMemset(device, 0, 9);
  *out++ = cudaMemcpyToSymbol(table, host, 12);
  *out++ = cudaFree(host);
  *out++ = cudaFree(device + 1);
  *out++ = cudaFree(pinned);
  *out++ = cudaFree(device);
  *out++ = cudaFree(device);
  *out++ = cudaMemset(device, 0, 4);
  *out++ = cudaMemcpyToSymbol(&table, host, 4);
  *out++ = cudaMalloc(&device, size_t{1} << 36);
  *out++ = cudaEventElapsedTime(&time, unrecorded, unrecorded);
  *out++ = cudaEventElapsedTime(&time, untimed, untimed);
  *out++ = cudaGetLastError();
  *out++ = cudaGetLastError();
}

EXPORT void symbols(int* out) {
  const int host[2] = {3, 4};
  out[0] = cudaMemcpyToSymbol((const void*)table, host, 8);
  out[1] = cudaMemcpyFromSymbol(out + 2, (const void*)table, 4, 4);
  out[3] = cudaMemcpyToSymbol("table", host, 4);
  cudaGetLastError();
}

EXPORT void faults(int* out) {
  add<<<1, 1>>>(nullptr, 1);
  add<<<1, 1>>>(out + 7, 0);
  out[0] = cudaDeviceSynchronize(), out[1] = cudaGetLastError(), out[2] = cudaGetLastError();
  out[3] = cudaMemcpy(out + 7, out, 4, cudaMemcpyDefault);
  insist<<<1, 1>>>(0);
  out[4] = cudaStreamSynchronize(0);
  cudaDeviceReset();
  int* freed;
  out[5] = cudaDeviceSynchronize();
  cudaMalloc(&freed, 4), cudaFree(freed);
  add<<<1, 1>>>(freed, 1);
  out[6] = cudaDeviceSynchronize();
  cudaDeviceReset();
}

EXPORT void shared_limits(int* out) {
  cudaFuncSetAttribute(staged<int>, cudaFuncAttributeMaxDynamicSharedMemorySize, 50000);
  staged<int, 1><<<1, 1, 50000>>>(out + 4);
  out[0] = cudaGetLastError();
  staged<int><<<1, 1, 50004>>>(out + 4);
  out[1] = cudaGetLastError();
  staged<<<1, 1, 50000>>>((unsigned*)out + 4);
  out[2] = cudaGetLastError();
  staged<<<1, 1, 50000>>>(out + 5);
  out[3] = cudaGetLastError();
}

EXPORT void host_pointers(int* out) {
  std::vector<int> vector{7};
  std::array<int, 1> array{7};
  int number = 7, numbers[1] = {7};
  int local[2] = {7, 7};
  int* allocated = (int*)calloc(1, 4);
  int* replaced = (int*)malloc(4);
  free(replaced), cudaMallocManaged(&replaced, 4);
  *replaced = 7;
  copy_first<<<1, 1>>>(vector.data(), out + 9);  out[0] = cudaDeviceSynchronize();
  copy_first<<<1, 1>>>(&vector[0], out + 9);     out[1] = cudaDeviceSynchronize();
  copy_first<<<1, 1>>>(array.data(), out + 9);   out[2] = cudaDeviceSynchronize();
  copy_first<<<1, 1>>>(&number, out + 9);        out[3] = cudaDeviceSynchronize();
  copy_first<<<1, 1>>>(local + 1, out + 9);      out[4] = cudaDeviceSynchronize();
  copy_first<<<1, 1>>>(allocated, out + 9);      out[5] = cudaDeviceSynchronize();
  copy_first<<<1, 1>>>(numbers, nullptr);        out[6] = cudaDeviceSynchronize();
  copy_first<<<1, 1>>>(replaced, out + 10);      out[7] = cudaDeviceSynchronize();
  cudaHostRegister(vector.data(), 4, cudaHostRegisterMapped);
  copy_first<<<1, 1>>>(vector.data(), out + 11); out[8] = cudaDeviceSynchronize();
  cudaHostUnregister(vector.data()), cudaFree(replaced), free(allocated);
}
