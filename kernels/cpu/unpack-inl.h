// From a quantized strip (quantized_strip.h) to registers: codes as unsigned bytes, and scales as floats.
#if defined(QUIRE_CPU_UNPACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_UNPACK_INL_H
#undef QUIRE_CPU_UNPACK_INL_H
#else
#define QUIRE_CPU_UNPACK_INL_H
#endif

#include <hwy/cache_control.h>

#include "kernels/attention.h"
#include "kernels/cpu/product_task-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

inline constexpr hn::RebindToSigned<FloatTag> kInts;
inline constexpr hn::Repartition<std::uint8_t, FloatTag> kBytes;
using Ints = hn::Vec<decltype(kInts)>;
using Bytes = hn::Vec<decltype(kBytes)>;

// As much of an encoding as an inner loop is compiled for. Within a subgroup,
//   weight = scale * (byte - centre()) + minimum
struct Unpacking {
  constexpr explicit Unpacking(const Encoding& encoding)
      : bits(bits_of(encoding.code)),
        has_table(bits == 4 && !is_integer(encoding.code)),
        has_minimum(encoding.offset != Offset::kCentred),
        subgroup_size(encoding.subgroup_size) {}

  constexpr int centre() const { return has_table ? 128 : 1 << (bits - 1); }

  int bits;
  bool has_table;
  bool has_minimum;
  int subgroup_size;
};

// For the codes that have one.
HWY_INLINE Bytes table_of(Code code) {
  const auto& values = code == Code::kE2M1 ? kDoubledE2M1Values : kNonlinear4Values;
  return hn::Xor(hn::LoadDup128(kBytes, reinterpret_cast<const std::uint8_t*>(values.data())),
                 hn::Set(kBytes, 0x80));
}

// The bytes of a line, moved so that `Field` starts at bit `To`. Other bits are not cleared.
template <CodeField Field, int To>
HWY_INLINE Bytes load_field(const std::byte* columns) {
  const hn::Repartition<std::uint16_t, FloatTag> pairs;
  auto line = hn::LoadU(pairs, reinterpret_cast<const std::uint16_t*>(columns + Field.line * kLineBytes));
  if constexpr (Field.shift > To) line = hn::ShiftRight<Field.shift - To>(line);
  if constexpr (Field.shift < To) line = hn::ShiftLeft<To - Field.shift>(line);
  return hn::BitCast(kBytes, line);
}

// One quad for a vector of outputs. `columns` points into a block, at the first of them.
template <Unpacking U, int Quad>
HWY_INLINE Bytes load_quad(const std::byte* columns, Bytes table) {
  constexpr CodeField kLow = low_field(U.bits, Quad);
  constexpr CodeField kHigh = high_field(U.bits, Quad);
  Bytes codes = load_field<kLow, 0>(columns);
  if constexpr (kLow.bits < 8) codes = hn::And(codes, hn::Set(kBytes, (1 << kLow.bits) - 1));
  if constexpr (kHigh.bits > 0) {
    codes = hn::OrAnd(codes, load_field<kHigh, kLow.bits>(columns),
                      hn::Set(kBytes, (1 << U.bits) - (1 << kLow.bits)));
  }
  return U.has_table ? hn::TableLookupBytes(table, codes) : codes;
}

// As many as `to` holds, from `First` on.
template <Unpacking U, int First, int Count, int Index = 0>
HWY_INLINE void load_quads(const std::byte* columns, Bytes table, Bytes (&to)[Count]) {
  to[Index] = load_quad<U, First + Index>(columns, table);
  if constexpr (Index + 1 < Count) load_quads<U, First, Count, Index + 1>(columns, table, to);
}

HWY_INLINE Floats widen_e4m3(const std::byte* codes) {
  return widen<0>(reinterpret_cast<const Fp8*>(codes), 0);
}

template <typename Byte>
HWY_INLINE Ints widen_bytes(const std::byte* bytes) {
  return hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<Byte, FloatTag>(), reinterpret_cast<const Byte*>(bytes)));
}

// What Unpacking's formula needs for one subgroup, across a task's strips.
struct SubgroupScales {
  HWY_ALIGN float scales[kTaskColumns];
  HWY_ALIGN float minimums[kTaskColumns];
};

// Scales are widened for a few blocks at a time, outside the inner loops, which so need not know their type,
// their group or their subscales.
class ScaleReader {
 public:
  static constexpr int kMostBlocks = 4;

