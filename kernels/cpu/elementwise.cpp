#include "kernels/cpu/elementwise.h"

#include <algorithm>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

void add_row(float* sum, const float* update, float factor, int columns) {
  for (int i = 0; i < columns; i += kLanes) {
    store(hn::Mul(update ? hn::Add(load(sum + i), load(update + i)) : load(sum + i), splat(factor)), sum + i);
  }
}

void add_weighted_row(float* sum, const float* values, float weight, int columns) {
  for (int i = 0; i < columns; i += kLanes) {
    store(hn::MulAdd(splat(weight), load(values + i), load(sum + i)), sum + i);
  }
}

void gate_row(GateFunction function, float* gate, const float* values, int columns) {
  const Activation activation = function == GateFunction::kGelu ? kGeGlu : Activation();
  for (int i = 0; i < columns; i += kLanes) {
    const Floats x = load(gate + i);
    const Floats value =
        hn::IfThenElseZero(hn::FirstN(kFloats, std::min(kLanes, columns - i)), load(values + i));
    store(function == GateFunction::kSigmoid ? times_sigmoid(value, x) : activate(activation, x, value),
          gate + i);
  }
}

// With e = exp(-2 |y|), tanh(|y|) = (1 - e) / (1 + e). Adding 0 * logit keeps a row that is not finite
// broken.
void cap_row(float* logits, int columns, float cap) {
  const Floats one = splat(1);
  for (int i = 0; i < columns; i += kLanes) {
    const Floats logit = load(logits + i);
    const Floats e =
        exp2_nonpositive(hn::Mul(hn::Abs(logit), splat(-2 * std::numbers::log2e_v<float> / cap)));
    const Floats capped = hn::Mul(splat(cap), hn::Div(hn::Sub(one, e), hn::Add(one, e)));
    store(hn::MulAdd(hn::Zero(kFloats), logit, hn::CopySignToAbs(capped, logit)), logits + i);
  }
}

}  // namespace
}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quire::cpu {

HWY_EXPORT(add_row);
HWY_EXPORT(add_weighted_row);
HWY_EXPORT(gate_row);
HWY_EXPORT(cap_row);

void add_and_scale(float* sum, const float* update, float factor, int columns) {
  HWY_DYNAMIC_DISPATCH(add_row)(sum, update, factor, columns);
}

void add_weighted(float* sum, const float* values, float weight, int columns) {
  HWY_DYNAMIC_DISPATCH(add_weighted_row)(sum, values, weight, columns);
}

void apply_gate(GateFunction function, float* gate, const float* values, int columns) {
  HWY_DYNAMIC_DISPATCH(gate_row)(function, gate, values, columns);
}

void soft_cap(float* logits, int columns, float cap) { HWY_DYNAMIC_DISPATCH(cap_row)(logits, columns, cap); }

}  // namespace quire::cpu
#endif
