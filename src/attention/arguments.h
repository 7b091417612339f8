// From the C API's arguments to the kernels' (kernels/operator.h). Each function refuses what breaks the
// contract.
#pragma once

#include "attention/tensor.h"
#include "kernels/operator.h"
#include "quire/attention.h"

namespace quire::attention {

// Checks types, shapes, strides and limits, and reads no tensor. All but the output are added to `tensors`,
// the query first.
op::Paged translate(const quire_paged_attention_args& args, Tensors& tensors);
op::Fused translate(const quire_fused_attention_args& args, Tensors& tensors);
op::Dense translate(const quire_multi_head_attention_args& args, Tensors& tensors);

// Checks the output against the query that translate() has added, adds it, and gives its address.
void* add_output(const quire_tensor& output, Tensors& tensors);

// Checks the ids and lengths that the CPU's kernels will read.
void check_contents(const op::Paged& paged);
void check_contents(const op::Fused& fused);
inline void check_contents(const op::Dense&) {}

}  // namespace quire::attention
