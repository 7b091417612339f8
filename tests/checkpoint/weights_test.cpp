#include "checkpoint/weights.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "checkpoint/gguf/types.h"
#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"

namespace quire {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

std::string safetensors(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

// One tensor of two BF16 values.
std::string shard(const std::string& name, const std::string& data = "\x80\x3F\x00\x40"s) {
  return safetensors(R"({")" + name + R"(": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}})", data);
}

std::unique_ptr<Weights> open_bytes(const std::string& bytes) {
  const TempFolder folder;
  folder.write("model.safetensors", bytes);
  return open_weights(folder.path());
}

std::vector<float> values(const Tensor& tensor) {
  std::vector<float> all(tensor.rows * tensor.columns);
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = load_element(tensor.type, tensor.data.get(), i);
  return all;
}

const std::string kMixed = safetensors(R"({"__metadata__": {"format": "pt"},
    "byte": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
    "single": {"dtype": "F32", "shape": [1], "data_offsets": [1, 5]},
    "brain": {"dtype": "BF16", "shape": [1], "data_offsets": [5, 7]},
    "half": {"dtype": "F16", "shape": [3, 1], "data_offsets": [7, 13]}})",
                                       "\x07"
                                       "\x00\x00\xC0\x3F"
                                       "\x40\xC0"
                                       "\x00\x3C\x00\x40\x00\xB8"s);

TEST(Safetensors, ReadsEachTypeAtAnyAlignment) {
  const auto weights = open_bytes(kMixed);
  EXPECT_THAT(values(weights->vector("single", 1)), ElementsAre(1.5));
  EXPECT_THAT(values(weights->vector("brain", 1)), ElementsAre(-3));
  EXPECT_THAT(values(weights->matrix("half", 3, 1)), ElementsAre(1, 2, -0.5));
  EXPECT_EQ(weights->main_type(), ElementType::kFloat16);
  EXPECT_TRUE(weights->contains("half"));
  EXPECT_FALSE(weights->contains("__metadata__"));
}

TEST(Safetensors, ATensorPastTheFirstPageOutlivesItsFile) {
  const std::string header = R"({"a": {"dtype": "BF16", "shape": [1], "data_offsets": [70000, 70002]}})";
  const Tensor tensor = open_bytes(safetensors(header, std::string(70000, 'x') + "\x40\xC0"))->vector("a", 1);
  EXPECT_THAT(values(tensor), ElementsAre(-3));
}

TEST(Safetensors, NamesTheFileAndTheTensorThatDoesNotFit) {
  const auto weights = open_bytes(kMixed);
  EXPECT_THAT([&] { weights->vector("other", 1); }, fails_with("model.safetensors: tensor other is missing"));
  EXPECT_THAT([&] { weights->matrix("half", 1, 3); },
              fails_with("model.safetensors: tensor half has shape [3, 1]", "implies [1, 3]"));
  EXPECT_THAT([&] { weights->vector("byte", 1); }, fails_with("model.safetensors", "byte", "U8"));
  const auto short_range =
      safetensors(R"({"a": {"dtype": "F32", "shape": [2], "data_offsets": [0, 4]}})", "1234");
  EXPECT_THAT([&] { open_bytes(short_range)->vector("a", 2); }, fails_with("has 4 bytes", "needs 8"));
}

TEST(Safetensors, NoticesACutAtAnyByte) {
  for (std::size_t length = 0; length < kMixed.size(); ++length) {
    EXPECT_THAT([&] { open_bytes(kMixed.substr(0, length)); }, fails_with("model.safetensors", "cut short"));
  }
}

TEST(Safetensors, RefusesWhatIsNotSafetensors) {
  EXPECT_THAT([] { open_bytes("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"); },
              fails_with("model.safetensors", "git lfs pull"));
  EXPECT_THAT([] { open_bytes("<!DOCTYPE html>"); }, fails_with("model.safetensors: not a safetensors file"));
  for (const char* header : {"[]", "{", R"({"a": 1})", R"({"a": {"shape": [1], "data_offsets": [0, 4]}})",
                             R"({"a": {"dtype": "F32", "shape": [-1], "data_offsets": [0, 4]}})",
                             R"({"a": {"dtype": "F32", "shape": [1], "data_offsets": [4, 0]}})",
                             R"({"a": {"dtype": "F32", "shape": [1], "data_offsets": [4]}})"}) {
    EXPECT_THAT([&] { open_bytes(safetensors(header, "1234")); },
                fails_with("model.safetensors: damaged header"))
        << header;
  }
}

