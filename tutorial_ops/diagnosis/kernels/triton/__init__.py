"""Run Triton kernels on CPU tensors, and check them. Each file here imports Triton."""
