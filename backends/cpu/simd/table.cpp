#include "simd/vector.hpp"

#define KBAY_QUOTE(name) #name
#define KBAY_NAME_OF(isa) KBAY_QUOTE(isa)

namespace kbay::cpu::KBAY_ISA {

// constinit, because a dynamic initializer would run this ISA's code on a CPU that may lack it.
extern constinit const Kernels kKernels{KBAY_NAME_OF(KBAY_ISA),
                                        sizeof(Floats),
                                        map_for,
                                        streaming_map_for,
                                        direct_for,
                                        affine_for,
                                        converting_affine_for,
                                        finish_streaming,
                                        cast_for,
                                        copy_rows,
                                        load_for,
                                        store_for,
                                        streaming_store_for,
                                        pool_for,
                                        pool_gradient,
                                        group_kernels,
                                        fold_for,
                                        add_rows_for,
                                        mix_for,
                                        unscale_for,
                                        matrix_for,
                                        pairs_for,
                                        row_kernels,
                                        norms_of_f32,
                                        norms_of_f64,
                                        winograd_kernels,
                                        depthwise_for,
                                        blocks_for,
                                        multiply_widened};

}  // namespace kbay::cpu::KBAY_ISA
