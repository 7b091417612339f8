#include <array>

#include "backend/cuda/check_data.h"
#include "kernels/cuda/encoder.h"
#include "kernels/reference/encoder.h"

namespace quire::cuda {
namespace {

using namespace checks;

// The last has three tiles of queries and of keys, and starts at an odd row.
constexpr SequenceSlice kCheckedSequences[] = {{0, 20}, {20, 1}, {21, 131}};
constexpr int kCheckedRows = 152;

template <typename T>
DeviceMemory upload_array(const KernelCheck& test, std::span<const T> array) {
  return upload_bytes(std::as_bytes(array), kPurpose, test.stream);
}

DeviceMemory upload_padded(const KernelCheck& test, std::span<const float> values, int columns) {
  Floats rows(values.size() / columns * padded(columns));
  for (std::size_t i = 0; i < values.size(); ++i)
    rows[i / columns * padded(columns) + i % columns] = values[i];
  return upload_floats(rows, kPurpose, test.stream);
}

void check_whole_attention(const KernelCheck& test, const EncoderHeads& shape) {
  const int columns = shape.columns();
  const Floats qkv = random_floats(kCheckedRows * 3 * columns, 1, test.program.dtype, 2);
  const auto run = [&](std::span<const float> rows, std::span<const SequenceSlice> slices) {
    std::vector<QueryTile> tiles(count_query_tiles(slices));
    plan_query_tiles(slices, tiles);
    const DeviceMemory sent = upload_array<QueryTile>(test, tiles);
    const DeviceWeight in = upload_rows(test, rows, 3 * columns);
    const Result out(test, test.program.dtype, slices.back().first_row + slices.back().tokens, columns);
    check(attend_whole(test.program.dtype, shape, in.memory.get(), {as<QueryTile>(sent), tiles.size()},
                       out.data(), test.stream),
          "launch it");
    return out.values();
  };
  const Floats batch = run(qkv, kCheckedSequences);
  for (const SequenceSlice& slice : kCheckedSequences) {
    const auto own = rows_of(qkv, 3 * columns, slice.first_row, slice.tokens);
    const auto found = rows_of(batch, columns, slice.first_row, slice.tokens);
    // Values are up to 2, and the weights and the result are each rounded to 8 bits or more.
    require_close(found, reference::attend_whole(shape, own), 0.02f);
    require_equal(run(own, std::array{SequenceSlice{0, slice.tokens}}), found, "between batch sizes");
  }
}

// The ops around an encoder's layers, one after another on one sequence.
void check_encoder_rows(const KernelCheck& test, int columns) {
  constexpr int kRows = 5;
  constexpr float kEpsilon = 1e-5f;
  constexpr std::int32_t kTableRows[kRows] = {1, 0, 4, 4, 2};  // The first is also where pooling starts.
  constexpr SequenceSlice kSlice{0, kRows};
  Floats sums = random_floats(kRows * columns, 2, kFloat32, 1);
  const Floats update = random_floats(sums.size(), 3, kFloat32, 1);
  const Floats table = random_floats(sums.size(), 4, kFloat32, 1);
  const Floats gain = random_floats(columns, 5, kFloat32, 1);
  const Floats bias = random_floats(columns, 6, kFloat32, 1);

  const DeviceMemory residual = upload_padded(test, sums, columns);
  const std::array sent{upload_padded(test, update, columns), upload_padded(test, gain, columns),
                        upload_padded(test, bias, columns), upload_floats(table, kPurpose, test.stream)};
  const auto& [sent_update, sent_gain, sent_bias, sent_table] = sent;
  const DeviceMemory table_rows = upload_array<std::int32_t>(test, kTableRows);
  const DeviceMemory slice = upload_array<SequenceSlice>(test, {&kSlice, 1});
  const RowTable both{as<float>(sent_table), as<std::int32_t>(table_rows)};
  const Result copy(test, test.program.dtype, kRows, columns);
  check(add_table_rows(as<float>(residual), kRows, columns, both, both, test.stream), "launch it");
  check(add_layer_norm(test.program.dtype,
                       {kRows, columns, as<float>(residual), as<float>(sent_update), as<float>(sent_gain),
                        as<float>(sent_bias), kEpsilon, copy.data()},
                       test.stream),
        "launch it");

  for (int i = 0; i < kRows * columns; ++i) {
    sums[i] += 2 * table[kTableRows[i / columns] * columns + i % columns] + update[i];
  }
  const Floats normed = reference::layer_norm(sums, gain, bias, kEpsilon);
  require_close(copy.values(), normed, 0.04f);
  for (const RowPooling pooling : {RowPooling::kMean, RowPooling::kMax}) {
    const Result pooled(test, kFloat32, 1, columns);
    check(pool_rows(pooling, as<float>(residual), columns, {as<SequenceSlice>(slice), 1}, both.rows,
                    pooled.data<float>(), test.stream),
          "launch it");
    require_close(pooled.values(), reference::pool(pooling, rows_of(normed, columns, 1, kRows - 1), columns),
                  1e-3f);
  }
}

}  // namespace

// All of an encoder's layers are alike, and so are their heads.
void check_encoder(const KernelCheck& test) {
  if (const auto layers = test.program.ops_of<op::EncoderAttention>(); !layers.empty()) {
    const EncoderHeads& shape = layers.front().shape;
    check_whole_attention(test, {std::min(shape.heads, 2), shape.head_dim});
  }
  if (const auto norms = test.program.ops_of<op::LayerNorm>(); !norms.empty()) {
    check_encoder_rows(test, test.program.values[norms.front().residual].columns);
  }
}

}  // namespace quire::cuda
