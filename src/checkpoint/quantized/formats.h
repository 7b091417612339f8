// A decoder for each layout of tensors. `name` is that of the plain matrix, such as "lm_head.weight", and
// `module` is that without "weight". O counts outputs, I inputs and G the groups of a row.
#pragma once

#include "checkpoint/quantized/stored_matrix.h"

namespace quire {

// FP8 or int8: `name` [O][I], and name_scale or name_scale_inv, which multiply alike. FP8 may be a stack.
StoredMatrix describe_bytes(const MatrixTensors& tensors, const std::string& name);

// compressed-tensors' integers: name_packed I32 [O][I / 8], name_scale [O][G], name_shape, and
// name_zero_point I32 [O / 8][G]. With 8 bits a word holds four.
StoredMatrix describe_packed_integers(const MatrixTensors& tensors, const std::string& name);

// qweight I32 [I][O / 8], qzeros I32 [G][O / 8] and scales [G][O]. A word holds the outputs 0 2 4 6 1 3 5 7.
StoredMatrix describe_awq(const MatrixTensors& tensors, const std::string& module);

// qweight I32 [I / 8][O], qzeros I32 [G][O / 8], scales [G][O] and g_idx [I]. With 8 bits a word holds four.
StoredMatrix describe_gptq(const MatrixTensors& tensors, const std::string& module);

// `codes` U8 [O][I / 2] and name_scale [O][G]. That holds exponents for MXFP4. For NVFP4 it holds E4M3, to be
// multiplied by name_scale_2 (ModelOpt) or divided by name_global_scale (compressed-tensors).
StoredMatrix describe_fp4(const MatrixTensors& tensors, const std::string& name, const std::string& codes);

// gpt-oss's stacks of experts: name_blocks U8 [experts][O][G][16] and name_scales U8 [experts][O][G].
StoredMatrix describe_mxfp4_stack(const MatrixTensors& tensors, const std::string& name);

}  // namespace quire
