#include "kernels/cpu/peak.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/peak.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/cpu/integer_dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

// As many as the registers hold beside the operands, which is enough to hide any instruction's latency.
constexpr int kChains = kSumRegisters;

template <typename Tag, typename Step>
HWY_INLINE PeakRun run_chains(Tag tag, int rounds, int products_per_lane, const Step& step) {
  hn::Vec<Tag> sums[kChains];
  HWY_UNROLL(24)
  for (int i = 0; i < kChains; ++i) sums[i] = hn::Iota(tag, i + rounds);
  HWY_UNROLL(4)  // GCC may copy every sum at the loop's end.
  for (int round = 0; round < rounds; ++round) {
    HWY_UNROLL(24)
    for (auto& sum : sums) sum = step(sum);
  }
  auto total = hn::Zero(tag);
  HWY_UNROLL(24)
  for (const auto& sum : sums) total = hn::Xor(total, sum);
  return {std::int64_t{2} * rounds * kChains * kLanes * products_per_lane,
          static_cast<float>(hn::GetLane(total))};
}

PeakRun float_chains(int rounds) {
  const Floats half = splat(0.5f);
  return run_chains(kFloats, rounds, 1, [&](Floats sum) HWY_ATTR { return hn::MulAdd(sum, half, half); });
}

PeakRun bfloat16_chains(int rounds) {
  return run_chains(kFloats, rounds, 2, [&](Floats sum) HWY_ATTR {
    const auto pairs = hn::BitCast(kBFloat16Pairs, splat(0.5f));
    return add_pair_products(pairs, pairs, sum);
  });
}

// A sum is its own next operand, or the compiler would take the products out of the loop.
PeakRun int8_chains(int rounds) {
  const Ints factors = hn::Iota(kInts, rounds);
  return run_chains(kInts, rounds, kQuad,
                    [&](Ints sum) HWY_ATTR { return add_products(hn::BitCast(kBytes, sum), factors, sum); });
}

std::uint32_t sum_streams(const std::uint32_t* words, std::size_t count, int streams) {
  constexpr std::size_t kLineWords = 16;
  constexpr std::size_t kAheadWords = 16 * kLineWords;
  const hn::RebindToUnsigned<FloatTag> tag;
  const std::size_t part = count / streams;
  auto sum = hn::Zero(tag);
  for (std::size_t offset = 0; offset < part; offset += kLineWords) {
    for (int stream = 0; stream < streams; ++stream) {
      const std::uint32_t* line = words + stream * part + offset;
      hwy::Prefetch(line + kAheadWords);
      HWY_UNROLL(4)
      for (std::size_t i = 0; i < kLineWords; i += kLanes) sum = hn::Add(sum, hn::LoadU(tag, line + i));
    }
  }
  return hn::ReduceSum(tag, sum);
}

}  // namespace
}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quire::cpu {

HWY_EXPORT(float_chains);
HWY_EXPORT(bfloat16_chains);
HWY_EXPORT(int8_chains);
HWY_EXPORT(sum_streams);

PeakRun run_float_chains(int rounds) { return HWY_DYNAMIC_DISPATCH(float_chains)(rounds); }

PeakRun run_bfloat16_chains(int rounds) { return HWY_DYNAMIC_DISPATCH(bfloat16_chains)(rounds); }

PeakRun run_int8_chains(int rounds) { return HWY_DYNAMIC_DISPATCH(int8_chains)(rounds); }

std::uint32_t read_streams(std::span<const std::uint32_t> words, int streams) {
  return HWY_DYNAMIC_DISPATCH(sum_streams)(words.data(), words.size(), streams);
}

}  // namespace quire::cpu
#endif