  // `centre` is what the caller takes from each byte.
  ScaleReader(const QuantizedStrip& layout, const std::byte* strips, int centre)
      : layout_(layout), strips_(strips), centre_(static_cast<float>(centre)) {}

  // Valid until the next call.
  HWY_NOINLINE const SubgroupScales* read(int first_block, int blocks) {
    const Encoding encoding = layout_.scheme.encoding;
    const int subgroups = encoding.subgroup_size == kBlockWeights ? 1 : 2;
    int group = first_block / layout_.group_blocks;
    int in_group = first_block % layout_.group_blocks;
    for (int index = 0; index < blocks * subgroups;) {
      Vectors scales;
      Vectors offsets;
      read_group(group, scales, offsets);
      for (int i = 0; i < subgroups; ++i, ++index) {
        apply_subscales(first_block * subgroups + index, scales, offsets, widened_[index]);
      }
      if (++in_group == layout_.group_blocks) in_group = 0, ++group;
    }
    return widened_;
  }

 private:
  static constexpr int kVectors = kTaskColumns / kLanes;
  using Vectors = Floats[kVectors];

  // to[vector] = widen(that vector's elements of a plane's line)
  template <typename Widen>
  HWY_INLINE void read_line(int plane, int line, int element_bytes, Vectors& to, const Widen& widen) const {
    const std::byte* const first = strips_ + plane + line * kStripColumns * element_bytes;
    HWY_UNROLL(8)
    for (int vector = 0; vector < kVectors; ++vector) {
      to[vector] = widen(first + std::ptrdiff_t{vector / kStripVectors} * layout_.bytes +
                         vector % kStripVectors * kLanes * element_bytes);
    }
  }

  HWY_INLINE void read_floats(int plane, int group, Vectors& to) const {
    if (layout_.scheme.scale_type == ElementType::kFloat16) {
      read_line(plane, group, 2, to, [](const std::byte* from) HWY_ATTR {
        return widen<0>(reinterpret_cast<const float16_t*>(from), 0);
      });
    } else if (layout_.scheme.scale_type == ElementType::kBFloat16) {
      read_line(plane, group, 2, to, [](const std::byte* from) HWY_ATTR {
        return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<bfloat16_t, FloatTag>(),
                                                reinterpret_cast<const bfloat16_t*>(from)));
      });
    } else {
      read_line(plane, group, 4, to,
                [](const std::byte* from) HWY_ATTR { return load(reinterpret_cast<const float*>(from)); });
    }
  }

  // An unsigned byte gives its `Bits` from `Shift` on.
  template <typename Byte, int Shift = 0, int Bits = 8>
  HWY_INLINE void read_integers(int plane, int line, Vectors& to) const {
    read_line(plane, line, 1, to, [](const std::byte* from) HWY_ATTR {
      const Ints bytes = widen_bytes<Byte>(from);
      if constexpr (Bits == 8) return hn::ConvertTo(kFloats, bytes);
      return hn::ConvertTo(kFloats, hn::And(hn::ShiftRight<Shift>(bytes), hn::Set(kInts, (1 << Bits) - 1)));
    });
  }

  static HWY_INLINE void fill(Vectors& vectors, float value) {
    HWY_UNROLL(8)
    for (Floats& vector : vectors) vector = splat(value);
  }

  static HWY_INLINE void multiply(Vectors& vectors, const Vectors& factors) {
    HWY_UNROLL(8)
    for (int i = 0; i < kVectors; ++i) vectors[i] = hn::Mul(vectors[i], factors[i]);
  }

  // The scales come with the powers of two that the kernels leave out, and a zero point as a minimum.
  HWY_INLINE void read_group(int group, Vectors& scales, Vectors& minimums) const {
    const Encoding& encoding = layout_.scheme.encoding;
    read_floats(0, group, scales);
    if (encoding.code >= Code::kE2M1) {
      const bool has_e4m3 = encoding.code == Code::kE4M3 || encoding.subscale == Subscale::kE4M3;
      fill(minimums, (encoding.code == Code::kE2M1 ? 0.5f : 1) * (has_e4m3 ? kFp8Unit : 1));
      multiply(scales, minimums);
    }
    if (encoding.offset == Offset::kMinimum) return read_floats(layout_.offsets, group, minimums);
    if (encoding.offset == Offset::kCentred) return fill(minimums, 0);
    read_integers<std::uint8_t>(layout_.offsets, group, minimums);
    HWY_UNROLL(8)
    for (int i = 0; i < kVectors; ++i) minimums[i] = hn::Mul(hn::Neg(minimums[i]), scales[i]);
  }

  HWY_INLINE void apply_subscales(int subgroup, const Vectors& group_scales, const Vectors& group_minimums,
                                  SubgroupScales& to) const {
    const Encoding& encoding = layout_.scheme.encoding;
    Vectors scales;
    if (encoding.subscale == Subscale::kNone) {
      fill(scales, 1);
    } else if (encoding.subscale == Subscale::kInt8) {
      read_integers<std::int8_t>(layout_.subscales, subgroup, scales);
    } else if (encoding.subscale == Subscale::kUint4) {
      read_integers<std::uint8_t, 0, 4>(layout_.subscales, subgroup, scales);
    } else {
      read_line(layout_.subscales, subgroup, 1, scales,
                [](const std::byte* from) HWY_ATTR { return widen_e4m3(from); });
    }
    multiply(scales, group_scales);
    HWY_UNROLL(8)
    for (int i = 0; i < kVectors; ++i) store(scales[i], to.scales + i * kLanes);
    if (encoding.offset == Offset::kCentred) return;

    Vectors minimums;
    if (encoding.subscale == Subscale::kNone) {
      fill(minimums, 1);
    } else if (encoding.subscale == Subscale::kInt8) {
      read_integers<std::int8_t>(layout_.subminimums, subgroup, minimums);
    } else {
      read_integers<std::uint8_t, 4, 4>(layout_.subscales, subgroup, minimums);
    }
    multiply(minimums, group_minimums);
    const Floats centre = splat(centre_);
    HWY_UNROLL(8)
    for (int i = 0; i < kVectors; ++i) {
      store(hn::MulAdd(scales[i], centre, minimums[i]), to.minimums + i * kLanes);
    }
  }

  const QuantizedStrip layout_;
  const std::byte* strips_;
  float centre_;
  SubgroupScales widened_[2 * kMostBlocks];
};