TEST(Safetensors, ReadsShardsAndNamesAMissingOne) {
  const TempFolder folder;
  const auto open = [&] { return open_weights(folder.path()); };
  folder.write("model.safetensors.index.json",
               R"({"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}})");
  folder.write("one.safetensors", shard("a"));
  EXPECT_THAT(open, fails_with("two.safetensors: No such file"));

  folder.write("two.safetensors", shard("a"));
  EXPECT_THAT(open, fails_with("two.safetensors", "also in one.safetensors"));

  folder.write("two.safetensors", shard("b", "\x40\x40\x80\x40"));
  EXPECT_THAT(values(open()->vector("a", 2)), ElementsAre(1, 2));
  EXPECT_THAT(values(open()->vector("b", 2)), ElementsAre(3, 4));
  EXPECT_THAT([&] { open()->vector("c", 2); }, fails_with("index.json: tensor c is missing"));

  folder.write("model.safetensors.index.json", R"({"weight_map": {"a": "../one.safetensors"}})");
  EXPECT_THAT(open, fails_with("index.json", "not a file name"));
}

TEST(Safetensors, SaysWhatAFolderHoldsInstead) {
  const TempFolder folder;
  const auto open = [&] { return open_weights(folder.path()); };
  EXPECT_THAT(open, fails_with("model.safetensors", "--load-format dummy"));
  folder.write("consolidated.00.pth", "");
  EXPECT_THAT(open, fails_with("consolidated.00.pth", "params.json"));
}

TEST(Safetensors, WinOverPyTorchFiles) {
  const TempFolder folder;
  folder.write("pytorch_model.bin", "");
  folder.write("model.safetensors.index.json", R"({"weight_map": {"a": "one.safetensors"}})");
  folder.write("one.safetensors", shard("a"));
  EXPECT_TRUE(open_weights(folder.path())->contains("a"));
}

TEST(Safetensors, IdentityFollowsEveryByteAndNotThePath) {
  for (const int rows : {2, 42'000}) {  // The larger is summed on another thread.
    const int bytes = rows * 200;
    const auto identity = [&](int changed_byte) {
      std::string data(bytes, '\0');
      data[changed_byte] = 1;
      const auto weights = open_bytes(safetensors(
          fmt::format(R"({{"a": {{"dtype": "F16", "shape": [{}, 100], "data_offsets": [0, {}]}}}})", rows,
                      bytes),
          data));
      weights->matrix("a", rows, 100);
      return weights->identity();
    };
    EXPECT_EQ(identity(0), identity(0));
    const std::set changed{identity(0), identity(100), identity(101), identity(bytes - 2),
                           identity(bytes - 1)};
    EXPECT_EQ(changed.size(), 5);
  }
}

TEST(Safetensors, KnowsWhatHasNotBeenRead) {
  const auto weights = open_bytes(shard("a"));
  EXPECT_THAT(weights->unread(), testing::ElementsAre("a"));
  weights->vector("a", 2);
  EXPECT_TRUE(weights->unread().empty());
}

TEST(DummyWeights, AreAFunctionOfTheName) {
  const auto matrix = [](const char* name) {
    return values(dummy_weights(ElementType::kFloat16)->matrix(name, 7, 9));
  };
  EXPECT_EQ(matrix("a"), matrix("a"));
  EXPECT_NE(matrix("a"), matrix("b"));
}

TEST(DummyWeights, RowsAreDistinctAndKeepActivationsNearOne) {
  constexpr int kRows = 2000;
  constexpr int kColumns = 64;
  for (const ElementType type : {ElementType::kFloat32, ElementType::kBFloat16, ElementType::kFloat16}) {
    const std::vector<float> all = values(dummy_weights(type)->matrix("head", kRows, kColumns));
    std::set<std::vector<float>> rows;
    for (auto row = all.begin(); row != all.end(); row += kColumns) rows.emplace(row, row + kColumns);
    EXPECT_EQ(rows.size(), kRows);

    double squares = 0;
    for (const float value : all) squares += value * value;
    EXPECT_NEAR(squares / kRows, 1, 0.05);
    EXPECT_THAT(values(dummy_weights(type)->vector("norm", 100)), testing::Each(testing::FloatNear(1, 0.11)));
  }
}

TEST(GgufTypes, TakeLittleMoreMemoryThanInTheFile) {
  constexpr int kInputs = 4096;
  for (const std::uint32_t number : {2, 3, 6, 7, 8, 10, 11, 12, 13, 14, 20, 23, 39}) {
    const GgufType& type = gguf_type(number, "");
    EXPECT_LE(row_bytes(type.scheme().value(), kInputs), 1.15 * type.bytes_for(kInputs)) << type.name;
  }
}

}  // namespace
}  // namespace quire
