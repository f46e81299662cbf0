/* A libcuda.so.1 with only what cuDNN calls as it builds a plan. That is not documented, and
 * another cuDNN may need more. */
static char anything;
long kbay_loaded_kernels, kbay_unloaded_libraries;

int cuLibraryLoadData(void** library) {
  *library = &anything;
  return 0;
}

int cuLibraryGetKernel(void** kernel) {
  *kernel = &anything;
  __atomic_fetch_add(&kbay_loaded_kernels, 1, __ATOMIC_RELAXED);
  return 0;
}

int cuLibraryUnload(void) {
  __atomic_fetch_add(&kbay_unloaded_libraries, 1, __ATOMIC_RELAXED);
  return 0;
}

int refuse(void) { return 34; /* CUDA_ERROR_STUB_LIBRARY */ }
