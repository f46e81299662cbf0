/* A libcuda.so.1 with only what cuDNN calls as it builds a plan. That is not documented, and
 * another cuDNN may need more. */
static char anything;

int cuLibraryLoadData(void** library) {
  *library = &anything;
  return 0;
}

int cuLibraryGetKernel(void** kernel) {
  *kernel = &anything;
  return 0;
}

int cuLibraryUnload(void) { return 0; }

int refuse(void) { return 34; /* CUDA_ERROR_STUB_LIBRARY */ }