// Where the codes of a task's column lie in a block of its first strip and the same block of the others.
template <typename Byte>
HWY_INLINE Byte* columns_at(Byte* block, std::ptrdiff_t strip_bytes, int column) {
  return block + column / kStripColumns * strip_bytes + column % kStripColumns * kQuad;
}

// An Intel core gets a fifth more from memory when lines come straight to its L1 cache, shortly before their
// use. An AMD core has more misses in flight to its L2 cache, which has room for a whole task.
inline constexpr bool kPrefetchesNear = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX3_DL;
inline constexpr int kNearBytes = kPrefetchesNear ? 1024 : 0;

// Runs ahead of a task in each of its strips, and on into the next task's. It goes in `steps` equal parts,
// since a burst of prefetches would stall. The strips take turns: memory serves several streams faster than
// one.
class Prefetcher {
 public:
  // With `near_bytes` at 0, it is a whole task ahead.
  Prefetcher(const QuantizedStrip& layout, const TaskStrips& task, int steps, int near_bytes = kNearBytes)
      : task_(task),
        strip_bytes_(layout.bytes),
        step_bytes_(ceil_div(kTaskStrips * layout.bytes, steps)),
        start_(near_bytes > 0 ? std::min(layout.codes + near_bytes, layout.bytes) : layout.bytes) {}

  int step_lines() const { return ceil_div(static_cast<int>(step_bytes_), kLineBytes); }

  HWY_INLINE void step(int lines) {
    const std::size_t offset = start_ + turn_ / kTaskStrips * step_bytes_;
    const std::byte* first =
        offset < strip_bytes_ ? task_.own + offset : task_.next + (offset - strip_bytes_);
    first += turn_++ % kTaskStrips * strip_bytes_;
    HWY_UNROLL(32)
    for (int line = 0; line < lines; ++line, first += kLineBytes) {
      if constexpr (kPrefetchesNear) {
        hwy::Prefetch(first);
      } else {
        prefetch_far(first);
      }
    }
  }

 private:
  TaskStrips task_;
  std::size_t strip_bytes_;
  std::size_t step_bytes_;
  std::size_t start_;
  std::size_t turn_ = 0;
};

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
