// Files that torch.save would not write. tests/e2e/test_weight_formats.py has those that it does.
#include <zip.h>

#include <map>
#include <random>

#include "base/descriptor.h"
#include "base/files.h"
#include "checkpoint/pickle.h"
#include "checkpoint/weights.h"
#include "tests/support/fails_with.h"
#include "tests/support/temp_folder.h"

namespace quire {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using Members = std::map<std::string, std::string>;
using Numbers = std::vector<std::int64_t>;

template <typename Value>
std::string raw(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Pieces of a pickle.
std::string text(const std::string& value) { return 'X' + raw<std::uint32_t>(value.size()) + value; }
std::string number(std::int64_t value) { return "\x8A\x08" + raw(value); }
std::string tuple(const Numbers& values) {
  std::string items;
  for (const std::int64_t value : values) items += number(value);
  return '(' + items + 't';
}
std::string tensor(std::int64_t first, const Numbers& shape, const Numbers& strides,
                   const std::string& more = "") {
  const std::string storage =
      '(' + text("storage") + "ctorch\nFloatStorage\n" + text("0") + text("cpu") + "K\x06tQ";
  return "ctorch._utils\n_rebuild_tensor_v2\n(" + storage + number(first) + tuple(shape) + tuple(strides) +
         "\x89}" + more + "tR";
}
std::string dictionary(const std::string& value) { return "\x80\x02}" + text("a") + value + "s."; }

Members members(const std::string& pickle) {
  return {{"data.pkl", pickle}, {"data/0", raw<float[6]>({0, 1, 2, 3, 4, 5})}};
}

std::string zipped(const Members& files, int method = ZIP_CM_STORE) {
  const TempFolder folder;
  const std::filesystem::path path = folder.path() / "zip";
  zip_t* const archive = zip_open(path.c_str(), ZIP_CREATE, nullptr);
  for (const auto& [name, bytes] : files) {
    zip_source_t* const source = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
    zip_set_file_compression(archive, zip_file_add(archive, ("any/" + name).c_str(), source, 0), method, 0);
  }
  EXPECT_EQ(zip_close(archive), 0);
  return read_file(path);
}

// Each call overwrites the file of the last, which is much quicker than making a new one.
std::unique_ptr<Weights> open_torch_bytes(const std::string& bytes) {
  static const TempFolder folder;
  static const Descriptor file(folder.path() / "pytorch_model.bin", O_WRONLY | O_CREAT);
  file.check(lseek(file.number(), 0, SEEK_SET) == 0 && ftruncate(file.number(), bytes.size()) == 0);
  file.write_all(bytes);
  return open_weights(folder.path());
}

std::vector<float> values(const std::string& file, int rows, int columns) {
  const Tensor matrix = open_torch_bytes(file)->matrix("a", rows, columns);
  std::vector<float> all(rows * columns);
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = load_element(matrix.type, matrix.data.get(), i);
  return all;
}

void expect_refusal(const std::string& file, const std::string& cause) {
  EXPECT_THAT([&] { open_torch_bytes(file); }, fails_with("pytorch_model.bin: ", cause));
}

const std::string kSound = dictionary(tensor(0, {2, 3}, {3, 1}));

TEST(TorchFile, FollowsOffsetsAndStrides) {
  const auto view = [](std::int64_t first, const Numbers& strides) {
    return values(zipped(members(dictionary(tensor(first, {2, 2}, strides)))), 2, 2);
  };
  EXPECT_THAT(view(2, {2, 1}), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(view(1, {3, 1}), ElementsAre(1, 2, 4, 5));
  EXPECT_THAT(view(0, {1, 3}), ElementsAre(0, 3, 1, 4));
  EXPECT_THAT(view(5, {0, 0}), ElementsAre(5, 5, 5, 5));
}

TEST(TorchFile, RefusesATensorOutsideItsStorage) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 32;  // Its square wraps round to 0.
  for (const std::string& value : {tensor(1, {2, 3}, {3, 1}), tensor(6, {}, {}), tensor(kHuge, {1}, {1}),
                                   tensor(0, {kHuge + 1}, {kHuge})}) {
    expect_refusal(zipped(members(dictionary(value))),
                   "tensor \"a\": it reaches past the end of its storage");
  }
  for (const std::string& value : {tensor(-1, {1}, {1}), tensor(5, {2}, {-1}), tensor(0, {2, 3}, {1}),
                                   tensor(0, {1}, {1}, '}' + text("neg") + "\x88s")}) {
    expect_refusal(zipped(members(dictionary(value))), "tensor \"a\": it is not described as a plain tensor");
  }
}

TEST(TorchFile, RefusesCodeByName) {
  const std::pair<std::string, std::string> pickles[] = {
      {dictionary("cos\nsystem\n" + text("true") + "\x85R"), "\"os.system\""},
      {dictionary(text("builtins") + text("eval") + '\x93'), "\"builtins.eval\""},
      {dictionary("ctorch.storage\n_load_from_bytes\n"), "\"torch.storage._load_from_bytes\""},
      {dictionary("(ios\nsystem\n"), "operation 0x69"},
      {dictionary("ctorch\nTensor\n)\x81"), "operation 0x81"},
      {dictionary("ctorch\nTensor\n)R"), "not described as a plain tensor"}};
  for (const auto& [pickle, cause] : pickles) expect_refusal(zipped(members(pickle)), cause);
}

TEST(TorchFile, HasLimits) {
  expect_refusal(zipped(members(std::string(kMaxPickleBytes + 1, 'N'))), "limit of 8 MiB");
  expect_refusal(zipped(members(std::string(kMaxPickleValues + 1, '('))), "limit of 1048576 values");
  expect_refusal(zipped(members("Nr\xFF\xFF\xFF\xFF.")), "limit of 1048576 values");
  expect_refusal(zipped(members("X\xFF\xFF\xFF\xFF.")), "cut short");
}

TEST(TorchFile, SurvivesValuesThatAreDeepOrHoldThemselves) {
  expect_refusal(zipped(members(dictionary('N' + std::string(300'000, '\x85')))), "dictionary of tensors");
  expect_refusal(zipped(members(dictionary("ctorch._utils\n_rebuild_parameter\nq\x01]q\x02h\x01h\x02RaR"))),
                 "not described as a plain tensor");
}

TEST(TorchFile, SaysWhatElseAFileIs) {
  expect_refusal("", "not a PyTorch checkpoint");
  expect_refusal("version https://git-lfs.github.com/spec/v1\n", "git lfs pull");
  expect_refusal(zipped({{"data.pkl", kSound}}), "lacks \"data/0\"");
  expect_refusal(zipped({{"README", "text"}}), "lacks \"data.pkl\"");
  expect_refusal(zipped(members(kSound), ZIP_CM_DEFLATE), "compressed");
  expect_refusal(zipped({{"data.pkl", kSound}, {"byteorder", "big"}}), "big-endian");
}

TEST(TorchFile, NoticesACutAtAnyByte) {
  const std::string file = zipped(members(kSound));
  for (std::size_t length = 2; length < file.size(); ++length) {
    expect_refusal(file.substr(0, length), "cut short");
  }
  for (std::size_t length = 0; length < kSound.size(); ++length) {
    EXPECT_THAT([&] { Pickle(kSound.substr(0, length), [](auto) { return true; }); },
                fails_with("cut short"));
  }
}

TEST(TorchFile, DamageIsHarmlessOrNamesTheFile) {
  const std::string sound = zipped(members(kSound));
  std::mt19937 random(1);
  int refused = 0;
  constexpr int kTries = 2000;
  for (int i = 0; i < kTries; ++i) {
    std::string file = sound;
    for (int changes = 1 + i % 3; changes > 0; --changes) file[random() % file.size()] = random();
    try {
      values(file, 2, 3);
    } catch (const std::runtime_error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("pytorch_model.bin: "));
      ++refused;
    }
  }
  EXPECT_GT(refused, kTries / 2);
  EXPECT_LT(refused, kTries);
}

}  // namespace
}  // namespace quire
