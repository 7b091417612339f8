// Weights on their way to the device, and each way to multiply by them.
#include "backend/cuda/gemms.h"

#include <gmock/gmock.h>

#include <array>

#include "backend/cuda/graphs.h"
#include "backend/cuda/weights.h"
#include "checkpoint/quantize.h"
#include "kernels/reference/widen.h"
#include "tests/kernels/cuda/on_device.h"
#include "tests/support/fails_with.h"
#include "tests/support/quantize_whole.h"

namespace quire::cuda {
namespace {

constexpr ElementType kType = ElementType::kBFloat16;

// Its memory starts at an odd address, and is spoiled when the last copy is dropped.
Tensor fleeting_tensor(const Floats& values, int columns, ElementType type) {
  const std::size_t size = 1 + values.size() * bytes_of(type);
  const std::shared_ptr<std::byte> memory(new std::byte[size], [size](std::byte* bytes) {
    std::fill_n(bytes, size, std::byte{0xFF});
    delete[] bytes;
  });
  for (std::size_t i = 0; i < values.size(); ++i) store_element(type, memory.get() + 1, i, values[i]);
  return {type, static_cast<int>(values.size()) / columns, columns, {memory, memory.get() + 1}};
}

WeightDecl decl_of(WeightDecl::Kind kind, int rows, int columns, const std::optional<Scheme>& scheme = {}) {
  return {.kind = kind, .outputs = {{0, rows}}, .inputs = {0, columns}, .type = kType, .scheme = scheme};
}

DeviceWeight upload(WeightUploader& uploader, WeightDecl::Kind kind, std::span<const Tensor> parts,
                    const std::optional<Scheme>& scheme = {}, cudaStream_t stream = nullptr) {
  const int rows = static_cast<int>(parts.size()) * parts[0].rows;
  DeviceWeight weight = allocate_weight(decl_of(kind, rows, parts[0].columns, scheme), stream);
  uploader.write_matrix(parts, weight);
  return weight;
}

Floats download(const DeviceWeight& weight, ElementType type) {
  Floats values(weight.rows * weight.columns);
  std::vector<std::byte> bytes(values.size() * bytes_of(type));
  check(cudaMemcpy(bytes.data(), weight.memory.get(), bytes.size(), cudaMemcpyDeviceToHost), "download");
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = load_element(type, bytes.data(), i);
  return values;
}

using CudaWeights = GpuTest;

TEST_F(CudaWeights, PassThroughBuffersMuchSmallerThanThey) {
  constexpr int kRows = 37;
  WeightUploader uploader(kType, 1, nullptr, 300);
  for (const ElementType from : {ElementType::kFloat32, ElementType::kFloat16, kType}) {
    for (const int columns : {24, 21}) {
      const std::array values{random_floats(kRows * columns, 1, from),
                              random_floats(kRows * columns, 2, from)};
      const DeviceWeight weight = upload(
          uploader, WeightDecl::Kind::kGated,
          std::array{fleeting_tensor(values[0], columns, from), fleeting_tensor(values[1], columns, from)});
      const DeviceWeight gain = allocate_weight({.outputs = {{0, columns}}}, nullptr);
      uploader.write_vector(Floats(columns, 3), gain);

      Floats expected(2 * padded(kRows) * padded(columns));
      for (int part = 0; part < 2; ++part) {
        for (int i = 0; i < kRows * columns; ++i) {
          expected[(part * padded(kRows) + i / columns) * padded(columns) + i % columns] =
              round_to(kType, values[part][i]);
        }
      }
      EXPECT_EQ(download(weight, kType), expected) << name_of(from) << ", " << columns;
      Floats expected_gain(columns, 3);
      expected_gain.resize(padded(columns));
      EXPECT_EQ(download(gain, ElementType::kFloat32), expected_gain);
    }
  }
}

TEST_F(CudaWeights, AreCopiedWholeBySeveralThreads) {
  constexpr int kColumns = 1000;
  const auto bytes = std::make_shared<std::vector<std::uint16_t>>(3304 * kColumns);
  for (std::size_t i = 0; i < bytes->size(); ++i) (*bytes)[i] = i % 65521;
  const Tensor tensor{kType, 3304, kColumns, {bytes, reinterpret_cast<const std::byte*>(bytes->data())}};
  WeightUploader uploader(kType, 3, nullptr);
  const DeviceWeight weight = upload(uploader, WeightDecl::Kind::kMatrix, {&tensor, 1});
  std::vector<std::uint16_t> copy(bytes->size());
  check(cudaMemcpy(copy.data(), weight.memory.get(), copy.size() * 2, cudaMemcpyDeviceToHost), "download");
  EXPECT_TRUE(copy == *bytes);
}

TEST_F(CudaWeights, ThatAreVectorsMayBeLongerThanABuffer) {
  const Floats values = random_floats(1000, 1, ElementType::kFloat32);
  const DeviceWeight table = allocate_weight({.outputs = {{0, 1000}}}, nullptr);
  WeightUploader(kType, 1, nullptr, 300).write_vector(values, table);
  EXPECT_EQ(download(table, ElementType::kFloat32), values);
}

TEST_F(CudaWeights, ThatAreQuantizedAreRefusedByCublas) {
  const Program program{.weights = {{.scheme = kInt8Scheme}}};
  EXPECT_THAT(
      [&] { make_gemms(program, {.gemms = GemmPreference::kCublasLt}, open_device(), {}, {}, nullptr); },
      fails_with("--matmul-backend cublaslt", "--quantization"));
}

struct Mode {
  GemmPreference backend;
  bool deterministic;
  const char* description;
  std::optional<Scheme> scheme;
};

void PrintTo(const Mode& mode, std::ostream* out) { *out << mode.description; }

class CudaGemms : public GpuTest, public testing::WithParamInterface<Mode> {};

INSTANTIATE_TEST_SUITE_P(EachMode, CudaGemms,
                         testing::Values(Mode{GemmPreference::kAuto, true, "batch-invariant"},
                                         Mode{GemmPreference::kQuire, false, "batch-invariant"},
                                         Mode{GemmPreference::kAuto, true, "batch-invariant", kInt8Scheme},
                                         Mode{GemmPreference::kAuto, false, "batch-invariant", kInt4Scheme},
                                         Mode{GemmPreference::kCublasLt, true, "batch-invariant"},
                                         Mode{GemmPreference::kAuto, false, "nondeterministic cuBLAS"},
                                         Mode{GemmPreference::kCublasLt, false, "nondeterministic cuBLAS"}));

template <typename Body>
void run_as_graph(cudaStream_t stream, Body body) {
  check(cudaDeviceSynchronize(), "finish the uploads");
  const ReadyGraph graph = make_ready(record_graph(stream, body), stream);
  check(cudaGraphLaunch(graph.get(), stream), "launch a graph");
  check(cudaStreamSynchronize(stream), "run a graph");
}

TEST_P(CudaGemms, MatchTheReferenceInAGraphAndKeepTheirPromise) {
  constexpr int kRows = 70;
  constexpr int kOutputs = 43;
  constexpr int kInputs = 515;
  const std::optional<Scheme> scheme = GetParam().scheme;
  const Stream stream = make_stream();
  const auto gemms = make_gemms(
      {.dtype = kType,
       .weights = {decl_of(WeightDecl::Kind::kGated, 2 * kOutputs, kInputs, scheme)},
       .ops = {op::Linear{.role = op::Linear::Role::kGateUp, .matrix = 0}}},
      {.max_step_rows = kRows, .gemms = GetParam().backend, .deterministic = GetParam().deterministic},
      open_device(), {}, {}, stream.get());
  ASSERT_THAT(gemms->description(), testing::StartsWith(GetParam().description));

  const Floats in_values = random_floats(kRows * kInputs, 1, kType);
  const Floats gate = random_floats(kOutputs * kInputs, 2, kType, 0.04f);
  const Floats up = random_floats(kOutputs * kInputs, 3, kType, 0.04f);
  std::array parts{fleeting_tensor(gate, kInputs, kType), fleeting_tensor(up, kInputs, kType)};
  for (Tensor& part : parts) part = scheme ? quantize(part, *scheme) : part;
  WeightUploader uploader(kType, 1, stream.get(), 12 * kInputs * 2);  // It fills several buffers.
  const auto matrix =
      upload(uploader, WeightDecl::Kind::kMatrix, std::span(parts).first(1), scheme, stream.get());
  const auto gate_and_up = upload(uploader, WeightDecl::Kind::kGated, parts, scheme, stream.get());
  const DeviceRows in(kType, in_values, kInputs);

  const auto results = [&](int rows) {
    const DeviceRows full(ElementType::kFloat32, rows, kOutputs);
    const DeviceRows rounded(kType, rows, kOutputs);
    const DeviceRows gated(kType, rows, kOutputs);
    const auto multiply = [&](const DeviceWeight& weight, GemmOutput output, int count, void* out) {
      gemms->multiply(
          {kType, scheme, output, count, weight.rows, weight.columns, in.data(), weight.memory.get(), out},
          count, stream.get());
    };
    run_as_graph(stream.get(), [&] {
      multiply(matrix, GemmOutput::kFloat32, rows, full.data());
      multiply(matrix, GemmOutput::kRounded, rows, rounded.data());
      multiply(gate_and_up, GemmOutput::kGated, rows, gated.data());
      multiply(gate_and_up, GemmOutput::kGated, 0, nullptr);
    });
    EXPECT_THAT(gated.padding(), testing::Each(0));
    return std::array{full.values(), rounded.values(), gated.values()};
  };

  const auto times = [&](const Tensor& weight) {
    return reference::linear(
        in_values, scheme ? reference::widen(*weight.quantized, kType) : floats_of(weight), kInputs);
  };
  const Floats linear = times(parts[0]);
  const std::array expected{linear, linear, reference::activate(linear, times(parts[1]))};
  const std::array tolerances{0.0f, rounding_of(kType), 6 * rounding_of(kType)};
  const bool promises = !gemms->description().starts_with("nondeterministic");
  const auto whole = results(kRows);
  for (const int rows : {1, 17, kRows}) {
    const auto some = results(rows);
    const auto first_rows = [&](const Floats& all) {
      return Floats(all.begin(), all.begin() + rows * kOutputs);
    };
    for (int kind = 0; kind < 3; ++kind) {
      SCOPED_TRACE(testing::Message() << rows << " rows, output " << kind);
      // Left to choose, cuBLAS may round partial sums to the type of the result.
      EXPECT_TRUE(are_close(some[kind], first_rows(expected[kind]), tolerances[kind],
                            promises || kind == 0 ? 1e-4f : 0.05f));
      EXPECT_TRUE(!promises || some[kind] == first_rows(whole[kind]));
    }
  }
}

}  // namespace
}  // namespace quire::cuda
